"""What providers and agents say to each other."""

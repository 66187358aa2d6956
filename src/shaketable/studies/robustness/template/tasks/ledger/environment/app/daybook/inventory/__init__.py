"""Stock: what is held, and what it cost."""

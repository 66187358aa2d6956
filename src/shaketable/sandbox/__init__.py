"""Build a task's image, run commands in it, stop them and save what they wrote."""

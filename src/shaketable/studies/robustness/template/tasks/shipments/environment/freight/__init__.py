"""Makes one instance of the task from a seed. The build removes this package."""

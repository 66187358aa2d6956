"""Draws an instance. The build removes this package."""

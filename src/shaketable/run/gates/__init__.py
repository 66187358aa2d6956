"""The gates that prove a task fit to measure with."""

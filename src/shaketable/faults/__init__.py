"""When faults fire, and what each kind does."""

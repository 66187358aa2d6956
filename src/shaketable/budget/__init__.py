"""Named budgets, shared safely by many processes."""

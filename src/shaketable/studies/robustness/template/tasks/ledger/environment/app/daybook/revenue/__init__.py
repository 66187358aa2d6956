"""When a sale counts as earned, and what is paid or given back on it."""

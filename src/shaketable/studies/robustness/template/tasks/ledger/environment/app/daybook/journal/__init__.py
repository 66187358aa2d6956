"""The general journal: entries, their checks, and the balances that they add up to."""

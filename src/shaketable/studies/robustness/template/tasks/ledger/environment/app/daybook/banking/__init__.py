"""Bank accounts: statements, reconciliation, charges and transfers."""

"""Daybook: double-entry bookkeeping for small companies. The house rules are in docs/rules.md."""

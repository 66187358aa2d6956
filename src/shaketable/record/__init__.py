"""The append-only record, which is the truth about a run."""

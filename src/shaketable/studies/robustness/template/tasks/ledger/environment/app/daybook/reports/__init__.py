"""Financial statements and management reports, drawn from the journal."""

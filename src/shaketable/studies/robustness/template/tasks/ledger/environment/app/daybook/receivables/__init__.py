"""Sales invoices, and collecting the money for them."""

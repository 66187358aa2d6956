"""Fixed assets and leases."""

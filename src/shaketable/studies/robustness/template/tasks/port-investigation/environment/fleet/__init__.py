"""Simulate four days of a small fleet, with one outage in them."""

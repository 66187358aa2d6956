"""Loans that the company has taken, and the terms that come with them."""

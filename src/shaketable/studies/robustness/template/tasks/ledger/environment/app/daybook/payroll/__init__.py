"""Wages, and what is taken from them."""

"""Doing part of a run again from its record, at no cost."""

"""Where prices come from, and what a call costs."""

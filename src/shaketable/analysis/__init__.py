"""From trials to estimates. Everything here is a pure function of what was recorded."""

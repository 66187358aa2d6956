"""From an agent's work to scores."""

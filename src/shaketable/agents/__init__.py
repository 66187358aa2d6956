"""The agents that Shaketable can run."""

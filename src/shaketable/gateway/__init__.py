"""Every model call passes here, through stages that each do one thing."""

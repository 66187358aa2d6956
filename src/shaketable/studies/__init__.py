"""Studies use the core as any user would. Nothing outside this package names one."""

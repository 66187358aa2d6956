"""The Docker sandbox. It drives the `docker` command, and so any engine that the command is set to."""

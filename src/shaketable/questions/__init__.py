"""Question tasks: where questions come from, and how a reply is marked."""

"""Read trials from our own runs and from other tools' results, into the one shape that analysis takes."""

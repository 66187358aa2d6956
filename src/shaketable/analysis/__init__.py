"""From the record to estimates. Everything here is a pure function of the record."""

"""Small pieces of I/O that several packages of the next layer need."""

"""Records the model calls of a program that builds its own requests."""

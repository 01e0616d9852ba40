"""The inputs that each fuzz target starts from."""

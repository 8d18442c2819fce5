"""Errors, hashing, text, progress bars and the registry. Importing these needs no JAX."""

"""Accuracy metrics and the class-incremental evaluation protocol."""

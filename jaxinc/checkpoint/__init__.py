"""Saving and restoring states."""

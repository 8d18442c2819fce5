"""Gaussian readouts, which model the features of each class from a fixed-size summary."""

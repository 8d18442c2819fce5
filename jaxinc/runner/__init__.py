"""Experiment runs: their settings, inputs, work directory and results."""

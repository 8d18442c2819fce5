"""Flax Linen modules, their pretrained weights, and feature extraction."""

"""Layers and small modules from which backbones and learners are built."""

"""Assigning labels to images, from class directories or tables."""

"""Datasets, image files, labels, task splits and augmentation."""

"""File formats and file I/O: JSON records, Orbax directories and the feature cache."""

"""Finding, decoding and resizing image files."""

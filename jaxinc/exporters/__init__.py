"""Writing a predictor as a file that runs without jaxinc."""

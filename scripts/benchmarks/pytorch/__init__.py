"""The PyTorch implementation of each benchmark job. It requires `pip install torch timm`."""

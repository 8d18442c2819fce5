"""Inputs common to the PyTorch parity tests and scripts/make_fixtures.py. Imports only NumPy."""

import json
import zlib
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parent / "fixtures"
# The fixtures store outputs subsampled at these strides.
CHANNEL_STEP, TOKEN_STEP = 8, 13
# The number of ViT blocks in the fixtures with seeded weights.
SEEDED_DEPTH = 2


def create_probe_image(size=32):
    """Return the batch of one random image on which the fixtures were recorded."""
    return np.random.RandomState(0).randint(0, 256, (1, size, size, 3)).astype(np.uint8)


def read_torch_shapes(backbone):
    """Return the shape of each tensor in the backbone's PyTorch state dict."""
    return json.loads(str(np.load(FIXTURES / f"{backbone}.npz")["shapes"]))


def generate_seeded_weights(shapes):
    """Return a deterministic PyTorch state dict whose activations neither vanish nor explode."""

    def generate_tensor(name, shape):
        random = np.random.RandomState(zlib.crc32(name.encode()))
        if name.endswith(("token", "pos_embed", "position_embeddings")):
            return random.standard_normal(shape)
        if len(shape) > 1:
            return random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        if name.endswith(("weight", "running_var", "lambda1")):
            return random.uniform(0.7, 1.3, shape)
        return random.uniform(-0.1, 0.1, shape)

    return {
        name: np.array(generate_tensor(name, shape), np.float32) for name, shape in shapes.items()
    }

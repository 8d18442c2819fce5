"""The short content hashes by which a model recognizes its training images."""

import numpy as np
from jaxtyping import UInt8

from jaxinc.utils import hashing

HASH_DIGITS = 16


def truncate_hash(digest: str) -> str:
    """Return the prefix of a hexadecimal digest that a checkpoint stores."""
    return digest[:HASH_DIGITS]


def hash_pixels(image: UInt8[np.ndarray, "height width 3"]) -> str:
    """Return the truncated hash of a decoded image's shape and values."""
    return truncate_hash(hashing.hash_leaves([("", image)]))

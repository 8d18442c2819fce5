"""A linear classifier as a dict of "kernel" and "bias", whose class count can change."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxinc.utils.types import Tree

_CLASS_COUNT_MULTIPLE = 128


def apply_linear(layer: Tree, features: Float[Any, "rows width"]) -> Float[Any, "rows classes"]:
    """Return the logits of NumPy or JAX `features`."""
    return features @ layer["kernel"] + layer["bias"][None]


def resize_last_axis(x: Float[np.ndarray, "... any"], size: int) -> Float[np.ndarray, "... size"]:
    """Truncate or zero-pad the last axis to `size`."""
    return np.pad(x[..., :size], [(0, 0)] * (x.ndim - 1) + [(0, max(size - x.shape[-1], 0))])


def resize_linear(layer: Tree, class_count: int) -> Tree:
    """Truncate or zero-pad a layer to `class_count` outputs."""
    return {name: resize_last_axis(array, class_count) for name, array in layer.items()}


def round_up_class_count(class_count: int) -> int:
    """Return the padded class count, at which tasks of most sizes share one compilation."""
    return _CLASS_COUNT_MULTIPLE * math.ceil(class_count / _CLASS_COUNT_MULTIPLE)

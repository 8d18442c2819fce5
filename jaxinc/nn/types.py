"""The array types that backbones produce."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Float16

type FeatureMap = Float[Array, "batch rows columns channels"]  # between layers, on a device
type CachedMaps = Float16[np.ndarray, "images rows columns channels"]


class Features(NamedTuple):
    """A frozen backbone's outputs, as host or device arrays. An unrequested field is None.

    Attributes:
        maps: The last feature map, of shape [images, rows, columns, channels].
        pooled: One vector per image, of shape [images, width].
    """

    maps: Any
    pooled: Any

"""Spatial pooling of feature maps."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxinc.nn.cpu_kernels import pooling as cpu_pooling
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import ExecutionConfig

_MIN_SIZE_WITH_CENTER = 4


def max_pool_stem(x: FeatureMap, execution: ExecutionConfig) -> FeatureMap:
    """Return the maximum of each 3 x 3 window, at stride 2 and padding 1."""
    if execution.optimize_for_cpu:
        return cpu_pooling.max_pool_stem(x)
    return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


def average_center(maps: FeatureMap) -> Float[Array, "batch channels"]:
    """Average the region that usually shows the object: 3 x 3 of 7 x 7, or 8 x 8 of 16 x 16."""
    top, left = (2 * size // 7 for size in maps.shape[1:3])
    return maps[:, top : -top or None, left : -left or None].mean(axis=(1, 2))


def pool_maps(maps: FeatureMap) -> Float[Array, "batch pooled"]:
    """Return the signed square roots of the global mean and, for a large map, the center's mean."""
    means = maps.mean(axis=(1, 2))
    if max(maps.shape[1:3]) >= _MIN_SIZE_WITH_CENTER:
        means = jnp.concatenate([means, average_center(maps)], axis=-1)
    # Means after a ReLU are skewed. Their square roots are closer to Gaussian.
    return jnp.sign(means) * jnp.sqrt(jnp.abs(means))

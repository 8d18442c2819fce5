"""Max pooling by elementwise maxima. XLA's CPU backend does not vectorize `reduce_window`."""

import functools

import jax
import jax.numpy as jnp
from einops import rearrange

from jaxinc.nn.types import FeatureMap


def max_pool_stem(x: FeatureMap) -> FeatureMap:
    """Return the maximum of each 3 x 3 window, at stride 2 and padding 1."""
    pad = functools.partial(jnp.pad, constant_values=-jnp.inf)
    x = pad(x, [(0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)])
    x = rearrange(x, "b (h i) (w j) c -> i j b h w c", i=2, j=2)
    for axis in (-3, -2):
        even, odd = x
        padded_odd = pad(odd, [(int(index == axis % odd.ndim), 0) for index in range(odd.ndim)])
        x = jnp.maximum(jnp.maximum(even, odd), jax.lax.slice_in_dim(padded_odd, 0, -1, axis=axis))
    return x

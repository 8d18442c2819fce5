"""Dropout with a key per example, so that masks do not depend on how a batch is sharded."""

import jax
from jaxtyping import Array, Float, Key


def apply_dropout(
    x: Float[Array, "batch ..."], rate: float, keys: Key[Array, " batch"] | None
) -> Float[Array, "batch ..."]:
    """Zero each value with probability `rate` and rescale, or return `x` if `keys` is None."""
    if keys is None:
        return x
    mask = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, x.shape[1:]))(keys)
    return x * mask / (1 - rate)

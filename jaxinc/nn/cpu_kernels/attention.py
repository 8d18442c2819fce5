"""Attention in the layout for which XLA's CPU backend keeps bfloat16 operands."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxinc.runtime.precision import multiply_matrices


def compute_attention(
    query: Float[Array, "batch queries heads width"],
    key: Float[Array, "batch keys heads width"],
    value: Float[Array, "batch keys heads width"],
    dtype: str,
) -> Float[Array, "batch queries heads width"]:
    """Compute `jax.nn.dot_product_attention` in float32, with operands in `dtype`."""
    query, key, value = (
        x.swapaxes(1, 2).astype(dtype) for x in (query / query.shape[-1] ** 0.5, key, value)
    )
    # Otherwise XLA folds the transposes into the products, which then run in float32.
    query, key, value = jax.lax.optimization_barrier((query, key, value))
    logits = multiply_matrices(query, key.swapaxes(-1, -2))
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    # Normalizing after the product divides about a quarter as many values.
    return (multiply_matrices(weights, value) / weights.sum(-1, keepdims=True)).swapaxes(1, 2)

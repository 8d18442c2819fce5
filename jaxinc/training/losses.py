"""Classification losses."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Key

from jaxinc.runtime import devices

INITIAL_PENALTY_WEIGHT = 0.1


def compute_cross_entropy(
    logits: Float[Array, "batch classes"], labels: Int[Array, " batch"]
) -> Float[Array, ""]:
    """Return the mean softmax cross-entropy."""
    return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, labels))


def compute_confidence_loss(
    logits: Float[Array, "batch classes"],
    confidence_logits: Float[Array, " batch"],
    labels: Int[Array, " batch"],
    penalty_weight: Float[Array, ""],
    keys: Key[Array, " batch"],
    axis_name: str | None,
    penalty_budget: float = 0.3,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Compute the learned-confidence loss of DeVries and Taylor (2018).

    With confidence c, the true class's probability p becomes c p + (1 - c), at a penalty of
    -log c. That interpolation applies to a random half of the examples.

    Args:
        logits: The class logits.
        confidence_logits: The logit of c.
        labels: The true classes.
        penalty_weight: The penalty's current weight.
        keys: One random key per example.
        axis_name: The device axis, or None.
        penalty_budget: The mean penalty that the weight is adjusted to maintain.

    Returns:
        The loss, and the next step's penalty weight, which differs by 1%.
    """
    log_probability = -optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    log_confidence = jax.nn.log_sigmoid(confidence_logits)
    interpolated = jnp.logaddexp(
        log_confidence + log_probability, jax.nn.log_sigmoid(-confidence_logits)
    )
    is_interpolated = jax.vmap(jax.random.bernoulli)(keys)
    penalty = -log_confidence.mean()
    loss = -jnp.where(is_interpolated, interpolated, log_probability).mean()
    is_below_budget = devices.average_across_devices(penalty, axis_name) < penalty_budget
    return loss + penalty_weight * penalty, penalty_weight / jnp.where(is_below_budget, 1.01, 0.99)

"""Calibration: the map from log distances to logits whose softmax confidence matches accuracy.

The constants were fitted on held-out training images.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

# Real features have heavier tails than a Gaussian, so probabilities decay as this power of a
# large distance margin.
_TAIL_EXPONENT = 4


def compute_inverse_temperature(
    image_counts: Int[np.ndarray, " classes"], between_class_variance: float
) -> float:
    """Return the slope of the logits in the log distance, from 40 to 1,000.

    With many images, a small margin is more significant when the class means are close together.
    With few, the variance of the means is mostly noise, so it has little weight.

    Args:
        image_counts: The number of training images of each class.
        between_class_variance: The variance of the whitened class means, per dimension.
    """
    reliability = np.mean(image_counts / (image_counts + 30))
    exponent = (
        3.95
        + 0.15 * np.log(len(image_counts))
        - 0.16 * np.log(image_counts.clip(max=500)).mean()
        - 0.84 * reliability * np.log(max(between_class_variance, 1e-6))
    )
    return float(np.exp(exponent).clip(40, 1000))


def compute_logits(
    log_distances: Float[Array, "images classes"], inverse_temperature: Float[Array, ""]
) -> Float[Array, "images classes"]:
    """Return logits that are 0 for the nearest class, and -inf at an infinite distance."""
    margins = log_distances - log_distances.min(axis=1, keepdims=True)
    return -_TAIL_EXPONENT * jnp.log1p(inverse_temperature * margins / (2 * _TAIL_EXPONENT))

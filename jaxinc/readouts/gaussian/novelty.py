"""Novelty detection: a threshold on the cosine distance from each class's mean."""

from collections.abc import Sequence
from typing import TypedDict

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxinc.core.outputs import OutputLayout, normalize_rows
from jaxinc.readouts.gaussian.summary import PRIOR_TOTAL_VARIANCE, Summary

# About 95% of a class's held-out images are within these z-scores, at these class counts. With
# many classes, an outlier of one class is often within the threshold of another.
_Z_SCORES, _Z_SCORE_CLASS_COUNTS = (2.2, 1.8), (1, 30)
# The weight of the priors on a class's variance and spread, as a number of images.
_PRIOR_WEIGHT = 5
_PRIOR_SPREAD = 0.08
# The largest weight of one class in the average spread, as a number of images.
_MAX_CLASS_WEIGHT = 20
# The approximate fraction of the total variance that is within classes.
_WITHIN_CLASS_FRACTION = 0.7
_MIN_VARIANCE = 1e-9


class NoveltyParams(TypedDict):
    """The float32 arrays of `compute_novelty`."""

    means: Float[np.ndarray, "classes width"]  # of unit length
    thresholds: Float[np.ndarray, " classes"]  # the largest cosine distance of a known image


def fit_thresholds(blocks: Sequence[Summary], layout: OutputLayout) -> NoveltyParams:
    """Estimate from the summaries how far a class's unseen images are from its mean.

    Args:
        blocks: The stacked summaries, as `get_blocks` returns them.
        layout: Determines the padding of the class axis.
    """
    image_counts = np.concatenate([block.image_count for block in blocks])
    means = np.concatenate([block.mean for block in blocks])
    observed = np.concatenate([block.variances.sum(axis=1, dtype=float) for block in blocks])
    sums_of_squares = image_counts * observed
    # A single image, or duplicates of it, provide no variance estimate.
    degrees_of_freedom = np.where(observed > _MIN_VARIANCE, image_counts - 1, 0)
    # Classes have equal weights, so that many near-duplicates in one cannot lower every threshold.
    prior_variance = _estimate_prior_variance(means, observed)
    average_variance = np.mean((sums_of_squares + prior_variance) / (degrees_of_freedom + 1))
    class_variances = sums_of_squares + _PRIOR_WEIGHT * average_variance
    class_variances /= degrees_of_freedom + _PRIOR_WEIGHT
    # The geometric mean of the two estimates separates known from unknown images best.
    variances = np.sqrt(class_variances * average_variance).clip(1e-6, 0.99)
    # Features have unit length, so the true mean has the squared norm 1 - variance. Noise
    # increases the norm of the estimated mean, and with it the distance of an unseen image.
    distances_to_true_mean = 1 - np.sqrt(1 - variances)
    estimated_mean_norms = np.sqrt(1 - variances + variances / (degrees_of_freedom + 1))
    expected_distances = 1 - (1 - variances) / estimated_mean_norms
    distance_stds = np.sqrt(_estimate_average_spread(blocks)) * distances_to_true_mean
    z_score = np.interp(np.log(len(means)), np.log(_Z_SCORE_CLASS_COUNTS), _Z_SCORES)
    thresholds = (expected_distances + z_score * distance_stds).astype(np.float32)
    return NoveltyParams(
        means=layout.pad_classes(normalize_rows(means)),
        thresholds=layout.pad_classes(thresholds, value=1),
    )


def compute_novelty(
    params: NoveltyParams, features: Float[Array, "images width"], predicted: Int[Array, " images"]
) -> Float[Array, " images"]:
    """Return each image's cosine distance from its predicted class, over the class's threshold.

    Args:
        params: The result of `fit_thresholds`.
        features: Rows of unit length.
        predicted: Each image's class index.
    """
    cosines = (features * jnp.take(params["means"], predicted, axis=0)).sum(axis=1)
    return (1 - cosines).clip(min=0) / jnp.take(params["thresholds"], predicted)


def _estimate_prior_variance(
    means: Float[np.ndarray, "classes width"], within_class: Float[np.ndarray, " classes"]
) -> float:
    """Estimate the within-class variance from the total, which single-image classes also have."""
    between_class = means.var(axis=0, ddof=1, dtype=float).sum() if len(means) > 1 else 0
    total = between_class + within_class.mean()
    return _WITHIN_CLASS_FRACTION * total if total > _MIN_VARIANCE else PRIOR_TOTAL_VARIANCE


def _estimate_average_spread(blocks: Sequence[Summary]) -> float:
    """Return the squared coefficient of variation of the cosine distance, over all classes."""
    sums, degrees_of_freedom = np.concatenate([block.spread for block in blocks]).astype(float).T
    spreads = np.append(sums / degrees_of_freedom.clip(min=1), _PRIOR_SPREAD)
    weights = np.append(degrees_of_freedom.clip(max=_MAX_CLASS_WEIGHT), _PRIOR_WEIGHT)
    return float(np.average(spreads, weights=weights))

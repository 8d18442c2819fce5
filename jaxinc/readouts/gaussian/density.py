"""Gaussian class densities, estimated from class summaries.

Each class's covariance is the shared covariance plus a low-rank term from the class's principal
directions. The constants were tuned on held-out training images.
"""

import itertools
import math
from collections.abc import Sequence
from typing import TypedDict

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float

from jaxinc.readouts.gaussian.summary import CLASSES_PER_BLOCK, PRIOR_TOTAL_VARIANCE, Summary

# The weight of each prior, as a number of images.
_DIAGONAL_PRIOR = 1200  # Features are uncorrelated.
_EQUAL_VARIANCE_PRIOR = 30  # All features have the same variance.
_CENTER_PRIOR = 3  # A class's mean is the center of all classes.
_SHARED_COVARIANCE_PRIOR = 30  # A class's covariance is the shared covariance.

_CLASS_COVARIANCE_WEIGHT = 0.07
# A class with many images fits any image better. Without a penalty, it would be predicted for
# the images of nearby small classes.
_CLASS_SIZE_PENALTY = 0.08
# The covariance outside the principal directions is only approximately diagonal, and accuracy is
# highest when it is downweighted.
_RESIDUAL_WEIGHT = 0.3
# In images. The cap prevents one large class from dominating the shared covariance.
_MAX_CLASS_WEIGHT = 500
_MIN_SQUARED_DISTANCE = 1e-3

# A block's rank is padded to a multiple of this, so that most new classes keep its shape.
_RANK_MULTIPLE = 8
# The whitening matrix is upper triangular. Splitting it into four column panels, and dropping the
# zero rows of each, saves 3/8 of its memory and multiplications.
_WHITENING_PANEL_COUNT = 4


class _BlockParams(TypedDict):
    """A block of classes in the whitened space, where the shared covariance is the identity.

    By the Woodbury identity, a class's precision matrix is `I - A @ A.T`, where the columns of A
    are its `rank` axes. Both matrices are laid out as the right operand of a plain 2D product.
    """

    means: Float[np.ndarray, "width classes"]
    axes: Float[np.ndarray, "width rank*classes"]
    projected_means: Float[np.ndarray, "rank classes"]  # onto the class's axes
    squared_mean_norms: Float[np.ndarray, " classes"]
    # The log determinant per dimension plus the class size penalty; infinite for padding.
    offsets: Float[np.ndarray, " classes"]


class DensityParams(TypedDict):
    """The float32 arrays of `compute_log_distances`."""

    center: Float[np.ndarray, " width"]
    whitening_panels: list[Float[np.ndarray, "_rows _columns"]]
    blocks: list[_BlockParams]


def fit_density(blocks: Sequence[Summary], class_capacity: int) -> tuple[DensityParams, float]:
    """Estimate the density of every class.

    Args:
        blocks: The stacked summaries, as `get_blocks` returns them.
        class_capacity: The last block is padded to `CLASSES_PER_BLOCK` classes, but the total
            never exceeds this.

    Returns:
        The parameters, and the variance of the whitened class means per dimension.
    """
    whitening = _compute_whitening(_estimate_shared_covariance(blocks))
    mean_weights = np.concatenate([_compute_mean_weights(block) for block in blocks])
    means = np.concatenate([block.mean for block in blocks])
    center = (mean_weights @ means / mean_weights.sum()).astype(np.float32)
    whitened_means = ((means - center) * mean_weights[:, None]).astype(np.float32) @ whitening
    block_params = [
        _build_block_params(
            block,
            whitened_means[start : start + CLASSES_PER_BLOCK],
            whitening,
            padded_class_count=min(CLASSES_PER_BLOCK, class_capacity - start),
        )
        for start, block in zip(range(0, len(means), CLASSES_PER_BLOCK), blocks, strict=True)
    ]
    # The average is weighted, since the mean of a small class is mostly noise.
    between_class_variance = np.average(
        np.square(whitened_means / mean_weights[:, None]).mean(axis=1),
        weights=np.concatenate([_compute_class_weights(block) for block in blocks]),
    )
    panels = _split_upper_triangular(whitening)
    params = DensityParams(center=center, whitening_panels=panels, blocks=block_params)
    return params, float(between_class_variance)


def compute_log_distances(
    params: DensityParams, features: Float[Array, "images width"]
) -> Float[Array, "images classes"]:
    """Return the log of the squared Mahalanobis distance to each class, plus the class's offset.

    Among classes of equal size, the ranking is that of the Gaussian density with a covariance
    scale fitted to each image.

    Args:
        params: The result of `fit_density`.
        features: Rows of unit length.

    Returns:
        A column for each class, and then infinite padding columns.
    """
    centered = features - params["center"][None]
    whitened = jnp.hstack([centered[:, : len(p)] @ p for p in params["whitening_panels"]])
    squared_norms = jnp.square(whitened).sum(axis=1, keepdims=True)
    columns = []
    for block in params["blocks"]:
        projected_means = block["projected_means"]
        projected = (whitened @ block["axes"]).reshape(whitened.shape[0], *projected_means.shape)
        euclidean = (
            squared_norms - 2 * (whitened @ block["means"]) + block["squared_mean_norms"][None]
        )
        mahalanobis = euclidean - jnp.square(projected - projected_means[None]).sum(axis=1)
        columns.append(jnp.log(mahalanobis.clip(_MIN_SQUARED_DISTANCE)) + block["offsets"][None])
    return jnp.hstack(columns)


def _compute_class_weights(block: Summary) -> Float[np.ndarray, " classes"]:
    return np.minimum(block.image_count, _MAX_CLASS_WEIGHT)


def _compute_mean_weights(block: Summary) -> Float[np.ndarray, " classes"]:
    """Return the fraction of each mean's offset from the center that remains after shrinkage."""
    # Without shrinkage, the noise in a small class's mean increases its distance to every image.
    return block.image_count / (block.image_count + _CENTER_PRIOR)


def _estimate_shared_covariance(blocks: Sequence[Summary]) -> Float[np.ndarray, "width width"]:
    width = blocks[0].mean.shape[1]
    scatter, sums_of_squares, degrees_of_freedom = np.zeros((width, width)), np.zeros(width), 0
    for block in blocks:
        weights = _compute_class_weights(block)
        factor = _scale_directions(block, weights).reshape(-1, width)
        scatter += factor.T @ factor
        sums_of_squares += weights @ block.variances
        degrees_of_freedom += (weights - 1).sum()
    residual = (sums_of_squares - scatter.diagonal()).clip(min=0)
    total_variance = (sums_of_squares.sum() + PRIOR_TOTAL_VARIANCE) / (degrees_of_freedom + 1)
    variances = sums_of_squares + _EQUAL_VARIANCE_PRIOR * total_variance / width
    variances /= degrees_of_freedom + _EQUAL_VARIANCE_PRIOR
    scatter[np.diag_indices(width)] += _RESIDUAL_WEIGHT * residual + _DIAGONAL_PRIOR * variances
    scatter /= degrees_of_freedom + _DIAGONAL_PRIOR
    return scatter


def _compute_whitening(
    covariance: Float[np.ndarray, "width width"],
) -> Float[np.ndarray, "width width"]:
    """Return the inverse of the upper Cholesky factor in float32, overwriting `covariance`."""
    # The matrix is symmetric, and its transpose is in Fortran order, which LAPACK does not copy.
    factor = scipy.linalg.cholesky(covariance.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.lapack.dtrtri(factor, overwrite_c=True)[0].astype(np.float32)


def _split_upper_triangular(
    matrix: Float[np.ndarray, "width width"],
) -> list[Float[np.ndarray, "_rows _columns"]]:
    """Return column panels of `matrix`, each without the zero rows below the diagonal."""
    boundaries = np.unique(np.linspace(0, len(matrix), _WHITENING_PANEL_COUNT + 1).astype(int))
    return [matrix[:stop, start:stop] for start, stop in itertools.pairwise(boundaries)]


def _build_block_params(
    block: Summary,
    whitened_means: Float[np.ndarray, "classes width"],
    whitening: Float[np.ndarray, "width width"],
    padded_class_count: int,
) -> _BlockParams:
    class_count, rank, width = block.directions.shape
    reliability = block.image_count / (block.image_count + _SHARED_COVARIANCE_PRIOR)
    directions = _scale_directions(block, _CLASS_COVARIANCE_WEIGHT * reliability)
    directions = (directions.reshape(-1, width) @ whitening).reshape(directions.shape)
    factors = np.linalg.cholesky(np.eye(rank) + directions @ directions.swapaxes(1, 2))
    log_determinants = 2 * np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
    offsets = (log_determinants / width + _CLASS_SIZE_PENALTY * reliability).astype(np.float32)

    class_padding = 0, padded_class_count - class_count
    means = np.pad(whitened_means, (class_padding, (0, 0)))
    padded_rank = _RANK_MULTIPLE * math.ceil(rank / _RANK_MULTIPLE)
    axes = np.zeros((padded_rank, padded_class_count, width), np.float32)
    inverse_factors = np.linalg.inv(factors).astype(np.float32)
    axes[:rank, :class_count] = (inverse_factors @ directions).swapaxes(0, 1)
    return _BlockParams(
        means=means.T,
        axes=axes.reshape(-1, width).T,
        projected_means=np.einsum("rcw,cw->rc", axes, means),
        squared_mean_norms=np.square(means).sum(axis=1),
        offsets=np.pad(offsets, class_padding, constant_values=np.inf),
    )


def _scale_directions(
    block: Summary, weights: Float[np.ndarray, " classes"]
) -> Float[np.ndarray, "classes rank width"]:
    """Return a factor F for each class, such that `F.T @ F` is its weighted covariance."""
    return block.directions * np.sqrt(weights).astype(np.float32)[:, None, None]

"""Class summaries: fixed-size statistics of one class's features, and their storage layout."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float16, Int

from jaxinc.core.outputs import normalize_rows
from jaxinc.core.state import BLOCKS_KEY
from jaxinc.data import batching
from jaxinc.utils.types import PooledFeatures, Tree

# A class's variance summed over all features, as assumed when the images provide no estimate.
PRIOR_TOTAL_VARIANCE = 0.3
# Classes are stored in blocks, so that a checkpoint does not rewrite unchanged classes.
CLASSES_PER_BLOCK = 32
# The array key of each field of `Summary`, in order.
_STORED_KEYS = ("images", "mean", "variances", "directions", "spread")
_BATCH_SIZE = 2048


class Summary(NamedTuple):
    """The statistics of one class's features, after scaling each image's to unit length.

    A block of classes is also a `Summary`, in which every field has a leading class axis.

    Attributes:
        image_count: The number of images.
        mean: The mean of each feature.
        variances: The variance of each feature.
        directions: The covariance's principal directions, each scaled by its standard deviation.
        spread: Two values that describe the images' cosine distance from the mean: its squared
            coefficient of variation times its degrees of freedom, and the degrees of freedom.
    """

    image_count: Int[np.ndarray, ""]
    mean: Float[np.ndarray, " width"]
    variances: Float[np.ndarray, " width"]
    directions: Float16[np.ndarray, "rank width"]
    spread: Float[np.ndarray, " 2"]


def summarize_class(features: PooledFeatures, rank: int) -> Summary:
    """Compute a class's summary. The working memory depends on the width, not the image count.

    Args:
        features: The features of the class's images, at any scale.
        rank: The maximum number of principal directions.

    Example:
        >>> summarize_class(np.array([[2.0, 0.0], [0.0, 5.0]]), rank=8).mean.tolist()
        [0.5, 0.5]
    """
    image_count, width = features.shape

    def iterate_batches() -> Iterator[Float[np.ndarray, "batch width"]]:
        batches = batching.split_batches(features, _BATCH_SIZE)
        return (normalize_rows(batch.astype(np.float64)) for batch in batches)

    mean = np.sum([batch.sum(axis=0) for batch in iterate_batches()], axis=0) / image_count
    residuals = ((batch - mean) / np.sqrt(image_count) for batch in iterate_batches())
    if image_count <= width:
        factor = np.concatenate(list(residuals))
        variances = np.square(factor).sum(axis=0)
    else:
        covariance = np.zeros((width, width))
        for batch in residuals:
            covariance += batch.T @ batch
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        factor = (eigenvectors * np.sqrt(eigenvalues.clip(min=0))).T[-rank:]
        variances = covariance.diagonal()

    unit_mean = normalize_rows(mean[None])[0]
    distances = 1 - np.concatenate([batch @ unit_mean for batch in iterate_batches()])
    # Two images are always equidistant from their mean, and duplicates have no spread.
    if image_count > 2 and distances.mean() > 1e-9:
        degrees_of_freedom = image_count - 2
        spread = [degrees_of_freedom * distances.var() / distances.mean() ** 2, degrees_of_freedom]
    else:
        spread = [0, 0]
    return _create_summary(image_count, mean, variances, factor, np.array(spread), rank)


def merge_summaries(first: Summary, second: Summary, rank: int) -> Summary:
    """Return the summary of both sets of images, with at most `rank` principal directions.

    The mean and variances are exact. So is the covariance, unless directions were truncated.
    """
    image_count = int(first.image_count + second.image_count)
    weight = second.image_count / image_count
    mean_difference = second.mean.astype(np.float64) - first.mean
    between = np.sqrt(weight * (1 - weight)) * mean_difference
    factor = np.vstack(
        [
            np.sqrt(1 - weight) * first.directions.astype(np.float64),
            np.sqrt(weight) * second.directions.astype(np.float64),
            between,
        ]
    )
    mean = first.mean + weight * mean_difference
    variances = (1 - weight) * first.variances + weight * second.variances + between**2
    return _create_summary(image_count, mean, variances, factor, first.spread + second.spread, rank)


def pack_summaries(summaries: Sequence[Summary]) -> Tree:
    """Return the stored form of the summaries of all classes: numbered blocks of arrays."""
    blocks = map(_stack_summaries, batching.split_batches(summaries, CLASSES_PER_BLOCK))
    arrays = (dict(zip(_STORED_KEYS, block, strict=True)) for block in blocks)
    return {BLOCKS_KEY: {str(index): block for index, block in enumerate(arrays)}}


def get_blocks(stored: Tree) -> list[Summary]:
    """Return the blocks of `stored`. Within a block, directions are zero-padded to one rank."""
    blocks = stored.get(BLOCKS_KEY, {})
    in_order = (blocks[str(index)] for index in range(len(blocks)))
    return [Summary(*(block[key] for key in _STORED_KEYS)) for block in in_order]


def unpack_summaries(stored: Tree) -> list[Summary]:
    """Return each class's summary, without padding. It is the inverse of `pack_summaries`."""
    rows = itertools.chain.from_iterable(zip(*block, strict=True) for block in get_blocks(stored))
    return [_trim_directions(Summary(*row)) for row in rows]


def _create_summary(
    image_count: int,
    mean: Float[np.ndarray, " width"],
    variances: Float[np.ndarray, " width"],
    factor: Float[np.ndarray, "rows width"],
    spread: Float[np.ndarray, " 2"],
    rank: int,
) -> Summary:
    """Truncate the covariance `factor.T @ factor` to `rank`, and cast to the stored dtypes."""
    _, eigenvectors = np.linalg.eigh(factor @ factor.T)
    directions = eigenvectors[:, ::-1][:, : _count_directions(image_count, rank)].T @ factor
    return Summary(
        np.asarray(image_count, np.int64),
        mean.astype(np.float32),
        variances.astype(np.float32),
        directions.astype(np.float16),
        spread.astype(np.float32),
    )


def _count_directions(image_count: int, max_rank: int) -> int:
    # A single image has one row of zeros, since an empty array cannot be saved.
    return min(max(image_count - 1, 1), max_rank)


def _trim_directions(summary: Summary) -> Summary:
    rank = _count_directions(int(summary.image_count), len(summary.directions))
    return summary._replace(directions=summary.directions[:rank])


def _stack_summaries(summaries: Sequence[Summary]) -> Summary:
    rank = max(len(summary.directions) for summary in summaries)
    padded = (
        s._replace(directions=np.pad(s.directions, ((0, rank - len(s.directions)), (0, 0))))
        for s in summaries
    )
    return Summary(*map(np.stack, zip(*padded, strict=True)))

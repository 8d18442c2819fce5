"""Herding (Rebuffi et al., 2017), which selects the examples that best represent a class."""

import numpy as np
from jaxtyping import Float, Int

from jaxinc.utils.types import Labels

type Indices = Int[np.ndarray, " selected"]


def select_by_herding(features: Float[np.ndarray, "images width"], count: int) -> Indices:
    """Greedily select up to `count` rows whose mean is closest to the mean of all rows.

    The result for a smaller `count` is a prefix of the result for a larger one.
    """
    centered = features.astype(np.float64) - features.mean(axis=0, dtype=np.float64)
    squared_norms = np.square(centered).sum(axis=1)
    selected_sum = np.zeros(centered.shape[1])
    selected: list[int] = []
    for _ in range(min(count, len(features))):
        # |selected_sum + x|^2, without the term that is equal for every x.
        cost = squared_norms + 2 * centered @ selected_sum
        cost[selected] = np.inf
        selected.append(int(cost.argmin()))
        selected_sum += centered[selected[-1]]
    return np.array(selected, int)


def select_by_herding_per_class(
    features: Float[np.ndarray, "images width"], labels: Labels, count: int
) -> Indices:
    """Return up to `count` rows of each class, ordered by class and then by herding rank."""
    by_class = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return np.concatenate([rows[select_by_herding(features[rows], count)] for rows in by_class])


def select_first_per_class(labels: Labels, count: int | None) -> Indices:
    """Return the first `count` rows of each class, or all if it is None, ordered by class."""
    return np.concatenate([np.flatnonzero(labels == label)[:count] for label in np.unique(labels)])

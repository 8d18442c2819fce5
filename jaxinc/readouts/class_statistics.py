"""Per-class reductions on the host, for readouts that are fitted in closed form."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Shaped

from jaxinc.utils.types import Labels, PooledFeatures


def add_by_class(
    totals: Shaped[np.ndarray, "old_classes ..."] | None,
    increments: Shaped[np.ndarray, "task_classes ..."],
    class_indices: Labels,
) -> Shaped[np.ndarray, "classes ..."]:
    """Add a task's per-class statistics to the running totals.

    Args:
        totals: A row for each learned class, or None before the first task. It is not modified.
        increments: A row for each of the task's classes.
        class_indices: The distinct row of the result to which each increment is added.

    Returns:
        The new totals, extended with a row for each new class.

    Example:
        >>> add_by_class(np.array([1, 2]), np.array([10, 20]), np.array([1, 2])).tolist()
        [1, 12, 20]
    """
    totals = increments[:0] if totals is None else totals
    new_class_count = max(class_indices.max() + 1 - len(totals), 0)
    new_rows = np.zeros((new_class_count, *increments.shape[1:]), increments.dtype)
    result = np.concatenate([totals, new_rows])
    result[class_indices] += increments
    return result


def split_by_class(features: PooledFeatures, labels: Labels) -> Iterator[PooledFeatures]:
    """Yield the rows of each label from 0 to the largest, copying one class at a time."""
    return (features[labels == label] for label in range(labels.max() + 1))


def sum_by_class(features: PooledFeatures, labels: Labels) -> Float[np.ndarray, "classes width"]:
    """Return the float64 sum of the rows of each label from 0 to the largest."""
    by_class = split_by_class(features, labels)
    return np.stack([rows.sum(axis=0, dtype=np.float64) for rows in by_class])

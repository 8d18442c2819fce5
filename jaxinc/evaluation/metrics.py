"""Accuracy after one task, and the metrics that summarize a run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinc.core.outputs import get_task_indices
from jaxinc.utils.types import Labels, Scores


class Accuracy(NamedTuple):
    """Accuracy in percent.

    Attributes:
        overall: Top-1 accuracy on all images.
        by_task: Top-1 accuracy on each task's images, or NaN for a task that has none.
        top5: Top-5 accuracy. None in runs of checkpoint formats 1 and 2.
    """

    overall: float
    by_task: tuple[float, ...]
    top5: float | None = None


def compute_ranks(scores: Scores, labels: Labels) -> Float[np.ndarray, " images"]:
    """Count the classes that outrank each true class. It is infinite if that scores -inf."""
    true_scores = np.take_along_axis(scores, labels[:, None], axis=1)
    # As in argmax, the lower index wins a tie.
    is_earlier = np.arange(scores.shape[1]) < labels[:, None]
    ranks = np.count_nonzero((scores > true_scores) | (scores == true_scores) & is_earlier, axis=1)
    return np.where(true_scores[:, 0] > -np.inf, ranks, np.inf)


def compute_accuracy(
    ranks: Float[np.ndarray, " images"], labels: Labels, task_sizes: Sequence[int]
) -> Accuracy:
    """Return the accuracy, given the result of `compute_ranks`."""

    def compute_percent(is_correct: np.ndarray) -> float:
        return 100 * int(is_correct.sum()) / len(is_correct) if len(is_correct) else np.nan

    tasks = get_task_indices(task_sizes)[labels]
    by_task = tuple(compute_percent(ranks[tasks == task] == 0) for task in range(len(task_sizes)))
    return Accuracy(compute_percent(ranks == 0), by_task, compute_percent(ranks < 5))


def summarize_stages(stages: Sequence[Accuracy]) -> dict[str, Any]:
    """Return one readout's entry in `results.json`, given its accuracy after each task.

    `accuracy_matrix[stage][task]` is None for a task that was not yet learned.
    """
    rows = [[*stage.by_task, *[None] * (len(stages) - len(stage.by_task))] for stage in stages]
    old_tasks = np.array(rows, float)[:, :-1]

    def compute_mean(values: np.ndarray) -> float:
        return float(values.mean()) if values.size else 0.0

    top5 = [stage.top5 for stage in stages]
    return {
        "final_accuracy": stages[-1].overall,
        "average_accuracy": compute_mean(np.array([stage.overall for stage in stages])),
        "forgetting": compute_mean(np.nanmax(old_tasks, axis=0) - old_tasks[-1]),
        "backward_transfer": compute_mean(old_tasks[-1] - old_tasks.diagonal()),
        "stage_accuracy": [stage.overall for stage in stages],
        "accuracy_matrix": rows,
        **({} if None in top5 else {"final_top5": top5[-1], "stage_top5": top5}),
    }

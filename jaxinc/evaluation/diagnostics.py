"""A run's confusion matrix and confidence histograms.

Counts are stored as space-separated strings, since indented JSON has one line per list item.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxinc.core.method import Method
from jaxinc.core.outputs import Outputs
from jaxinc.core.predictor import Predictor
from jaxinc.core.readout import Readout
from jaxinc.core.state import State
from jaxinc.data.task import Images
from jaxinc.readouts import Confidence, MaxLogit
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils.types import Labels

_MAX_CONFUSION_SIZE = 100
_SAMPLE_SIZE = 256
_NOISE_IMAGE_COUNT = 64  # Fewer, since only these need an extra pass through the backbone.
_BIN_COUNT = 20


@dataclasses.dataclass(frozen=True)
class Confusion:
    """A confusion matrix, with a row per true class and a column per predicted class.

    Attributes:
        readout: The readout that made the predictions.
        classes_per_cell: How many consecutive classes are summed into a row or column.
        rows: The counts.
    """

    readout: str
    classes_per_cell: int
    rows: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class ConfidenceHistograms:
    """Histograms of the top probability, in equal bins from 0 to 1.

    Attributes:
        after_task: The number of tasks learned when they were computed.
        histograms: The counts, by readout and then by image set: "known", "other" or "noise".
    """

    after_task: int
    histograms: dict[str, dict[str, str]]


def compute_confusion(
    readout_name: str, labels: Labels, predicted: Labels, class_count: int
) -> Confusion:
    """Return the confusion matrix, with classes grouped if there are more than 100."""
    classes_per_cell = -(-class_count // _MAX_CONFUSION_SIZE)
    counts = np.zeros((-(-class_count // classes_per_cell),) * 2, int)
    np.add.at(counts, (labels // classes_per_cell, predicted // classes_per_cell), 1)
    return Confusion(readout_name, classes_per_cell, tuple(map(_format_counts, counts)))


def select_diagnostic_task(task_sizes: Sequence[int]) -> int:
    """Return the number of the task that completes half the classes, but not the last of several.

    Example:
        >>> [select_diagnostic_task(sizes) for sizes in ([5] * 20, [50, 10, 10], [1, 9], [9])]
        [10, 1, 1, 1]
    """
    middle_task = int(np.searchsorted(np.cumsum(task_sizes), sum(task_sizes) / 2)) + 1
    return min(middle_task, max(len(task_sizes) - 1, 1))


def select_diagnostic_readouts(method: Method) -> list[Readout]:
    """Return the default readout, and those that use the network's own confidence.

    A readout that requires the true task is excluded, since noise has none.
    """
    return [
        readout
        for index, readout in enumerate(method.readouts)
        if isinstance(readout, MaxLogit | Confidence) or (index == 0 and readout.is_exportable)
    ]


def sample_indices(start: int, stop: int) -> Int[np.ndarray, " selected"]:
    """Return evenly spaced indices from `start` up to `stop`, so that they cover the classes."""
    count = min(stop - start, _SAMPLE_SIZE)
    return np.linspace(start, stop, count, endpoint=False).astype(int)


def generate_noise_images(image_shape: Sequence[int]) -> Images:
    """Return fixed noise images, half Gaussian and half uniform, as in Hafeez (2020)."""
    generator, shape = np.random.RandomState(0), (_NOISE_IMAGE_COUNT // 2, *image_shape)
    parts = [generator.normal(0.5, 1, shape).clip(0, 1), generator.uniform(size=shape)]
    return np.concatenate([np.rint(255 * part).astype(np.uint8) for part in parts])


def compute_confidence_histograms(
    state: State, outputs_by_set: Mapping[str, Outputs], execution: ExecutionConfig
) -> ConfidenceHistograms:
    """Return the histograms of each diagnostic readout on each named set of images."""
    histograms: dict[str, dict[str, str]] = {}
    for readout in select_diagnostic_readouts(state.method):
        for name, outputs in outputs_by_set.items():
            confidence = _compute_confidence(Predictor(state, readout, execution), outputs)
            counts, _ = np.histogram(confidence, _BIN_COUNT, (0, 1))
            histograms.setdefault(readout.name, {})[name] = _format_counts(counts)
    return ConfidenceHistograms(len(state.tasks), histograms)


def _compute_confidence(predictor: Predictor, outputs: Outputs) -> Float[np.ndarray, " images"]:
    if isinstance(predictor.readout, Confidence):
        return np.exp(-np.logaddexp(0, -outputs["confidence"].max(axis=1)))
    return predictor.score_outputs(outputs)["probabilities"].max(axis=1)


def _format_counts(counts: Iterable[int]) -> str:
    return " ".join(map(str, counts))

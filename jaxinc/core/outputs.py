"""The named arrays that a learner computes from images, and that readouts turn into scores.

Every output has one row per image. A plugin may add its own names to the built-in ones:

    pooled            [images, width]         a frozen backbone's pooled features
    logits            [images, classes]
    features          [images, width]         a shared network's features, of unit length
    task_features     [images, tasks, width]  each task's own features, of unit length
    confidence        [images, tasks]         each head's confidence logit
    column_features   [images, width]         the pooled feature maps of all columns
    corrected_logits  [images, classes]       BiC's logits
    given_task        [images]                the true task index, which the caller supplies
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxinc.training.linear import round_up_class_count

type Outputs = dict[str, Any]

GIVEN_TASK = "given_task"
# A readout that requires "exemplar_logits" is fitted on the "logits" of the stored exemplars.
EXEMPLAR_PREFIX = "exemplar_"
_PER_CLASS_OUTPUTS = ("logits", "corrected_logits")
_PER_TASK_OUTPUTS = ("task_features", "confidence")
_MIN_TASK_CAPACITY = 8


class OutputLayout(NamedTuple):
    """The sizes of a state's outputs.

    Attributes:
        task_sizes: The number of classes in each task.
        class_capacity: The padded size of a class axis. Padding lets one compiled readout serve
            many consecutive tasks.
        task_capacity: The padded size of a task axis.
        pooled_width: The width of "pooled", or None if there is no frozen encoder.
    """

    task_sizes: tuple[int, ...]
    class_capacity: int
    task_capacity: int
    pooled_width: int | None = None

    @classmethod
    def create(
        cls, task_sizes: Sequence[int], padded: bool, pooled_width: int | None = None
    ) -> "OutputLayout":
        """Return the layout of `task_sizes`. Unless `padded`, each capacity equals the count."""
        class_capacity, task_capacity = sum(task_sizes), len(task_sizes)
        if padded:
            class_capacity = round_up_class_count(class_capacity)
            task_capacity = max(1 << (task_capacity - 1).bit_length(), _MIN_TASK_CAPACITY)
        return cls(tuple(task_sizes), class_capacity, task_capacity, pooled_width)

    @property
    def class_count(self) -> int:
        return sum(self.task_sizes)

    @property
    def task_indices(self) -> Int[np.ndarray, " class_capacity"]:
        """Each class's task, and -1 for padding."""
        return self.pad_classes(get_task_indices(self.task_sizes).astype(np.int32), value=-1)

    def pad_classes(self, array: Any, axis: int = 0, value: float = 0) -> Any:
        """Pad the class axis of `array` to `class_capacity` with `value`."""
        return _pad_axis(array, axis, self.class_capacity, value)

    def pad_tasks(self, array: Any, axis: int = 0, value: float = 0) -> Any:
        """Pad the task axis of `array` to `task_capacity` with `value`."""
        return _pad_axis(array, axis, self.task_capacity, value)

    def pad_outputs(self, outputs: Mapping[str, Any]) -> Outputs:
        """Zero-pad the class or task axis of the built-in outputs that have one."""
        return (
            dict(outputs)
            | {n: self.pad_classes(x, 1) for n, x in outputs.items() if n in _PER_CLASS_OUTPUTS}
            | {n: self.pad_tasks(x, 1) for n, x in outputs.items() if n in _PER_TASK_OUTPUTS}
        )


def trim_classes(outputs: Outputs, class_count: int) -> Outputs:
    """Remove the padding columns that a learner may leave after its `class_count` logits."""
    return outputs | {n: x[:, :class_count] for n, x in outputs.items() if n in _PER_CLASS_OUTPUTS}


def concatenate_tasks(parts: Sequence[Outputs]) -> Outputs:
    """Join the host outputs of consecutive task ranges on the same images, along axis 1."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([p[name] for p in parts if name in p], axis=1) for name in names}


def get_task_indices(task_sizes: Sequence[int]) -> Int[np.ndarray, " classes"]:
    """Return each class's task.

    Example:
        >>> get_task_indices([2, 1]).tolist()
        [0, 0, 1]
    """
    return np.repeat(np.arange(len(task_sizes)), task_sizes)


def normalize_rows(rows: Float[Any, "*rows width"]) -> Float[Any, "*rows width"]:
    """Scale the last axis of a NumPy or JAX array to unit length. A zero vector stays zero."""
    xp = rows.__array_namespace__()
    return rows / xp.maximum(xp.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)


def _pad_axis(array: Any, axis: int, size: int, value: float) -> Any:
    if array.shape[axis] == size:
        return array
    padding = [(0, 0)] * array.ndim
    padding[axis] = 0, size - array.shape[axis]
    return array.__array_namespace__().pad(array, padding, constant_values=value)

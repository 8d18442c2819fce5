"""Exemplar memories, which limit the old images that a method may store."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import PositiveInt

from jaxinc.core.herding import Indices, select_first_per_class
from jaxinc.core.state import EXEMPLARS_KEY, LearnedTask, State
from jaxinc.data import batching, streams
from jaxinc.data.task import ImageBatch, Task
from jaxinc.utils.config import config_class, stored_as
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Labels, Tree

# The quotas of Siddiqui and Park (2021).
PAPER_EXEMPLARS_PER_CLASS, PAPER_EXEMPLARS_ON_IMAGENET = 100, 20
# The budget of iCaRL, EEIL and BiC on CIFAR-100.
DEFAULT_BUDGET = 2000


class Exemplars(NamedTuple):
    """One task's stored images, ordered by class and then by rank.

    Attributes:
        images: The images, without augmentation.
        labels: Indices into the task's classes.
        herding_count: How many of each class were ranked, or None if all were.
        fields: The learner's `exemplar_fields`, as they were when the images were stored.
    """

    images: ImageBatch
    labels: Labels
    herding_count: int | None = None
    fields: Mapping[str, np.ndarray] = {}

    def select_herded(self) -> Indices:
        """Return the indices of the ranked exemplars."""
        return select_first_per_class(self.labels, self.herding_count)


class Candidates(NamedTuple):
    """A task's images, from which a memory selects exemplars.

    Attributes:
        task: The images and labels.
        select: Returns the best `count` images of each class, ordered by class and rank.
        fields: Arrays with one row per image, to store with the selected ones.
    """

    task: Task
    select: Callable[[int], Indices]
    fields: Mapping[str, np.ndarray] = {}

    def gather_exemplars(self, indices: Indices, copy_images: bool = True) -> Tree:
        """Return the stored form of the exemplars at `indices`."""
        images = self.task.images[indices]
        if isinstance(images, streams.ImageStream) and not copy_images:
            stored = {"rows": indices.astype(np.int32), "keys": images.keys}
        else:
            stored = {"images": streams.load_images(images)}
        fields = {"fields": batching.select_rows(dict(self.fields), indices)} if self.fields else {}
        return {**stored, "labels": self.task.labels[indices], **fields}


@config_class
class Memory:
    """Stores a fixed number of exemplars per class, so it grows with the class count.

    Attributes:
        per_class: The number of exemplars, or None to keep every image.
        herding_count: If `per_class` is None, how many images of each class are ranked.
    """

    per_class: PositiveInt | None
    herding_count: Annotated[PositiveInt, stored_as("ranked")] = PAPER_EXEMPLARS_PER_CLASS

    @property
    def herded_per_class(self) -> int:
        """The number of ranked exemplars per class."""
        return self.per_class or self.herding_count

    def guarantees_capacity(self, per_class: int | None) -> bool:
        """Return whether it always keeps `per_class` images of each class. None means all."""
        return self.per_class is None or (per_class is not None and per_class <= self.per_class)

    def require_capacity(self, class_count: int) -> None:
        """Accept any `class_count`."""

    def add_exemplars(self, state: State, candidates: Candidates) -> tuple[State, Indices]:
        """Return `state` with exemplars for its newest task, and their indices in that task."""
        indices, labels = candidates.select(self.herded_per_class), candidates.task.labels
        if self.per_class is None:
            indices = np.concatenate([indices, np.delete(np.arange(len(labels)), indices)])
            indices = indices[labels[indices].argsort(kind="stable")]
        stored = candidates.gather_exemplars(indices, copy_images=self.per_class is not None)
        newest = dataclasses.replace(state.tasks[-1], exemplars=stored)
        return dataclasses.replace(state, tasks=(*state.tasks[:-1], newest)), indices

    def load_exemplars(self, state: State, old_tasks: Sequence[Task] = ()) -> list[Exemplars]:
        """Return each task's exemplars.

        Raises:
            InputError: If all images of a streamed task are kept, and `old_tasks` lacks it.
        """
        images_by_classes = {tuple(task.class_names): task.images for task in old_tasks}
        return [
            Exemplars(
                _get_images(task, images_by_classes.get(task.class_names)),
                task.exemplars["labels"],
                self.herded_per_class,
                task.exemplars.get("fields", {}),
            )
            for task in state.tasks
        ]


@config_class
class Budget:
    """Stores a fixed total of exemplars. Old classes drop their lowest-ranked ones for new classes.

    Attributes:
        total: The number of exemplars, divided equally among the classes.
    """

    total: PositiveInt

    def guarantees_capacity(self, per_class: int | None) -> bool:
        """Return False: no number of images per class is guaranteed."""
        return False

    def require_capacity(self, class_count: int) -> None:
        """Raise `InputError` if `total` is less than one image per class."""
        if self.total < class_count:
            raise InputError(
                f"A memory of {self.total} images cannot keep one for each of {class_count} "
                f"classes. A new model needs memory={class_count} or more."
            )

    def add_exemplars(self, state: State, candidates: Candidates) -> tuple[State, Indices]:
        """Return `state` with exemplars for its newest task, and their indices in that task."""
        quota = self.total // len(state.class_names)
        stored = {
            task_number: batching.select_rows(old, select_first_per_class(old["labels"], quota))
            for task_number, old in state.shared.get(EXEMPLARS_KEY, {}).items()
        }
        indices = candidates.select(quota)
        stored[str(len(state.tasks))] = candidates.gather_exemplars(indices)
        return dataclasses.replace(state, shared={**state.shared, EXEMPLARS_KEY: stored}), indices

    def load_exemplars(self, state: State, old_tasks: Sequence[Task] = ()) -> list[Exemplars]:
        """Return each task's exemplars."""
        stored = (state.shared[EXEMPLARS_KEY][str(index + 1)] for index in range(len(state.tasks)))
        return [Exemplars(x["images"], x["labels"], None, x.get("fields", {})) for x in stored]


def concatenate_labels(tasks: Sequence[Exemplars]) -> Labels:
    """Return the labels of consecutive tasks as indices among all their classes."""
    offsets = np.cumsum([0, *(task.labels.max() + 1 for task in tasks[:-1])], dtype=np.int32)
    return np.concatenate([t.labels + offset for t, offset in zip(tasks, offsets, strict=True)])


def _get_images(task: LearnedTask, original_images: ImageBatch | None) -> ImageBatch:
    if "images" in task.exemplars:
        return task.exemplars["images"]
    indices, keys = task.exemplars["rows"], task.exemplars["keys"]
    if isinstance(original_images, streams.ImageStream) and np.array_equal(
        original_images.keys, keys[indices.argsort()]
    ):
        return original_images[indices]
    raise InputError(
        f"This method reads all old images, and the streamed images of {task.class_names[0]!r} "
        "were not copied. Pass the same earlier tasks as old_tasks."
    )

"""Splitting a dataset into tasks with disjoint classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxinc.data.streams import ImageStream
from jaxinc.data.task import Task
from jaxinc.utils import hashing
from jaxinc.utils.errors import InputError, require_at_least

# The first of these splits that has labels is the test set.
TEST_SPLITS = ("test", "val", "validation", "valid")


class Dataset(NamedTuple):
    """A training split and a test split, which may lack some of the training classes."""

    train: Task
    test: Task


def generate_class_order(class_count: int, seed: int = 1993) -> list[int]:
    """Return a permutation of the class indices. The default seed is that of iCaRL and PyCIL.

    Example:
        >>> generate_class_order(100)[:4]
        [68, 56, 78, 8]
    """
    return np.random.RandomState(seed).permutation(class_count).tolist()


def compute_task_sizes(
    class_count: int, increments: int, initial_classes: int | None = None
) -> tuple[int, ...]:
    """Divide classes evenly among tasks. Earlier tasks take the remainder.

    Args:
        class_count: The number of classes.
        increments: The number of tasks, including the first.
        initial_classes: If set, the number of classes in the first task.

    Returns:
        The number of classes in each task.

    Raises:
        InputError: If a task would be empty, or a class would be in no task.

    Example:
        >>> compute_task_sizes(10, 4), compute_task_sizes(100, 3, initial_classes=50)
        ((3, 3, 2, 2), (50, 25, 25))
    """
    require_at_least("increments", increments, 1)
    require_at_least("initial_classes", initial_classes, 1)
    initial_sizes = () if initial_classes is None else (initial_classes,)
    remaining_class_count = class_count - sum(initial_sizes)
    remaining_task_count = increments - len(initial_sizes)
    if remaining_class_count < remaining_task_count or (
        remaining_class_count and not remaining_task_count
    ):
        initial_option = f" and initial_classes={initial_classes}" if initial_sizes else ""
        raise InputError(
            f"{class_count} classes cannot be divided into non-empty tasks with "
            f"increments={increments}{initial_option}. Change "
            f"--increments{' or --initial_classes' if initial_sizes else ''}."
        )
    size, remainder = divmod(remaining_class_count, remaining_task_count or 1)
    return (*initial_sizes, *(size + (index < remainder) for index in range(remaining_task_count)))


def select_classes(data: Task, class_names: Sequence[str], per_class: int | None = None) -> Task:
    """Return the images of some classes, grouped by class.

    Each class's images are sorted by their hash, or by their keys in a stream. A subset is
    therefore an unbiased sample, and no result depends on an archive's or a directory's order.

    Args:
        data: The split to select from.
        class_names: The classes to select, in the order of the result.
        per_class: If set, the maximum number of images of each class.
    """
    rows_by_class = []
    for name in class_names:
        rows = np.flatnonzero(data.labels == data.class_names.index(name))
        images = data.images[rows]
        keys = (
            images.keys if isinstance(images, ImageStream) else list(map(hashing.hash_tree, images))
        )
        rows_by_class.append(rows[np.argsort(keys, kind="stable")][:per_class])
    labels = np.repeat(np.arange(len(rows_by_class)), [len(rows) for rows in rows_by_class])
    return Task(class_names, data.images[np.concatenate(rows_by_class)], labels)


def select_test_classes(test: Task, tasks: Sequence[Task], per_class: int | None = None) -> Task:
    """Return `select_classes` for those classes of `tasks` that `test` has, in the tasks' order.

    Raises:
        InputError: If a task has no test image, so that its accuracy would be undefined.
    """
    test_names = set(test.class_names)
    for number, task in enumerate(tasks, 1):
        if test_names.isdisjoint(task.class_names):
            raise InputError(
                f"No class of task {number}, such as {task.class_names[0]!r}, has a test image. "
                "Add test images, or change --increments or --class_order_seed."
            )
    names = [name for task in tasks for name in task.class_names if name in test_names]
    return select_classes(test, names, per_class)


def split_tasks(
    data: Task, task_sizes: Sequence[int], order_seed: int = 1993, per_class: int | None = None
) -> list[Task]:
    """Shuffle the classes of `data`, and split them into tasks.

    Args:
        data: A split of a dataset, usually the training split.
        task_sizes: The number of classes in each task. Remaining classes are unused.
        order_seed: The seed of the class order, as in `generate_class_order`.
        per_class: If set, the maximum number of images of each class.

    Returns:
        One task for each element of `task_sizes`.

    Raises:
        InputError: If a size is less than 1, or the sizes sum to more than the number of classes.

    Example:
        >>> data = Task(["a", "b", "c"], np.zeros((3, 8, 8, 3), np.uint8), [0, 1, 2])
        >>> [task.class_names for task in split_tasks(data, [2, 1])]
        [('a', 'c'), ('b',)]
    """
    class_count = len(data.class_names)
    validate_task_sizes(task_sizes, class_count)
    names = [data.class_names[label] for label in generate_class_order(class_count, order_seed)]
    return [
        select_classes(data, names[end - size : end], per_class)
        for size, end in zip(task_sizes, np.cumsum(task_sizes), strict=True)
    ]


def validate_task_sizes(task_sizes: Sequence[int], class_count: int) -> None:
    """Raise `InputError` unless `task_sizes` are positive and sum to at most `class_count`."""
    if min(task_sizes, default=0) < 1 or sum(task_sizes) > class_count:
        raise InputError(
            f"task_sizes must each be at least 1 and sum to at most the {class_count} classes; "
            f"got {','.join(map(str, task_sizes)) or 'no sizes'}."
        )

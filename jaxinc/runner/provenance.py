"""The content hash of a run's images, and the overlap between its test and training images."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Shaped, UInt8

from jaxinc.data import splits, streamed_images
from jaxinc.data.images import formats
from jaxinc.data.streams import ImageStream
from jaxinc.data.task import Task
from jaxinc.runner.settings import Settings
from jaxinc.runtime import processes
from jaxinc.utils import hashing, parallel, progress, text
from jaxinc.utils.errors import InputError

type ImageHashes = Shaped[np.ndarray, " images"]
type HashesByClass = Mapping[str, ImageHashes]

DEFAULT_MAX_OVERLAP_PERCENT = 5.0
_HASH_BYTES = 16
_HASH_DTYPE = f"S{_HASH_BYTES}"


def attach_hashes(tasks: Sequence[Task]) -> list[Task]:
    """Return `tasks` with pixel hashes on their streams, so that later hashing decodes nothing."""
    batches = streamed_images.attach_hashes([task.images for task in tasks])
    return [dataclasses.replace(t, images=images) for t, images in zip(tasks, batches, strict=True)]


def hash_pixels_by_class(tasks: Sequence[Task]) -> dict[str, ImageHashes]:
    """Return the pixel hashes of each class's images."""
    return {
        name: hashes
        for task in tasks
        for name, hashes in _group_by_class(task, streamed_images.hash_images(task.images))
    }


def count_test_overlap(train: HashesByClass, test: HashesByClass, max_percent: float) -> int:
    """Count the test images whose decoded pixels equal those of a training image.

    Raises:
        InputError: If they are more than `max_percent` of the test images.
    """
    test_hashes = np.concatenate(list(test.values()))
    indices = np.flatnonzero(np.isin(test_hashes, np.concatenate(list(train.values()))))
    if (percent := 100 * len(indices) / len(test_hashes)) > max_percent:
        class_name = next(name for name in test if test_hashes[indices[0]] in test[name])
        raise InputError(
            f"{describe_overlap(len(indices), len(test_hashes))} The first is in the class "
            f"{class_name!r}. That exceeds the limit of {max_percent:g}%, and would inflate the "
            "accuracy. Remove them from one split, or pass "
            f"--max_test_overlap={np.ceil(percent):g}."
        )
    return len(indices)


def describe_overlap(overlap_count: int, test_count: int) -> str:
    """Return the sentence that reports the overlap."""
    return (
        f"Test images that are also training images: {overlap_count:,} of "
        f"{text.format_count(test_count, 'image')} ({100 * overlap_count / test_count:.2f}%)."
    )


def hash_dataset(
    data: splits.Dataset, settings: Settings, train: HashesByClass, test: HashesByClass
) -> str:
    """Hash every class's selected images, independently of the class order and the tasks.

    Files are hashed undecoded, so the result is independent of the image size too.

    Args:
        data: The entire data set.
        settings: The limits on the images per class.
        train: The pixel hashes that are already known for the selected training images.
        test: The same for the test images.
    """
    limits = (settings.train_per_class, settings.test_per_class)
    return hashing.hash_tree(
        [
            _summarize_split(*arguments)
            for arguments in zip(data, limits, (train, test), strict=True)
        ]
    )


def _summarize_split(split: Task, per_class: int | None, pixel_hashes: HashesByClass) -> list[Any]:
    """Return the sorted class names, and the labels and sorted hashes of the selected images."""
    class_names = tuple(sorted(split.class_names))
    by_class = {} if isinstance(split.images, ImageStream) else dict(pixel_hashes)
    if missing := [name for name in class_names if name not in by_class]:
        selected = splits.select_classes(split, missing, per_class)
        if isinstance(selected.images, ImageStream):
            digests = processes.map_across_processes(_hash_files, selected.images.items)
            by_class.update(_group_by_class(selected, digests.view(_HASH_DTYPE).ravel()))
        else:
            by_class |= hash_pixels_by_class([selected])
    hashes = [np.sort(by_class[name].astype(_HASH_DTYPE)) for name in class_names]
    labels = np.repeat(np.arange(len(hashes), dtype=np.int32), list(map(len, hashes)))
    return [class_names, labels, np.concatenate(hashes).tobytes()]


def _group_by_class(task: Task, hashes: ImageHashes) -> Iterator[tuple[str, ImageHashes]]:
    boundaries = np.cumsum(np.bincount(task.labels))[:-1]
    groups = np.split(hashes[task.labels.argsort(kind="stable")], boundaries)
    return zip(task.class_names, groups, strict=True)


def _hash_files(items: Shaped[np.ndarray, " images"]) -> UInt8[np.ndarray, "images bytes"]:
    def hash_file(item: Any) -> bytes:
        try:
            with formats.open_stream(item) as stream:
                return bytes.fromhex(hashing.hash_stream(stream))
        except (OSError, ValueError):  # The run's images all decode, so it does not use this file.
            return bytes(_HASH_BYTES)

    digests = parallel.map_in_threads(hash_file, items.tolist())
    content = b"".join(progress.create_progress_bar("hashing", len(items), "image", digests))
    return np.frombuffer(content, np.uint8).reshape(len(items), -1)

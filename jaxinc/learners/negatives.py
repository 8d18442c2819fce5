"""Negative examples for a task with one class, on which a softmax has zero loss."""

from collections.abc import Sequence

import numpy as np

from jaxinc.core.exemplar_memory import Exemplars
from jaxinc.data import streams
from jaxinc.data.images.loading import resize_images
from jaxinc.data.streamed_images import concatenate_images
from jaxinc.data.task import ImageBatch, Images, Task
from jaxinc.utils.types import Labels


def create_negatives(images: ImageBatch, exemplars: Sequence[Exemplars]) -> Images:
    """Return an array shaped like `images`: exemplars if there are any, otherwise rotations."""
    size = images.shape[1:3]
    if not exemplars:
        loaded = streams.load_images(images)
        return resize_images([np.rot90(x, 1 + index % 3) for index, x in enumerate(loaded)], size)
    # Only herded exemplars, so that `fc` is the same whether or not all images are kept.
    pool = concatenate_images([task.images[task.select_herded()] for task in exemplars])
    # Exemplars are ordered by class, so even spacing covers the old classes evenly.
    selected = pool[np.arange(len(images)) * len(pool) // len(images)]
    return resize_images(list(streams.load_images(selected)), size)


def append_negatives(task: Task, exemplars: Sequence[Exemplars]) -> tuple[ImageBatch, Labels]:
    """Return the task's images and labels. A task with one class gains negatives, labelled 1."""
    if len(task.class_names) > 1:
        return task.images, task.labels
    images = concatenate_images([task.images, create_negatives(task.images, exemplars)])
    return images, np.concatenate([task.labels, task.labels + 1])

"""Loading a dataset of image files, which class directories or tables label."""

import functools
from pathlib import Path

import numpy as np

from jaxinc.data import streamed_images
from jaxinc.data.images.file_options import get_file_options
from jaxinc.data.images.loading import (
    read_all_images,
    read_downscaled,
    read_images,
    resize_images,
    select_common_size,
)
from jaxinc.data.split_files import FilesByClass, list_split_files
from jaxinc.data.splits import Dataset
from jaxinc.data.task import ImageBatch, Images, Task


def load_directory(root: Path, image_size: int) -> Dataset:
    """Decode the dataset in `root` into memory. See `stream_directory` for the arguments."""
    splits = list_split_files(root)
    if get_file_options().legacy:
        return Dataset(*(_create_task(split, _read_legacy(split, image_size)) for split in splits))
    size = streamed_images.estimate_common_size(_list_files(splits[0]), image_size)
    return Dataset(
        *(_create_task(split, read_images(_list_files(split), size)) for split in splits)
    )


def stream_directory(root: Path, image_size: int) -> Dataset:
    """Open the dataset in `root` as streams, with the current `FileOptions`.

    Args:
        root: A path for which `split_search.contains_dataset` is true.
        image_size: The maximum height and width. The size is estimated from a sample of the
            training images.

    Raises:
        InputError: If the labels are missing or ambiguous, or a class has no training image.
    """
    splits = list_split_files(root)
    size = streamed_images.estimate_common_size(_list_files(splits[0]), image_size)
    return Dataset(
        *(
            _create_task(split, streamed_images.stream_images(_list_files(split), size))
            for split in splits
        )
    )


def _read_legacy(split: FilesByClass, image_size: int) -> Images:
    """Decode as runs of formats 1 to 3 require: one size per split, large images resized twice."""
    reader = get_file_options().create_reader((image_size, image_size))
    images = read_all_images(_list_files(split), functools.partial(read_downscaled, reader))
    return resize_images(images, select_common_size(images))


def _list_files(split: FilesByClass) -> list[str]:
    return [file for files in split.values() for file in files]


def _create_task(split: FilesByClass, images: ImageBatch) -> Task:
    labels = np.repeat(np.arange(len(split)), [len(files) for files in split.values()])
    return Task(list(split), images, labels)

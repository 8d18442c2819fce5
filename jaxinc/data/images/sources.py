"""Flattening paths, directories, PIL images and arrays into individual image sources."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from jaxtyping import Shaped
from PIL import Image

from jaxinc.data.images.listing import find_images
from jaxinc.data.images.reader import UnreadableImage, format_unreadable
from jaxinc.utils.errors import InputError

type ImageSource = str | Image.Image | Shaped[np.ndarray, "height width *channels"]

_CHANNEL_COUNTS = (1, 3, 4)


def list_image_sources(images: Any) -> Iterator[ImageSource]:
    """Yield each image in `images`, without decoding it.

    Args:
        images: A file path, a directory, a PIL image, an array of one image or of a batch, or
            nested iterables of those. Directories are searched recursively.

    Raises:
        InputError: If an element has another type, or an array has an invalid shape or range.

    Example:
        >>> len(list(list_image_sources(["cat.jpg", np.zeros((2, 8, 8, 3), np.uint8)])))
        3
    """
    if isinstance(images, str | os.PathLike):
        # `os.path` preserves the user's spelling of the path, which `pathlib` would normalize.
        path = os.path.expanduser(images)  # noqa: PTH111
        files = find_images(Path(path)) if is_directory(path) else []
        # An empty directory is yielded itself, so that it is reported as unreadable.
        yield from [os.path.join(path, file.relative_to(path)) for file in files] or [path]  # noqa: PTH118
    elif isinstance(images, Image.Image):
        yield images
    elif hasattr(images, "__array__") and np.asarray(images).dtype.kind not in "OU":
        array = np.asarray(images)
        _validate_array(array)
        yield from array if array.ndim == 4 else [array]
    elif isinstance(images, Iterable) and not isinstance(images, bytes | dict | io.IOBase):
        for element in images:
            yield from list_image_sources(element)
    else:
        raise InputError(
            f"images must be paths, PIL images or arrays; got {type(images).__name__}."
        )


def get_source_path(source: ImageSource) -> str | None:
    """Return the path of `source`, or None if it is an image in memory."""
    return source if isinstance(source, str) else None


def is_file(source: ImageSource) -> TypeGuard[str]:
    """Return whether `source` is the path of a regular file. An invalid path does not raise."""
    return isinstance(source, str) and os.path.isfile(source)  # noqa: PTH113


def is_directory(source: ImageSource) -> bool:
    """Return whether `source` is the path of a directory. An invalid path does not raise."""
    return isinstance(source, str) and os.path.isdir(source)  # noqa: PTH112


def require_readable(unreadable: list[UnreadableImage]) -> None:
    """Raise an `InputError` that lists `unreadable`, unless the list is empty."""
    if unreadable:
        raise InputError(
            f"Cannot read {len(unreadable):,} of the images. Replace them, or skip them with "
            f"skip_unreadable=True (--skip_unreadable):{format_unreadable(unreadable)}"
        )


def _validate_array(array: Shaped[np.ndarray, "*shape"]) -> None:
    """Raise `InputError` unless the axes and the value range of `array` are unambiguous."""
    has_channel_axis = array.ndim in (3, 4) and array.shape[-1] in _CHANNEL_COUNTS
    if not array.size or not (array.ndim == 2 or has_channel_axis):
        raise InputError(
            "An image array must have the shape [height, width], [height, width, channels] or "
            "[images, height, width, channels], with 1, 3 or 4 channels, and not be empty; got "
            f"{list(array.shape)}. For a batch of grayscale images, pass array[..., None]."
        )
    max_by_kind = {"f": 1, "b": 1, "i": 255, "u": 65535 if array.itemsize == 2 else 255}
    max_value = max_by_kind.get(array.dtype.kind)
    if max_value is None or not 0 <= array.min() <= array.max() <= max_value:
        value_range = "" if max_value is None else f" from {array.min()} to {array.max()}"
        raise InputError(
            "The value range of an image array is unclear. It must be uint8 from 0 to 255, or "
            f"floats from 0 to 1 that are not standardized; got {array.dtype}{value_range}."
        )

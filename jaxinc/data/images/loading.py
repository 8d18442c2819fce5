"""Reading many image files into one array."""

import collections
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jaxinc.data.images.decoding import DecodedImage
from jaxinc.data.images.file_options import get_file_options
from jaxinc.data.images.reader import ImageReader, UnreadableImage, format_unreadable, resize_image
from jaxinc.data.task import Images
from jaxinc.utils import parallel, progress
from jaxinc.utils.errors import InputError


def read_images(
    files: Iterable[str | os.PathLike[str]],
    size: int | tuple[int, int] = 224,
    *,
    bit_depth: int | None = None,
) -> Images:
    """Decode image files to sRGB, applying their EXIF orientation, and resize them.

    Args:
        files: The paths of image files, or a single path.
        size: The side of a square, or (height, width). Images are resized without cropping.
        bit_depth: The number of significant bits, from 8 to 16, in 16-bit files that declare none.

    Returns:
        A uint8 array of shape [images, height, width, 3]. Transparent pixels are white.

    Raises:
        InputError: If `files` is empty, or any file is unreadable. It lists the unreadable files.

    Example:
        >>> import tempfile
        >>> from PIL import Image
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     Image.new("L", (64, 48)).save(file := f"{directory}/a.png")
        ...     read_images([file], 32).shape
        (1, 32, 32, 3)
    """
    reader = get_file_options().create_reader(normalize_size(size), bit_depth)
    return np.stack(read_all_images(list(wrap_single_path(files)), reader.read))


def read_all_images(
    sources: Sequence[Any], read: Callable[[Any], DecodedImage | UnreadableImage]
) -> list[DecodedImage]:
    """Apply `read` to every source in threads, and report all unreadable images in one error."""
    if not sources:
        raise InputError("files must contain at least one image path; got none. Check the paths.")
    decoded = parallel.map_in_threads(read, sources)
    images = list(progress.create_progress_bar("reading", len(sources), "image", decoded))
    if unreadable := [image for image in images if isinstance(image, UnreadableImage)]:
        raise create_unreadable_error(unreadable)
    return images


def create_unreadable_error(unreadable: Sequence[UnreadableImage]) -> InputError:
    """Return the error that lists a dataset's unreadable images, each with its reason."""
    return InputError(
        f"Cannot read {len(unreadable):,} of the images. Replace or remove:"
        + format_unreadable(unreadable)
    )


def read_downscaled(reader: ImageReader, source: Any) -> DecodedImage | UnreadableImage:
    """Decode `source`, and resize it to `reader.shape` only if either of its sides exceeds that."""
    image = reader.decode(source)
    if isinstance(image, UnreadableImage) or np.less_equal(image.shape[:2], reader.shape).all():
        return image
    return reader.resize(image)


def select_common_size(images: Sequence[DecodedImage]) -> tuple[int, int]:
    """Return the size of the majority of `images`, or else their maximum height and width."""
    size_counts = collections.Counter(image.shape[:2] for image in images)
    size, image_count = size_counts.most_common(1)[0]
    if image_count > len(images) / 2:
        return size
    # The maximum downscales no image, so no detail is lost.
    return max(height for height, _ in size_counts), max(width for _, width in size_counts)


def wrap_single_path(files: Iterable[str | os.PathLike[str]]) -> Iterable[str | os.PathLike[str]]:
    """Return `[files]` if `files` is a single path, and otherwise `files`."""
    return [files] if isinstance(files, str | os.PathLike) else files


def normalize_size(size: int | tuple[int, int]) -> tuple[int, int]:
    """Return `size` as (height, width). An integer is the side of a square."""
    return (size, size) if isinstance(size, int) else size


def resize_images(images: Sequence[DecodedImage], size: tuple[int, ...]) -> Images:
    """Resize each image bilinearly to `size`, which is (height, width), and stack them."""
    return np.stack([resize_image(image, size) for image in images])

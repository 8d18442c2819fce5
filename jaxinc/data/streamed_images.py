"""Creating streams of image files, and operations that accept both streams and arrays."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped, UInt8

from jaxinc.data.images.decoding import DecodedImage
from jaxinc.data.images.file_options import get_file_options
from jaxinc.data.images.hashes import HASH_DIGITS, hash_pixels
from jaxinc.data.images.loading import (
    create_unreadable_error,
    normalize_size,
    read_downscaled,
    resize_images,
    select_common_size,
    wrap_single_path,
)
from jaxinc.data.images.reader import ImageReader, UnreadableImage, resize_image
from jaxinc.data.streams import ImageStream
from jaxinc.data.task import ImageBatch
from jaxinc.runtime import processes
from jaxinc.utils import hashing, parallel, progress
from jaxinc.utils.errors import InputError

_SIZE_SAMPLE_COUNT = 64
_HASH_DTYPE = f"S{HASH_DIGITS}"


def stream_images(
    files: Iterable[str | os.PathLike[str]],
    size: int | tuple[int, int] = 224,
    *,
    bit_depth: int | None = None,
) -> ImageStream:
    """Return a lazy equivalent of `read_images`, which decodes each file whenever it is used.

    Args:
        files: The paths of image files, or a single path.
        size: The side of a square, or (height, width). Images are resized without cropping.
        bit_depth: The number of significant bits, from 8 to 16, in 16-bit files that declare none.

    Returns:
        A stream, which every function that takes an array of images accepts.

    Raises:
        InputError: If a file does not exist. A file that cannot be decoded raises on first use.
    """
    # Strings take less memory than `Path` objects.
    paths = [os.path.abspath(file) for file in wrap_single_path(files)]  # noqa: PTH100
    try:
        # The key omits the dataset's location, so that moving the dataset does not reorder it.
        keys = [
            hashing.hash_to_uint64(f"{path.parent.name}/{path.name}/{path.stat().st_size}")
            for path in map(Path, paths)
        ]
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename} ({error.strerror}). Check the path."
        ) from None
    return create_stream(paths, keys, normalize_size(size), bit_depth)


def create_stream(
    items: Sequence[Any], keys: Sequence[int], size: tuple[int, int], bit_depth: int | None = None
) -> ImageStream:
    """Create a stream that decodes `items` with the current `FileOptions`.

    Args:
        items: Paths, or records whose `open_content()` returns a binary file object.
        keys: An unsigned 64-bit hash of each item.
        size: The height and width of the decoded images.
        bit_depth: If set, overrides the bit depth in the `FileOptions`.
    """
    read = functools.partial(_read_at_size, get_file_options().create_reader(size, bit_depth))
    return ImageStream(np.fromiter(items, object), np.array(keys, np.uint64), size, read)


def _read_at_size(
    reader: ImageReader, item: Any, size: tuple[int, int]
) -> DecodedImage | UnreadableImage:
    return (reader if reader.shape == size else dataclasses.replace(reader, shape=size)).read(item)


def estimate_common_size(items: Sequence[Any], image_size: int) -> tuple[int, int]:
    """Return the `select_common_size` of a sample of `items`, at most `image_size` per side."""
    reader = get_file_options().create_reader((image_size, image_size))
    sample = items[:: len(items) // _SIZE_SAMPLE_COUNT + 1]
    images = parallel.map_in_threads(functools.partial(read_downscaled, reader), sample)
    # Unreadable files are reported later, all in one error.
    readable = [image for image in images if not isinstance(image, UnreadableImage)]
    return select_common_size(readable) if readable else reader.shape


def hash_images(images: ImageBatch) -> Shaped[np.ndarray, " images"]:
    """Return each image's `hash_pixels`. A stream is decoded unless it has `pixel_hashes`."""
    if not isinstance(images, ImageStream):
        return np.array(list(map(hash_pixels, images)))
    if images.pixel_hashes is not None:
        return images.pixel_hashes
    return attach_hashes([images])[0].pixel_hashes


def attach_hashes(batches: Sequence[ImageBatch]) -> list[Any]:
    """Decode every streamed image once, split across processes, and compute its pixel hash.

    Args:
        batches: Streams and arrays.

    Returns:
        `batches`, with `pixel_hashes` set on each stream. Arrays are unchanged.

    Raises:
        InputError: In every process, if any image is unreadable. It lists all such images.
    """
    streams = [batch for batch in batches if isinstance(batch, ImageStream)]
    sources = [(stream, item) for stream in streams for item in stream.items]
    if not sources:
        return list(batches)
    hashes = _hash_sources(sources)
    counts = [len(batch) if isinstance(batch, ImageStream) else 0 for batch in batches]
    hashes_by_batch = np.split(hashes, np.cumsum(counts)[:-1])
    return [
        dataclasses.replace(batch, pixel_hashes=pixel_hashes)
        if isinstance(batch, ImageStream)
        else batch
        for batch, pixel_hashes in zip(batches, hashes_by_batch, strict=True)
    ]


def _hash_sources(sources: Sequence[tuple[ImageStream, Any]]) -> Shaped[np.ndarray, " images"]:
    """Return the pixel hash of each (stream, item) pair, or raise for the unreadable ones."""
    local_failures: dict[int, UnreadableImage] = {}

    def read_source(index: int) -> DecodedImage | UnreadableImage:
        stream, item = sources[index]
        return stream.read(item, stream.size)

    def hash_source(index: int) -> bytes:
        if isinstance(image := read_source(index), UnreadableImage):
            local_failures[index] = image
            return b""
        return hash_pixels(image).encode()

    def hash_shard(indices: Int[np.ndarray, " images"]) -> UInt8[np.ndarray, "images digits"]:
        hashes = parallel.map_in_threads(hash_source, indices.tolist())
        with_progress = progress.create_progress_bar("checking", len(indices), "image", hashes)
        # Only numeric arrays can be sent between processes.
        return np.array(list(with_progress), _HASH_DTYPE)[:, None].view(np.uint8)

    def describe_failure(index: int) -> UnreadableImage:
        # Another process sends only an empty hash, so the reason takes a second read.
        if isinstance(failure := local_failures.get(index) or read_source(index), UnreadableImage):
            return failure
        return UnreadableImage(str(sources[index][1]), "another process failed to read it")

    hash_bytes = processes.map_across_processes(hash_shard, np.arange(len(sources)))
    hashes = np.array(hash_bytes).view(_HASH_DTYPE).ravel()
    if failed_indices := np.flatnonzero(hashes == b"").tolist():
        failures = parallel.map_in_threads(describe_failure, failed_indices)
        raise create_unreadable_error(list(failures))
    return hashes.astype(str)


@contextlib.contextmanager
def report_all_unreadable(batches: Sequence[ImageBatch]) -> Iterator[None]:
    """Replace an `InputError` with one that lists every unreadable image in `batches`, if any.

    A stream otherwise reports only the first unreadable image.
    """
    try:
        yield
    except InputError:
        attach_hashes(batches)
        raise


def concatenate_images(batches: Sequence[ImageBatch]) -> ImageBatch:
    """Concatenate `batches`, resized to the size of the last.

    Returns:
        A stream if any batch is a stream, in which case nothing is decoded. Otherwise, an array.
    """
    size = batches[-1].shape[1], batches[-1].shape[2]
    if not any(isinstance(batch, ImageStream) for batch in batches):
        return resize_images([image for batch in batches for image in np.asarray(batch)], size)

    def read_pair(pair: tuple[Any, Any], size: tuple[int, int]) -> DecodedImage | UnreadableImage:
        read, item = pair
        return read(item, size)

    streams = [_convert_to_stream(batch) for batch in batches]
    pairs = ((stream.read, item) for stream in streams for item in stream.items)
    keys = np.concatenate([stream.keys for stream in streams])
    return ImageStream(np.fromiter(pairs, object), keys, size, read_pair)


def _convert_to_stream(images: ImageBatch) -> ImageStream:
    if isinstance(images, ImageStream):
        return images
    keys = np.array([hashing.hash_to_uint64(image.tobytes()) for image in images], np.uint64)
    size = images.shape[1], images.shape[2]
    return ImageStream(
        np.arange(len(images)), keys, size, lambda row, size: resize_image(images[row], size)
    )


def mirror_images(images: ImageBatch) -> ImageBatch:
    """Flip `images` horizontally. A stream is flipped lazily."""
    if not isinstance(images, ImageStream):
        return images[:, :, ::-1]

    def read_mirrored(item: Any, size: tuple[int, int]) -> DecodedImage | UnreadableImage:
        image = images.read(item, size)
        return image if isinstance(image, UnreadableImage) else image[:, ::-1]

    return ImageStream(images.items, images.keys, images.size, read_mirrored)

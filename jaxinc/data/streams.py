"""`ImageStream`: images that are decoded on demand, and the loaders that prefetch them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, Shaped, UInt8, UInt64

from jaxinc.data.images.decoding import DecodedImage
from jaxinc.data.images.reader import UnreadableImage
from jaxinc.utils import progress
from jaxinc.utils.errors import InputError
from jaxinc.utils.parallel import map_in_threads
from jaxinc.utils.types import RowSelection, Tree

_MAX_SAMPLE_COUNT = 8


@dataclasses.dataclass(frozen=True, eq=False)
class ImageStream:
    """A lazy array of images. Indexing it decodes nothing, and `np.asarray` decodes every image.

    Attributes:
        items: One argument of `read` per image, such as a path.
        keys: One hash per image that is available without decoding it, and defines its order.
        size: The height and width of the decoded images.
        read: Maps an item and a size to the image, or to an `UnreadableImage` on failure.
        pixel_hashes: The `hash_pixels` of each image, if they have been computed.
    """

    items: Shaped[np.ndarray, " images"]
    keys: UInt64[np.ndarray, " images"]
    size: tuple[int, int]
    read: Callable[[Any, tuple[int, int]], DecodedImage | UnreadableImage]
    pixel_hashes: Shaped[np.ndarray, " images"] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the decoded array: (images, height, width, 3)."""
        return (len(self), *self.size, 3)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: RowSelection) -> "ImageStream":
        if not isinstance(rows, slice) and np.ndim(rows) != 1:
            raise InputError(
                f"An ImageStream's index must be a slice or a list of rows; got {rows!r:.80}. "
                "For a single image, pass [row]."
            )
        pixel_hashes = None if self.pixel_hashes is None else self.pixel_hashes[rows]
        return ImageStream(self.items[rows], self.keys[rows], self.size, self.read, pixel_hashes)

    def __array__(
        self, dtype: Any = None, copy: bool | None = None
    ) -> UInt8[np.ndarray, "images height width 3"]:
        images = np.empty(self.shape, dtype or np.uint8)
        for row, item in enumerate(self.items):
            images[row] = self.load_item(item)
        return images

    def load_item(self, item: Any) -> DecodedImage:
        """Decode an element of `items`, and raise `InputError` if it is unreadable."""
        image = self.read(item, self.size)
        if isinstance(image, UnreadableImage):
            raise InputError(f"Cannot read {image}. Replace or remove it.")
        return image


def load_batches(examples: Tree, batches: Sequence[Int[np.ndarray, " batch"]]) -> Iterator[Tree]:
    """Yield the rows of `examples` that each batch selects.

    Args:
        examples: A tree of arrays and streams. Streams are decoded ahead of use, in threads. If
            every leaf is a device array, the rows are gathered on the device.
        batches: The row indices of each batch.
    """
    leaves = jax.tree.leaves(examples)
    if all(isinstance(leaf, jax.Array) for leaf in leaves):
        return (_gather_on_device(examples, rows) for rows in batches)

    def gather_on_host(rows: Int[np.ndarray, " batch"]) -> Tree:
        return jax.tree.map(lambda leaf: np.asarray(leaf[rows]), examples)

    has_stream = any(isinstance(leaf, ImageStream) for leaf in leaves)
    return map_in_threads(gather_on_host, batches) if has_stream else map(gather_on_host, batches)


@jax.jit
def _gather_on_device(examples: Tree, rows: Int[np.ndarray, " batch"]) -> Tree:
    return jax.tree.map(lambda leaf: leaf[rows], examples)


def load_images(
    images: ImageStream | UInt8[np.ndarray, "images height width 3"],
) -> UInt8[np.ndarray, "images height width 3"]:
    """Decode a stream in threads, with a progress bar. An array is returned unchanged."""
    if not isinstance(images, ImageStream):
        return images
    array = np.empty(images.shape, np.uint8)
    decoded = map_in_threads(images.load_item, images.items.tolist())
    with_progress = progress.create_progress_bar("reading", len(images), "image", decoded)
    for row, image in enumerate(with_progress):
        array[row] = image
    return array


def replace_streams_with_samples(examples: Tree) -> Tree:
    """Make `examples` cheap to hash: replace each stream with its keys and a few decoded images."""

    def replace_stream(leaf: Any) -> Any:
        if not isinstance(leaf, ImageStream):
            return leaf
        return leaf.keys, np.asarray(leaf[:: len(leaf) // _MAX_SAMPLE_COUNT + 1])

    return jax.tree.map(replace_stream, examples)

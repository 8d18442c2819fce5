"""Decoding an image and resizing it to a model's input shape."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxinc.data.images.bit_depth import require_bit_depth
from jaxinc.data.images.decoding import DecodedImage, DecodeOptions, decode_image
from jaxinc.data.images.formats import DECODE_ERRORS, describe_error

# A large JPEG is decoded at a reduced scale, but at least this many times the output size.
_DRAFT_MARGIN = 1.5
_MAX_LISTED_ERRORS = 50


class UnreadableImage(NamedTuple):
    """The result of reading an image that cannot be decoded.

    Attributes:
        path: The file or record, or None for an image in memory.
        reason: The cause and the fix, as a clause that follows the path.
    """

    path: str | None
    reason: str

    def __str__(self) -> str:
        return f"{self.path or 'an image in memory'}: {self.reason}"


@dataclasses.dataclass(frozen=True)
class ImageReader:
    """Decodes images and resizes them without cropping. Exported models resize identically.

    Attributes:
        shape: The output's height and width.
        uses_lanczos: Whether to upscale with a Lanczos filter. Downscaling is always bilinear.
        bit_depth: The number of significant bits in 16-bit images that declare no depth.

    Example:
        >>> ImageReader((8, 8)).read(np.zeros((20, 30), np.uint8)).shape
        (8, 8, 3)
    """

    shape: tuple[int, int]
    uses_lanczos: bool = False
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        require_bit_depth(self.bit_depth)

    def read(self, source: Any) -> DecodedImage | UnreadableImage:
        """Decode a path, a record, a PIL image or an array, and resize it to `shape`."""
        pixels = self.decode(source)
        return pixels if isinstance(pixels, UnreadableImage) else self.resize(pixels)

    def decode(self, source: Any) -> DecodedImage | UnreadableImage:
        """Decode `source` without resizing it. A decoding error is returned, not raised."""
        try:
            return decode_image(source, self.get_options(source))
        except DECODE_ERRORS as error:
            is_in_memory = isinstance(source, Image.Image | np.ndarray)
            path = os.fspath(source) if isinstance(source, os.PathLike) else source
            return UnreadableImage(None if is_in_memory else str(path), describe_error(error))

    def get_options(self, source: Any) -> DecodeOptions:
        """Return the decoder options for `source`. The legacy readers override this."""
        return DecodeOptions(round(_DRAFT_MARGIN * max(self.shape)), self.bit_depth)

    def resize(self, pixels: DecodedImage) -> DecodedImage:
        """Downscale each axis that is longer than in `shape`, then upscale each that is shorter."""
        downscaled = resize_image(pixels, tuple(map(min, pixels.shape, self.shape)))
        resampling = Image.Resampling.LANCZOS if self.uses_lanczos else Image.Resampling.BILINEAR
        return resize_image(downscaled, self.shape, resampling)


def resize_image(
    image: UInt8[np.ndarray, "height width 3"],
    size: tuple[int, ...],
    resampling: Image.Resampling = Image.Resampling.BILINEAR,
) -> UInt8[np.ndarray, "new_height new_width 3"]:
    """Resize `image` to `size`, which is (height, width). An image of that size is not copied."""
    if image.shape[:2] == size:
        return image
    return np.asarray(Image.fromarray(image).resize((size[1], size[0]), resampling))


def format_unreadable(unreadable: Sequence[UnreadableImage]) -> str:
    """Return an indented line for each of the first images, and the count of the remainder."""
    lines = list(map(str, unreadable[:_MAX_LISTED_ERRORS]))
    if omitted_count := len(unreadable) - len(lines):
        lines.append(f"and {omitted_count:,} more")
    return "".join(f"\n  {line}" for line in lines)

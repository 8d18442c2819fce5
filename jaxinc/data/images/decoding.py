"""The image decoder: converts a file, a PIL image or an array to 8-bit sRGB pixels."""

import contextlib
import functools
import io
import itertools
import os
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image, ImageCms

from jaxinc.data.images import formats
from jaxinc.data.images.bit_depth import convert_image_to_8_bit, convert_samples_to_8_bit

type DecodedImage = UInt8[np.ndarray, "height width 3"]

_RAW_FILE_REASON = "it is a camera raw file; export a JPEG of the same name, and pass its directory"
_EXIF_ORIENTATION, _TIFF_DNG_VERSION = 0x0112, 50706
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Variants of the sRGB profile differ by rounding, by at most this many 8-bit levels.
_SRGB_TOLERANCE = 2


class DecodeOptions(NamedTuple):
    """The parameters of `decode_image`.

    Attributes:
        min_side: If set, a large image may be decoded at a reduced scale, with both sides at
            least this long.
        bit_depth: The number of significant bits in 16-bit images that declare no depth.
        profile_modes: The Pillow modes that are converted to sRGB by their ICC profile.
        accepts_raw: Whether to decode a camera raw file's first TIFF directory, which is usually
            a thumbnail.
    """

    min_side: int | None = None
    bit_depth: int | None = None
    profile_modes: tuple[str, ...] = ("RGB", "L", "CMYK")
    accepts_raw: bool = False


def decode_image(source: Any, options: DecodeOptions) -> DecodedImage:
    """Decode an image to sRGB, apply its EXIF orientation, and composite it onto white.

    Args:
        source: A path, a record with `open_content()`, a PIL image or an array.
        options: The decoder's parameters.

    Raises:
        Exception: Of any type, if `source` cannot be decoded. `formats.describe_error` converts
            it to a message.
    """
    if isinstance(source, np.ndarray):
        source = Image.fromarray(_convert_to_uint8(source, options.bit_depth))
    is_raw = isinstance(source, str | os.PathLike) and formats.has_raw_suffix(source)
    if is_raw and not options.accepts_raw:
        raise ValueError(_RAW_FILE_REASON)
    with formats.open_source(source) as (original, stream):
        if _TIFF_DNG_VERSION in getattr(original, "tag_v2", {}) and not options.accepts_raw:
            raise ValueError(_RAW_FILE_REASON)
        if stream and options.min_side and original.format in formats.JPEG_FORMATS:
            original.draft(None, (options.min_side, options.min_side))
        image = convert_image_to_8_bit(original, stream, options.bit_depth)
        original.load()
        # `ImageOps.exif_transpose` serializes all tags again, and fails on any malformed tag.
        with contextlib.suppress(Exception):  # No orientation, or tags that cannot be parsed.
            image = image.transpose(
                _TRANSPOSE_BY_ORIENTATION[original.getexif()[_EXIF_ORIENTATION]]
            )
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    return np.asarray(_convert_to_srgb(image, original.info.get("icc_profile"), options))


def _convert_to_srgb(image: Image.Image, profile: Any, options: DecodeOptions) -> Image.Image:
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    has_profile = isinstance(profile, bytes) and mode in options.profile_modes
    if not (transform := has_profile and _build_transform(profile, mode)):
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image.convert(mode)
    if options.min_side and mode != "CMYK":  # Downscale first: the transform is slow.
        image = image.reduce(max(min(image.size) // options.min_side, 1))
    return transform.apply(image)


@functools.lru_cache(maxsize=32)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Build the transform to sRGB, or return None if `profile` is sRGB or invalid for `mode`."""
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    grid = np.array([list(itertools.product(range(0, 256, 17), repeat=3))], np.uint8)
    test_image = Image.fromarray(grid).convert(mode)
    error = np.abs(
        np.asarray(transform.apply(test_image), int) - np.asarray(test_image.convert("RGB"))
    )
    return transform if error.max() > _SRGB_TOLERANCE else None


def _convert_to_uint8(
    image: Shaped[np.ndarray, "height width *channels"], bit_depth: int | None
) -> UInt8[np.ndarray, "height width *output_channels"]:
    if image.dtype.kind in "fb":
        image = np.rint(image.astype(np.float32) * 255)
    elif image.dtype.kind == "u" and image.itemsize == 2:
        image = convert_samples_to_8_bit(image, bit_depth)
    return (image[..., 0] if image.shape[2:] == (1,) else image).astype(np.uint8, copy=False)

"""Reducing 16-bit samples to 8 bits, when only the low 8 to 15 bits may be in use."""

import re
import struct
import sys
from typing import Any, BinaryIO

import numpy as np
from jaxtyping import UInt8, UInt16
from PIL import Image

from jaxinc.data.images.formats import open_image
from jaxinc.utils.errors import InputError

# If all samples fit in this many bits, the image is either dark or has a lower bit depth.
_MAX_AMBIGUOUS_BITS = 12
_TIFF_BITS_PER_SAMPLE, _TIFF_PHOTOMETRIC, _TIFF_MAX_SAMPLE_VALUE = 258, 262, 281
_PNG_SIGNATURE_BYTES = 8
# Pillow decodes these raw modes to each sample's high byte. The last letter is the byte order.
_COLOR_RAW_MODE = re.compile(r"(\w+;16)([BLN])")
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def require_bit_depth(bit_depth: int | None) -> None:
    """Raise `InputError` unless `bit_depth` is None or an integer from 8 to 16."""
    if bit_depth not in (None, *range(8, 17)):
        raise InputError(f"bit_depth must be an integer from 8 to 16; got {bit_depth!r}.")


def is_16_bit(image: Image.Image) -> bool:
    """Return whether `image` is 16-bit grayscale, or 16-bit color that is not decoded yet."""
    return _is_16_bit_gray(image) or _get_color_raw_mode(image) is not None


def convert_samples_to_8_bit(
    samples: UInt16[np.ndarray, "*shape"], bit_depth: int | None
) -> UInt8[np.ndarray, "*shape"]:
    """Return the 8 most significant of the low `bit_depth` bits of each sample.

    Args:
        samples: Unsigned 16-bit values.
        bit_depth: The number of significant bits, or None if the values must imply 16.

    Raises:
        ValueError: If `bit_depth` is None and the depth is ambiguous, or a sample exceeds it.

    Example:
        >>> convert_samples_to_8_bit(np.array([0, 2048, 4095], np.uint16), 12).tolist()
        [0, 128, 255]
    """
    maximum = int(samples.max())
    if bit_depth is None and maximum < 2**_MAX_AMBIGUOUS_BITS and not _is_scaled_8_bit(samples):
        raise ValueError(
            f"its 16-bit samples reach only {maximum}, so its bit depth is ambiguous; pass the "
            "source's depth as bit_depth (--bit_depth), such as 12, or 16 if the image is dark"
        )
    if bit_depth and maximum >= 2**bit_depth:
        raise ValueError(
            f"its samples reach {maximum}, which exceeds a bit depth of {bit_depth}; pass its "
            "actual depth as bit_depth (--bit_depth)"
        )
    return (samples >> ((bit_depth or 16) - 8)).astype(np.uint8)


def convert_image_to_8_bit(
    image: Image.Image, stream: BinaryIO | None, bit_depth: int | None
) -> Image.Image:
    """Convert a 16-bit image to 8 bits. Other images are returned unchanged.

    Args:
        image: An image from `formats.open_source`.
        stream: Its encoded bytes, if available, for the header and the low bytes of color samples.
        bit_depth: As for `convert_samples_to_8_bit`. Unless it is 16, a depth in the header
            overrides it.

    Raises:
        ValueError: As for `convert_samples_to_8_bit`.
    """
    if _is_16_bit_gray(image):
        samples = np.asarray(image)
        if bit_depth != 16:
            bit_depth = _get_declared_depth(image, stream, samples) or bit_depth
        gray = convert_samples_to_8_bit(samples, bit_depth)
        # Pillow applies neither a TIFF's WhiteIsZero nor a PNG's transparent value to 16 bits.
        gray = ~gray if getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == 0 else gray
        gray[samples == image.info.get("transparency", -1)] = 255
        return Image.fromarray(gray)
    if stream is None or bit_depth == 16 or (raw_mode := _get_color_raw_mode(image)) is None:
        return image

    samples = np.asarray(image).astype(np.uint16) << 8
    color_channel_count = 3 if image.mode == "RGBA" else samples.shape[-1]
    if samples[..., :color_channel_count].max() >= 2**15 and bit_depth is None:
        return image
    if image.format == "PPM":
        samples = _decode_with_raw_mode(stream, raw_mode).astype(np.uint16) << 8
    samples |= _decode_low_bytes(stream, raw_mode)
    colors, alpha = np.split(samples, [color_channel_count], axis=-1)
    bit_depth = _get_declared_depth(image, stream, colors) or bit_depth
    channels = [convert_samples_to_8_bit(colors, bit_depth)]
    if alpha.size:  # Writers scale alpha either as the colors, or to the full range.
        alpha_depth = bit_depth if bit_depth and alpha.max() < 2**bit_depth else 16
        channels.append(convert_samples_to_8_bit(alpha, alpha_depth))
    return Image.frombytes(image.mode, image.size, np.concatenate(channels, axis=-1).tobytes())


def _is_16_bit_gray(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")


def _is_scaled_8_bit(samples: UInt16[np.ndarray, "*shape"]) -> bool:
    """Return whether `samples` are 8-bit values times 257 or 256, as image editors write them."""
    return not (samples % 257).any() or not (samples % 256).any()


def _get_color_raw_mode(image: Any) -> str | None:
    """Return the raw mode of a 16-bit color image that is not decoded yet, and None otherwise."""
    if image.mode not in ("RGB", "RGBA", "CMYK") or not getattr(image, "tile", None):
        return None
    tile = image.tile[0]
    if (tile.codec_name, tile.args) == ("ppm", ("RGB", 2**16 - 1)):
        return "RGB;16B"
    raw_mode = tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args
    return raw_mode if _COLOR_RAW_MODE.fullmatch(str(raw_mode)) else None


def _decode_low_bytes(
    stream: BinaryIO, raw_mode: str
) -> UInt8[np.ndarray, "height width channels"]:
    if raw_mode == "LA;16B":  # It has no little-endian counterpart, but has 4 bytes per pixel.
        return _decode_with_raw_mode(stream, "RGBA")[..., [1, 1, 1, 3]]
    return _decode_with_raw_mode(stream, raw_mode[:-1] + _OPPOSITE_BYTE_ORDER[raw_mode[-1]])


def _decode_with_raw_mode(
    stream: BinaryIO, raw_mode: str
) -> UInt8[np.ndarray, "height width channels"]:
    image: Any = open_image(stream)
    image.tile = [
        tile._replace(codec_name="raw", args=raw_mode)
        if tile.codec_name == "ppm"
        else tile._replace(
            args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode
        )
        for tile in image.tile
    ]
    return np.asarray(image)


def _get_declared_depth(
    image: Image.Image, stream: BinaryIO | None, samples: UInt16[np.ndarray, "*shape"]
) -> int | None:
    """Return the number of significant low bits in `samples`, if the file's header implies it."""
    if image.format == "TIFF":
        tags: Any = getattr(image, "tag_v2", {})
        if (stored_bits := int(np.max(tags.get(_TIFF_BITS_PER_SAMPLE, 16)))) < 16:
            return stored_bits
        # Some writers store the image's actual maximum in this tag, which implies no depth.
        maximum = int(np.max(tags.get(_TIFF_MAX_SAMPLE_VALUE, 0)))
        depths = (
            depth for depth in range(8, 16) if maximum == 2**depth - 1 and samples.max() <= maximum
        )
        return next(depths, None)
    if stream and image.format == "PNG" and (bits := _read_png_significant_bits(stream)):
        # The standard scales such samples to 16 bits, but some writers store them unscaled.
        is_scaled = samples.max() >= 2**bits or (samples % 2 ** (16 - bits)).max() <= 1
        return 16 if is_scaled else bits
    if stream and image.format == "PPM":
        # If maxval is below 65535, Pillow uses a separate decoder that scales samples to 16 bits.
        tile = open_image(stream).tile[0]  # type: ignore[attr-defined]
        return 16 if isinstance(tile.args, tuple) and tile.args[-1] < 2**16 - 1 else None
    return None


def _read_png_significant_bits(stream: BinaryIO) -> int | None:
    """Return the first channel's depth in the sBIT chunk, which Pillow skips, if it is 8 to 15."""
    stream.seek(_PNG_SIGNATURE_BYTES)
    while True:
        length, chunk_type = struct.unpack(">I4s", stream.read(8))
        if chunk_type == b"IDAT":
            return None
        if chunk_type == b"sBIT":
            return bits if 8 <= (bits := stream.read(1)[0]) < 16 else None
        stream.seek(length + 4, 1)  # The chunk's data and its CRC.

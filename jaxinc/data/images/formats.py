"""Opening image files, restricted to the supported formats and the size limit."""

import contextlib
import io
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pillow_heif
from PIL import Image, PngImagePlugin, UnidentifiedImageError

# An allowlist of Pillow's format names, because its EPS decoder executes the file in Ghostscript.
FORMATS = (
    *("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "PSD"),
    *("ICO", "ICNS", "PCX", "DDS", "QOI", "SGI", "TGA"),
)
# MPO is a JPEG with additional frames, which phone cameras write.
JPEG_FORMATS = ("JPEG", "MPO")
# Decoding these formats requires the encoded bytes, for a reduced scale or for the bit depth.
_REOPENED_FORMATS = (*JPEG_FORMATS, "PNG", "TIFF", "PPM")
RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"),
    *(".k25", ".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".ori", ".pef", ".raf"),
    *(".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
MAX_PIXELS = 250_000_000
TOO_LARGE_REASON = f"it has more than {MAX_PIXELS // 10**6} million pixels; downscale it"
# Decoders raise exceptions of every type for a corrupt file.
DECODE_ERRORS = Exception

pillow_heif.register_heif_opener()
# Pillow has only process-wide limits. Its defaults reject 200-megapixel images, and XMP over 1 MB.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)

# A caller may pass one PIL image twice, or several that share a file object.
_PIL_IMAGE_LOCK = threading.Lock()


def open_stream(source: Any) -> BinaryIO:
    """Open a path, or a record whose `open_content()` returns a binary file object."""
    if hasattr(source, "open_content"):
        return source.open_content()
    # Unlike the `Path` methods, these never raise.
    if os.path.exists(source) and not os.path.isfile(source):  # noqa: PTH110, PTH113
        raise ValueError("it contains no image")
    return Path(source).open("rb")


def open_image(stream: BinaryIO) -> Image.Image:
    """Parse and validate the header in `stream`. The pixels are decoded on first use."""
    image = Image.open(stream, formats=FORMATS)
    _validate_pixel_count(image)
    return image


@contextlib.contextmanager
def open_source(source: Any) -> Iterator[tuple[Image.Image, BinaryIO | None]]:
    """Open a path, a record or a PIL image, and yield the image and its encoded bytes, if any.

    A PIL image that is unchanged since `Image.open` is read from its file, as a path would be.
    """
    if not isinstance(source, Image.Image):
        with open_stream(source) as stream:
            yield open_image(stream), stream
        return
    _validate_pixel_count(source)
    if source.format not in (None, *FORMATS, *JPEG_FORMATS) and getattr(source, "tile", None):
        raise UnidentifiedImageError
    with _PIL_IMAGE_LOCK:
        if (content := _read_unloaded_file(source)) is None:
            source.load()
    if content := content or _read_unchanged_file(source):
        yield open_image(stream := io.BytesIO(content)), stream
    else:
        yield source, None


def is_image(file: Path) -> bool:
    """Return whether `file` has the signature of a supported format. It may still be corrupt."""
    try:
        Image.open(file, formats=FORMATS).close()
    except DECODE_ERRORS as error:
        return not isinstance(error, UnidentifiedImageError)
    return True


def has_raw_suffix(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` has the suffix of a camera raw format."""
    return os.fspath(path).lower().endswith(RAW_SUFFIXES)


def describe_error(error: Exception) -> str:
    """Return the `UnreadableImage.reason` for an exception that decoding raised."""
    if isinstance(error, Image.DecompressionBombError):
        return TOO_LARGE_REASON
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image in a supported format"
    if isinstance(error, MemoryError):
        return "there is not enough memory to decode it; free memory, or downscale it"
    message = getattr(error, "strerror", None) or " ".join(str(error).split())
    return message or "it is closed or corrupt"


def _validate_pixel_count(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(TOO_LARGE_REASON)
    if not image.width * image.height:
        raise ValueError("it has no pixels")


def _read_unloaded_file(image: Any) -> bytes | None:
    """Return the encoded bytes of an undecoded image, if it is at its first frame and full size."""
    is_unloaded = getattr(image, "tile", None) and image.fp and not image.decoderconfig
    if not is_unloaded or image.format not in _REOPENED_FORMATS or image.tell():
        return None
    position = image.fp.tell()
    image.fp.seek(0)
    content = image.fp.read()
    image.fp.seek(position)
    return content


def _read_unchanged_file(image: Any) -> bytes | None:
    """Return the encoded bytes of a decoded JPEG or 16-bit image, if its pixels still match."""
    if image.format in _REOPENED_FORMATS and getattr(image, "filename", None):
        with contextlib.suppress(DECODE_ERRORS), open_stream(image.filename) as stream:
            original: Any = open_image(stream)
            is_16_bit = re.search(r";1[26]|65535", str(original.tile[0].args))
            if (is_16_bit or image.format in JPEG_FORMATS) and (
                original.tobytes() == image.tobytes() and original.size == image.size
            ):
                stream.seek(0)
                return stream.read()
    return None

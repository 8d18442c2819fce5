"""JPEG thumbnails of misclassified images, for the evaluation report."""

import io

from PIL import Image

from jaxinc.data.images.reader import ImageReader, UnreadableImage
from jaxinc.data.images.sources import ImageSource

_THUMBNAIL_SHAPE = 192, 192
_JPEG_QUALITY = 85


def create_thumbnail(source: ImageSource, bit_depth: int | None) -> bytes | None:
    """Return the image as a small JPEG, or None if it is unreadable.

    Like the model's input, it is resized to a square without cropping. Only the pixels are copied,
    so a report contains no EXIF data, such as a GPS position.
    """
    pixels = ImageReader(_THUMBNAIL_SHAPE, bit_depth=bit_depth).read(source)
    if isinstance(pixels, UnreadableImage):
        return None
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue()

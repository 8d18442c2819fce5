"""Image readers that reproduce the pixels of storage formats 1 to 3.

A stored run resumes only on identical pixels, and a stored model identifies images by pixel hash.
"""

from typing import Any

import numpy as np
from PIL import Image

from jaxinc.data.images.decoding import DecodedImage, DecodeOptions
from jaxinc.data.images.reader import ImageReader, resize_image

_LEGACY_OPTIONS = DecodeOptions(bit_depth=16, profile_modes=(), accepts_raw=True)


class LegacyRunReader(ImageReader):
    """The reader for stored runs: full-size decoding, no ICC profiles, and bilinear resizing."""

    def get_options(self, source: Any) -> DecodeOptions:
        return _LEGACY_OPTIONS

    def resize(self, pixels: DecodedImage) -> DecodedImage:
        return resize_image(pixels, self.shape)


class LegacyModelReader(ImageReader):
    """The reader for stored models: only CMYK profiles, and a reduced scale only for files."""

    def get_options(self, source: Any) -> DecodeOptions:
        is_in_memory = isinstance(source, Image.Image | np.ndarray)
        min_side = None if is_in_memory else super().get_options(source).min_side
        return _LEGACY_OPTIONS._replace(min_side=min_side, profile_modes=("CMYK",))

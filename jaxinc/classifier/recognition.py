"""Decoding images for a model, and recognizing by hash the images that it has learned."""

import collections
import contextlib
import dataclasses
import functools

import numpy as np

from jaxinc.core.method import Method, get_input_spec
from jaxinc.core.state import State
from jaxinc.data.images import formats, hashes, sources
from jaxinc.data.images.bit_depth import is_16_bit
from jaxinc.data.images.decoding import DecodedImage
from jaxinc.data.images.legacy import LegacyModelReader
from jaxinc.data.images.reader import ImageReader, UnreadableImage
from jaxinc.data.images.sources import ImageSource
from jaxinc.utils import hashing

_LEGACY_DEPTH_CONFLICT_REASON = (
    "an older version learned it as 16 bits; pass --bit_depth=16, or forget the classes of such "
    "files and learn them again"
)
_LEGACY_DEPTH_UNKNOWN_REASON = (
    "it declares fewer than 16 bits, but this model was stored by a version that read such files "
    "as 16 bits; pass --bit_depth=16 if the model learned such files, or else the file's bit depth"
)


class ModelImageReader:
    """Decodes images to a model's input shape, and looks them up in its image index.

    Args:
        method: The model's method.
        state: The model's state.
        bit_depth: Overrides `state.bit_depth`.

    Attributes:
        shape: The height and width of the decoded images.
        may_rescale_legacy_images: Whether `bit_depth` could change the pixels of an image that was
            learned in format 3, so that a matching file hash does not prove matching pixels.
    """

    def __init__(self, method: Method, state: State, bit_depth: int | None = None) -> None:
        bit_depth = state.bit_depth if bit_depth is None else bit_depth
        spec, entries = get_input_spec(method, state), state.image_index.values()
        self._reader = ImageReader(spec.shape, spec.uses_lanczos, bit_depth)
        self._image_index = state.image_index
        self._has_legacy_images = any(entry.legacy for entry in entries)
        self.shape = spec.shape
        self.may_rescale_legacy_images = self._has_legacy_images and bit_depth not in (None, 16)
        hashed_shapes = {entry.image_shape for entry in entries if entry.hashes}
        self._other_shapes = [shape for shape in hashed_shapes - {self.shape} if shape]

    def read(self, source: ImageSource) -> DecodedImage | UnreadableImage:
        """Decode an image. An image that was learned in format 3 gets that version's pixels."""
        if not self._has_legacy_images or not _may_decode_differently(source):
            return self._reader.read(source)
        path = sources.get_source_path(source)
        legacy_pixels = LegacyModelReader(self.shape, self._reader.uses_lanczos).read(source)
        # Distinct 16-bit files with samples up to 255 all decoded to black, so black pixels
        # identify an image only together with its file hash.
        if (
            not isinstance(legacy_pixels, UnreadableImage)
            and self._find_classes_by_hash(hashes.hash_pixels(legacy_pixels))
            and (legacy_pixels.any() or self.find_classes_by_file(hash_source_file(source)))
        ):
            if self.may_rescale_legacy_images and self._is_rescaled(source):
                return UnreadableImage(path, _LEGACY_DEPTH_CONFLICT_REASON)
            return legacy_pixels
        if self._reader.bit_depth is None and self._is_rescaled(source):
            return UnreadableImage(path, _LEGACY_DEPTH_UNKNOWN_REASON)
        return self._reader.read(source)

    def find_classes_by_file(self, file_hash: str) -> list[str]:
        """Return the classes that learned the file whose `hash_source_file` is `file_hash`."""
        return self._find_classes_by_hash(file_hash)

    def find_classes_by_pixels(self, source: ImageSource, pixel_hash: str) -> list[str]:
        """Return the classes that learned this image, at any shape.

        Args:
            source: The image, which is decoded again for classes learned at another shape.
            pixel_hash: The `hash_pixels` of `self.read(source)`.
        """
        readers = (dataclasses.replace(self._reader, shape=shape) for shape in self._other_shapes)
        decoded = (reader.read(source) for reader in readers)
        other_hashes = (hashes.hash_pixels(x) for x in decoded if isinstance(x, np.ndarray))
        return [
            name
            for digest in (pixel_hash, *other_hashes)
            for name in self._find_classes_by_hash(digest)
        ]

    def _is_rescaled(self, source: ImageSource) -> bool:
        """Return whether the image has 16-bit samples, and is read with a lower bit depth."""
        with contextlib.suppress(formats.DECODE_ERRORS):
            if not isinstance(source, np.ndarray):
                with formats.open_source(source) as (image, _):
                    if not is_16_bit(image):
                        return False
            readers = self._reader, dataclasses.replace(self._reader, bit_depth=16)
            scaled, unscaled = (reader.read(source) for reader in readers)
            if isinstance(scaled, np.ndarray) and isinstance(unscaled, np.ndarray):
                return not np.array_equal(scaled, unscaled)
        return False

    def _find_classes_by_hash(self, digest: str) -> list[str]:
        return self._classes_by_hash.get(digest, [])

    @functools.cached_property
    def _classes_by_hash(self) -> dict[str, list[str]]:
        classes_by_hash = collections.defaultdict(list)
        for name, entry in self._image_index.items():
            for digest in set().union(*entry.list_fingerprints()):
                classes_by_hash[digest].append(name)
        return classes_by_hash


def hash_source_file(source: ImageSource) -> str:
    """Return the truncated hash of an image's file, or "" if it has no readable file.

    `ModelImageReader.read` reports why a file is unreadable.
    """
    try:
        return hashes.truncate_hash(hashing.hash_file(source)) if sources.is_file(source) else ""
    except OSError:
        return ""


def _may_decode_differently(source: ImageSource) -> bool:
    """Return False if the header shows that `LegacyModelReader` gives the current pixels."""
    if isinstance(source, np.ndarray):
        return source.dtype.kind == "u" and source.itemsize == 2
    if isinstance(source, str):
        with contextlib.suppress(formats.DECODE_ERRORS), formats.open_source(source) as opened:
            image, _ = opened
            return image.format == "TIFF" or "icc_profile" in image.info or is_16_bit(image)
    return True

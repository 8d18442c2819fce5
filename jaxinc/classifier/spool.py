"""Temporary disk storage for the decoded images of one `learn` call."""

import contextlib
import tempfile
import threading
from typing import IO

import numpy as np

from jaxinc.data.images.decoding import DecodedImage
from jaxinc.data.streams import ImageStream
from jaxinc.utils.errors import InputError


class ImageSpool:
    """Stores resized images in a file, so that each is decoded once and memory use is bounded.

    Args:
        file: An empty `tempfile.TemporaryFile`. It has no name, so a crash leaves no image on disk.
        shape: The height and width of every image.
    """

    def __init__(self, file: IO[bytes], shape: tuple[int, int]) -> None:
        self._file, self._shape, self._lock = file, shape, threading.Lock()
        self._pixel_hashes: list[str] = []

    def append(self, pixels: DecodedImage, pixel_hash: str) -> None:
        """Write an image, and record its `hash_pixels`.

        Raises:
            InputError: If the write fails, as on a full disk.
        """
        try:
            self._file.write(pixels.tobytes())
            self._file.flush()
        except OSError as error:
            with contextlib.suppress(OSError):  # Closing flushes again, and raises the same error.
                self._file.close()
            raise InputError(
                f"Cannot write the resized images to {tempfile.gettempdir()} ({error.strerror}). "
                "Free some space there, or set TMPDIR."
            ) from None
        self._pixel_hashes.append(pixel_hash)

    def create_stream(self) -> ImageStream:
        """Return the images in the order of `append`. The stream is valid until the file closes."""
        keys = np.array([int(digest, 16) for digest in self._pixel_hashes], np.uint64)
        pixel_hashes = np.array(self._pixel_hashes)
        return ImageStream(np.arange(len(keys)), keys, self._shape, self._read_image, pixel_hashes)

    def _read_image(self, index: int, shape: tuple[int, int]) -> DecodedImage:
        pixels = np.empty((*shape, 3), np.uint8)
        with self._lock:
            self._file.seek(int(index) * pixels.nbytes)
            self._file.readinto(pixels.data)  # type: ignore[attr-defined]
        return pixels

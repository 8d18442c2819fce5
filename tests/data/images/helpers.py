"""The reference image and the reader that the decoding tests share."""

import numpy as np

from jaxinc.data.images.reader import ImageReader, UnreadableImage
from tests.generated_images import generate_image

PIXELS = np.asarray(generate_image(0, size=(32, 32)))
READER = ImageReader((32, 32))


def assert_decodes_to(source, expected, reader=READER):
    pixels = reader.read(source)
    assert not isinstance(pixels, UnreadableImage), pixels
    np.testing.assert_array_equal(pixels, np.broadcast_to(expected, (32, 32, 3)))

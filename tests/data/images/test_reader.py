import numpy as np
import pytest
from PIL import Image

from jaxinc import InputError
from jaxinc.data.images.reader import ImageReader
from tests.data.images.helpers import PIXELS
from tests.generated_images import create_classifier


@pytest.mark.parametrize(
    ("uses_lanczos", "side", "expected_filter"),
    [(False, 64, "BILINEAR"), (True, 64, "LANCZOS"), (True, 16, "BILINEAR")],
)
def test_lanczos_applies_only_to_upscaling(uses_lanczos, side, expected_filter):
    expected = Image.fromarray(PIXELS).resize((side, side), Image.Resampling[expected_filter])
    reader = ImageReader((side, side), uses_lanczos=uses_lanczos)
    np.testing.assert_array_equal(reader.read(PIXELS), expected)


def test_error_lists_a_bounded_number_of_images(tmp_path):
    with pytest.raises(InputError, match="and 950 more") as error:
        create_classifier(tmp_path).learn([f"missing/{index}.jpg" for index in range(1000)], "a")
    assert len(str(error.value).splitlines()) == 52

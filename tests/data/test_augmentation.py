import jax
import numpy as np
import pytest

from jaxinc import InputError
from jaxinc.data.augmentation import Augmentation, Shift, Zoom
from jaxinc.utils.config import dump_config, get_type_adapter

IMAGE = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("augmentation", "expected"),
    [
        (Shift(0.25, 0), {"margin": 0.25, "flip": 0.0, "kind": "shift"}),
        (Zoom(0.5, [1, 2]), {"min_area": 0.5, "ratios": [1.0, 2.0], "flip": 0.5, "kind": "zoom"}),
    ],
)
def test_json_round_trip(augmentation, expected):
    assert list(dump_config(augmentation).items()) == list(expected.items())
    restored = get_type_adapter(Augmentation).validate_python(expected)
    assert (restored, hash(restored)) == (augmentation, hash(augmentation))


@pytest.mark.parametrize(
    ("augmentation_type", "parameter", "value"),
    [
        (Shift, "margin", -0.1),
        (Shift, "flip", 2),
        (Shift, "flip", float("nan")),
        (Zoom, "min_area", 1.5),
        (Zoom, "ratios", (0, 1)),
        (Zoom, "ratios", (1,)),
        (Zoom, "ratios", (1, 2, 3)),
    ],
)
def test_invalid_parameter_error(augmentation_type, parameter, value):
    with pytest.raises(InputError, match=parameter):
        augmentation_type(**{parameter: value})


@pytest.mark.parametrize("augmentation", [Shift(0, 1), Zoom(1, (1, 1), 1)])
def test_full_crop_with_certain_flip_mirrors_image(augmentation):
    np.testing.assert_allclose(augmentation(IMAGE, jax.random.key(0)), IMAGE[:, ::-1], atol=0.01)


def test_shift_samples_every_crop_of_the_padded_image_and_its_mirror():
    image = np.random.default_rng(0).integers(1, 256, (32, 32, 3), np.uint8)
    expected = {
        np.pad(view, [(4, 4), (4, 4), (0, 0)])[top : top + 32, left : left + 32].tobytes()
        for view in (image, image[:, ::-1])
        for top in range(9)
        for left in range(9)
    }
    crops = jax.vmap(Shift(), (None, 0))(image, jax.random.split(jax.random.key(0), 3000))
    assert {crop.tobytes() for crop in np.asarray(crops)} == expected


def test_zoom_crops_stay_inside_image():
    # Row values rise from 100 to 224, so a crop's value range gives its position and height.
    image = np.broadcast_to(100 + 4 * np.arange(32, dtype=np.uint8)[:, None, None], (32, 24, 3))
    crops = jax.jit(jax.vmap(Zoom(), (None, 0)))(image, jax.random.split(jax.random.key(0), 200))
    relative_heights = np.ptp(np.asarray(crops), axis=(1, 2, 3)) / 124
    assert 98 < crops.min() < 101 and 223 < crops.max() < 226
    assert 0.18 < relative_heights.min() < 0.3 and relative_heights.max() > 0.95

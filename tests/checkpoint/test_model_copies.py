"""Copies of a stored model: as a model directory, and as an exported file."""

import numpy as np
import pytest

from jaxinc import CheckpointError, InputError
from tests.generated_images import create_classifier, predict_probabilities, read_directory_contents
from tests.storage.models import IMAGES


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (model := create_classifier(tmp_path_factory.mktemp("model"))).learn(IMAGES)
    return model


def test_copy_is_independent_of_source(model, tmp_path):
    original_contents, copied = read_directory_contents(model.folder), create_classifier(tmp_path)
    assert model.copy(copied.folder) == ()
    np.testing.assert_array_equal(predict_probabilities(copied), predict_probabilities(model))
    assert not copied.learn(IMAGES).added
    copied.forget("a")
    with pytest.raises(CheckpointError, match="already"):
        model.copy(copied.folder)
    with pytest.raises(InputError, match="inside"):
        model.copy(model.folder / "copy")
    assert read_directory_contents(model.folder) == original_contents
    assert list(copied.info().classes) == ["b", "c"]


@pytest.mark.parametrize("name", ["m.onnx", "m.TFLITE", "m.pt", "m.safetensors"])
def test_export_rejects_other_formats(model, tmp_path, name):
    with pytest.raises(InputError, match=r"only the jax\.export format.*m\.jax"):
        model.export(tmp_path / name)
    assert not (tmp_path / name).exists()

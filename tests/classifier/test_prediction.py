import numpy as np
import pytest
from PIL import Image

import jaxinc
from jaxinc.classifier import prediction
from tests.classifier.helpers import CLASS_SEEDS
from tests.generated_images import COLOR_BACKBONE, generate_image, write_classes


def test_predictions_match_functional_api(reference_model, tmp_path):
    method = jaxinc.recipes.frozen("custom", 32)
    files = sorted(write_classes(tmp_path, CLASS_SEEDS).rglob("*.png"))
    task = jaxinc.Task(list(CLASS_SEEDS), jaxinc.read_images(files, 32), np.arange(12) // 4)
    state = jaxinc.learn(method, jaxinc.init(method, backbone=COLOR_BACKBONE), task)
    expected = jaxinc.assess(method, state, task.images).probabilities.max(axis=1)
    arrays = np.stack([np.asarray(Image.open(file)) for file in files])
    for images in (tmp_path, files, map(Image.open, files), arrays):
        rows = reference_model.predict(images)
        assert [row.label for row in rows] == [file.parent.name for file in files]
        np.testing.assert_allclose([row.probability for row in rows], expected, atol=1e-5)


def test_image_of_unlearned_class_is_not_known(reference_model):
    rows = reference_model.predict(generate_image(0, 1), generate_image(50))
    assert [row.known for row in rows] == [True, False]


def test_order_is_preserved_across_batches(reference_model, monkeypatch):
    monkeypatch.setattr(prediction, "_BATCH_SIZE", 2)
    ant, bee, cat = map(generate_image, CLASS_SEEDS.values())
    rows = reference_model.predict(cat, "1.png", "2.png", "3.png", bee, ant, cat)
    assert [row.label for row in rows] == ["cat", None, None, None, "bee", "ant", "cat"]
    assert [row.path for row in rows if row.error] == ["1.png", "2.png", "3.png"]


@pytest.mark.parametrize(("name", "value"), [("top", 0), ("readout", "missing")])
def test_invalid_argument_is_named(reference_model, name, value):
    with pytest.raises(jaxinc.InputError, match=f"{name}.*{value}"):
        reference_model.predict(generate_image(0), **{name: value})

import io

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, recall_score

from jaxinc.classifier.thumbnails import create_thumbnail
from tests.generated_images import generate_image


def test_evaluation_matches_scikit_learn(reference_model):
    class_seeds, labels = [0, 0, 1, 1, 2, 2, 0], ["ant", "ant", "ant", "bee", "cat", "bee", "ant"]
    images = [generate_image(seed, index) for index, seed in enumerate(class_seeds, 3)]
    predicted = [row.label for row in reference_model.predict(images)]
    result = reference_model.evaluate([*images, generate_image(50)], [*labels, "yak"])
    assert result.accuracy == pytest.approx(100 * accuracy_score(labels, predicted))
    recalls = 100 * recall_score(labels, predicted, average=None)
    assert [row.accuracy for row in result.classes.values()] == pytest.approx([*recalls, None])
    assert {(row.truth, row.label) for row in result.mistakes} == {("ant", "bee"), ("bee", "cat")}
    assert result.mistakes[0].probability >= result.mistakes[1].probability
    assert result.classes["yak"].known == 0
    assert "learned from 1 image" in result.warnings[0]


def test_thumbnail_has_the_pixels_but_no_exif(tmp_path):
    (exif := Image.Exif())[0x010F] = "camera maker"
    generate_image(0).save(file := tmp_path / "a.jpg", exif=exif, quality=98)
    thumbnail = Image.open(io.BytesIO(create_thumbnail(str(file), None)))
    assert thumbnail.format == "JPEG" and not thumbnail.getexif()
    expected = np.asarray(generate_image(0, size=thumbnail.size), float)
    assert np.abs(np.asarray(thumbnail) - expected).mean() < 5


def test_unreadable_image_has_no_thumbnail(tmp_path):
    assert create_thumbnail(str(tmp_path / "missing.jpg"), None) is None

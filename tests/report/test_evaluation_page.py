import io
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix

from jaxinc.classifier import evaluation
from jaxinc.utils import text
from jaxinc.utils.errors import InputError
from tests import generated_images
from tests.report.helpers import SPECIAL_NAMES, ParsedPage, list_svg_texts


def test_evaluation_page_shows_mistakes(tmp_path, monkeypatch):
    model, file = generated_images.create_classifier(tmp_path / "model"), tmp_path / "checks.html"
    names = SPECIAL_NAMES[:4]
    model.learn(
        {
            name: [generated_images.generate_image(class_seed, seed) for seed in range(4)]
            for class_seed, name in enumerate(names)
        }
    )
    mislabelled = tmp_path / "<i>.png"
    generated_images.generate_image(3, 9).save(mislabelled)
    images = [
        *(generated_images.generate_image(seed, 8) for seed in (0, 1, 1, 2, 7)),
        mislabelled,
        "missing.png",
    ]
    truths = [names[0], names[1], names[2], names[2], SPECIAL_NAMES[4], names[0], names[0]]
    result = model.evaluate(images, truths, skip_unreadable=True, report=file)

    labels = [row.label for row in model.predict(images[:-1])]
    counts = [
        [result.confusion.get(truth, {}).get(name, 0) for name in SPECIAL_NAMES]
        for truth in SPECIAL_NAMES
    ]
    np.testing.assert_array_equal(
        counts, confusion_matrix(truths[:-1], labels, labels=SPECIAL_NAMES)
    )
    parsed_page = ParsedPage(file)
    assert (
        not parsed_page.tags & {"script", "i"} and "60.0% accuracy on 5 images" in parsed_page.text
    )
    for expected_text in (
        *map(text.escape_unprintable, SPECIAL_NAMES),
        str(mislabelled),
        "missing.png",
        "not learned",
    ):
        assert expected_text in parsed_page.text
    *thumbnails, matrix = parsed_page.images
    assert set(names) <= set(list_svg_texts(matrix)) and len(thumbnails) == 2
    for mistake, thumbnail in zip(result.mistakes, thumbnails, strict=True):
        decoded = Image.open(io.BytesIO(thumbnail))
        original = generated_images.generate_image(
            *((3, 9) if mistake.path else (1, 8)), size=decoded.size
        )
        assert np.abs(np.asarray(decoded, float) - np.asarray(original)).mean() < 5

    monkeypatch.setattr(evaluation, "evaluate", None)  # The path is checked before the evaluation.
    shutil.copy(mislabelled, tmp_path / "image.html")
    for path, message in {
        mislabelled: "ends in .html",
        tmp_path / "image.html": "not from an earlier report",
        tmp_path / "model/checks.html": "outside the model",
    }.items():
        with pytest.raises(InputError, match=message):
            model.evaluate(images, truths, report=path)

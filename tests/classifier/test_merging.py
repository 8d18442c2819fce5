import shutil

import numpy as np
import pytest

import jaxinc
from jaxinc import InputError
from tests.classifier.helpers import CLASS_SEEDS, generate_classes, train_classifier
from tests.generated_images import (
    COLOR_BACKBONE,
    create_classifier,
    predict_probabilities,
    read_directory_contents,
)


@pytest.fixture
def models(tmp_path):
    """Three models that together have all images. The second extends a copy of the first."""
    first = train_classifier(
        tmp_path / "first", generate_classes("cat"), generate_classes("ant", image_seeds=[0, 1])
    )
    second = create_classifier(shutil.copytree(first.folder, tmp_path / "second"))
    second.learn(generate_classes("ant", image_seeds=[2]) | generate_classes("bee"))
    third = train_classifier(tmp_path / "third", generate_classes("ant", image_seeds=[3]))
    return first, second, third


def test_merge_equals_learning_and_counts_copies_once(reference_model, models, tmp_path):
    first, second, third = models
    merged = create_classifier(tmp_path / "merged")
    assert merged.merge(first, second.folder, third, first) == ()
    assert merged.info().classes == dict.fromkeys(CLASS_SEEDS, 4)
    np.testing.assert_allclose(
        predict_probabilities(merged), predict_probabilities(reference_model), atol=2e-3
    )
    assert not merged.learn(generate_classes(*CLASS_SEEDS)).added


def test_partially_overlapping_classes_are_rejected(models):
    first, second, third = models
    first.merge(third)
    contents = read_directory_contents(first.folder)
    with pytest.raises(InputError, match="the same 2 images of 'ant', which a merge would count"):
        first.merge(second)
    assert read_directory_contents(first.folder) == contents


def test_different_methods_are_rejected(model, tmp_path):
    other = train_classifier(tmp_path / "other", generate_classes("bee"), method="simplecil")
    with pytest.raises(InputError, match="methods differ"):
        model.merge(other)


def test_merge_preserves_history_and_counts_common_ancestor_once(reference_model, tmp_path):
    method, state = reference_model.load()
    task = jaxinc.Task(["old"], np.ones((2, 8, 8, 1), np.uint8), [0, 0])
    state = jaxinc.learn(method, jaxinc.forget(method, state, CLASS_SEEDS), task)
    for name in ("ant", "bee"):
        jaxinc.save(tmp_path / name, method, state)
        model = train_classifier(tmp_path / name, generate_classes(name))
    model.merge(tmp_path / "ant")
    assert model.info().classes == {"ant": 4, "bee": 4, "old": 2}
    assert jaxinc.restore(model.folder, 1, backbone=COLOR_BACKBONE)[1].class_names == ("old",)

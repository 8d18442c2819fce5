import shutil

import numpy as np
import pytest
from PIL import PngImagePlugin

import jaxinc
from jaxinc import InputError
from jaxinc.data.images import hashes
from jaxinc.utils import hashing
from tests.classifier.helpers import CLASS_SEEDS, generate_classes, train_classifier
from tests.generated_images import (
    create_classifier,
    generate_image,
    predict_probabilities,
    read_directory_contents,
    write_classes,
)


def test_result_is_independent_of_task_order_and_grouping(reference_model, tmp_path):
    model = train_classifier(
        tmp_path,
        generate_classes("cat", image_seeds=[3]),
        generate_classes("bee"),
        generate_classes("cat", "ant", image_seeds=range(3)),
        generate_classes("ant"),
    )
    assert model.info().classes == dict.fromkeys(CLASS_SEEDS, 4)
    np.testing.assert_allclose(
        predict_probabilities(model), predict_probabilities(reference_model), atol=2e-3
    )
    assert len(list(tmp_path.glob("shared/*"))) == 1


def test_renamed_and_retagged_images_are_not_added_again(tmp_path):
    images = write_classes(tmp_path / "images", CLASS_SEEDS)
    model = train_classifier(images / "model", images)
    contents = read_directory_contents(model.folder)
    (images / "ant/0.png").rename(images / "ant/renamed.png")
    (tags := PngImagePlugin.PngInfo()).add_text("rating", "5")
    generate_image(1, 0).save(images / "bee/0.png", pnginfo=tags)
    result = model.learn(images)
    assert (result.added, result.repeated) == ({}, 12)
    assert read_directory_contents(model.folder) == contents


def test_duplicates_count_once_and_label_conflicts_warn(tmp_path):
    images = write_classes(tmp_path / "images", CLASS_SEEDS)
    model = train_classifier(tmp_path / "model", images)
    write_classes(images, {"bee": 1, "Cat": 2}, [3, 4])
    shutil.copy(images / "bee/4.png", images / "bee/4 copy.png")
    result = model.learn(images, distinct_labels=True)
    assert (result.added, result.new_classes) == ({"Cat": 2, "bee": 1}, ("Cat",))
    assert "'Cat' shares 1 image with 'cat'" in result.warnings[0]


def test_each_new_image_is_hashed_once(tmp_path, monkeypatch):
    images = [np.asarray(generate_image(0, seed, (32, 32))) for seed in range(3)]
    expected_hashes = list(map(hashes.hash_pixels, images))
    hash_leaves, hashed_shapes = hashing.hash_leaves, []

    def record_shapes(named_leaves):
        named_leaves = list(named_leaves)
        hashed_shapes.extend(np.shape(leaf) for _, leaf in named_leaves)
        return hash_leaves(named_leaves)

    monkeypatch.setattr(hashing, "hash_leaves", record_shapes)
    _, state = train_classifier(tmp_path, {"ant": images}).load()
    assert hashed_shapes.count((32, 32, 3)) == len(images)
    assert [f.pixel_hash for f in state.image_index["ant"].list_fingerprints()] == expected_hashes


def test_unreadable_images_fail_before_any_change(tmp_path):
    images = write_classes(tmp_path / "images", CLASS_SEEDS)
    model = create_classifier(tmp_path / "model")
    corrupt_files = [images / f"bee/corrupt{index}.jpg" for index in range(30)]
    for file in corrupt_files:
        file.write_text("not an image")
    with pytest.raises(InputError, match="--skip_unreadable") as error:
        model.learn(images)
    assert all(str(file) in str(error.value) for file in corrupt_files)
    assert not model.folder.exists()
    with pytest.raises(InputError, match="None of the images"):
        model.learn(corrupt_files, "bee", skip_unreadable=True)
    result = model.learn(images, skip_unreadable=True)
    assert (result.added, len(result.skipped)) == (dict.fromkeys(CLASS_SEEDS, 4), 30)


def test_budget_limits_stored_images(tmp_path):
    method = jaxinc.recipes.icarl("brief", recipe=jaxinc.Recipe(1, 8, 0.01), memory=6)
    model = jaxinc.Classifier(tmp_path / "model", method=method)
    model.learn(write_classes(tmp_path / "first", {"a": 0, "b": 1}))
    model.learn(write_classes(tmp_path / "second", {"c": 2}, image_seeds=[0]))
    assert model.load()[1].count_exemplars() == 2 + 2 + 1
    assert len(list(model.folder.glob("shared/*"))) == 1
    rows = model.predict([generate_image(class_seed, 7) for class_seed in range(3)])
    assert [row.label for row in rows] == ["a", "b", "c"]

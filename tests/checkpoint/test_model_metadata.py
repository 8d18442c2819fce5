"""What a checkpoint records about a model's name, images and normalization."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import jaxinc
from jaxinc import CheckpointError, InputError
from tests.generated_images import COLOR_BACKBONE, create_classifier
from tests.storage.models import FROZEN_METHOD, create_task, learn_state


def test_method_name_survives_restore_copy_and_unnamed_save(tmp_path):
    method, state = (
        dataclasses.replace(FROZEN_METHOD, name="mine"),
        learn_state(create_task("a", 8)),
    )
    jaxinc.save(tmp_path / "model", method, state)
    jaxinc.save(tmp_path / "model", dataclasses.replace(method, name=None), state)
    create_classifier(tmp_path / "model").copy(tmp_path / "copy")
    for directory in (tmp_path / "model", tmp_path / "copy"):
        assert jaxinc.restore(directory, backbone=COLOR_BACKBONE)[0].name == "mine"
        info = create_classifier(directory).info()
        assert (info.method, info.readouts) == ("mine", ("gaussian",))


def test_unnamed_method_is_stored_under_learner_kind(tmp_path):
    method = dataclasses.replace(jaxinc.recipes.replay("resnet20"), name=None)
    jaxinc.save(tmp_path, method, jaxinc.init(method))
    assert jaxinc.restore(tmp_path)[0].name == "finetune"


def test_manifest_stores_each_hash_once(tmp_path):
    tasks = [create_task(name, 8) for name in "abc"]
    states = [learn_state(*tasks[:task_count]) for task_count in (3, 1, 2)]
    for state in states:
        jaxinc.save(tmp_path, FROZEN_METHOD, state)
    assert (tmp_path / "manifest.json").read_text().count(states[0].image_index["a"].hashes) == 1
    for state in states:
        _, restored = jaxinc.restore(tmp_path, len(state.tasks), backbone=COLOR_BACKBONE)
        assert restored.image_index == state.image_index


def test_forget_restores_image_shape(tmp_path):
    small_task, large_task = create_task("a", 8), create_task("b", 24)
    jaxinc.save(tmp_path, FROZEN_METHOD, learn_state(small_task, large_task))
    model = create_classifier(tmp_path)
    assert model.load()[1].image_shape == (24, 24)
    assert model.learn(small_task.images, "a").repeated == 3
    model.forget("b")
    assert create_classifier(model.folder).load()[1].image_shape == (8, 8)


def test_merge_of_diverged_copies_is_rejected():
    base_task = create_task("a", 8)
    first, second = (learn_state(base_task, create_task("a", 8, [seed])) for seed in (7, 8))
    merged = jaxinc.merge(FROZEN_METHOD, learn_state(base_task), first)
    assert merged.image_index["a"].image_count == 4
    with pytest.raises(InputError, match="3 images of 'a'"):
        jaxinc.merge(FROZEN_METHOD, first, second)


@pytest.mark.parametrize(
    ("file_name", "config"),
    [
        ("config.json", {"pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3}}),
        ("config.json", {"mean": 0.5, "std": 0.25}),
        ("preprocessor_config.json", {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}),
    ],
)
def test_weights_config_sets_stored_normalization(tiny_weights, tmp_path, file_name, config):
    weights_dir = shutil.copytree(tiny_weights, tmp_path / "weights")
    (weights_dir / file_name).write_text(json.dumps(config))
    method = jaxinc.recipes.frozen("tiny", 32)
    original = jaxinc.init(method, weights_dir=weights_dir)
    jaxinc.save(tmp_path / "model", method, original)
    _, restored_without_config = jaxinc.restore(tmp_path / "model", weights_dir=tiny_weights)
    for state in (original, restored_without_config):
        white = state.backbone.encoder.preprocess(np.full((1, 4, 4, 3), 255, np.uint8))
        np.testing.assert_allclose(white, (1 - 0.5) / 0.25, rtol=1e-5)
    with pytest.raises(InputError, match="normalization"):
        jaxinc.merge(method, original, jaxinc.init(method, weights_dir=tiny_weights))
    (weights_dir / file_name).write_text('{"mean": 0.1, "std": 0.2}')
    with pytest.raises(CheckpointError, match="another mean and std"):
        jaxinc.restore(tmp_path / "model")
    (weights_dir / file_name).write_text('{"mean": 0.1, "std": 0}')
    with pytest.raises(InputError, match="positive std"):
        jaxinc.init(method, weights_dir=weights_dir)

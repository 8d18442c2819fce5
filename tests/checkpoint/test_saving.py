"""Saving, restoring and replacing states, and the detection of damage."""

import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

import jaxinc
from jaxinc import CheckpointError
from jaxinc.storage import json_io
from tests.generated_images import read_directory_contents
from tests.helpers import hash_state


@pytest.fixture(scope="module")
def saved_directory(trained_heads, tmp_path_factory):
    method, states, _ = trained_heads
    directory = tmp_path_factory.mktemp("checkpoint")
    for state in states[1:]:
        jaxinc.save(directory, method, state)
    return directory


@pytest.fixture
def directory(saved_directory, tmp_path):
    """A modifiable copy of the checkpoint."""
    return shutil.copytree(saved_directory, tmp_path / "copy")


@pytest.mark.parametrize("task", [1, 2, None])
def test_restored_state_equals_saved_state(task, trained_heads, saved_directory, tiny_weights):
    method, states, _ = trained_heads
    restored_method, state = jaxinc.restore(saved_directory, task, weights_dir=tiny_weights)
    assert restored_method == method
    assert hash_state(state) == hash_state(states[task or -1])


def test_learning_continues_exactly_from_restored_state(
    trained_heads, saved_directory, tiny_weights
):
    _, states, tasks = trained_heads
    method, state = jaxinc.restore(saved_directory, 2, weights_dir=tiny_weights)
    assert hash_state(jaxinc.learn(method, state, tasks[2], jax.random.key(2))) == hash_state(
        states[3]
    )


def test_restore_is_independent_of_device_count(
    trained_heads, saved_directory, tiny_weights, use_two_devices
):
    method, states, tasks = trained_heads
    expected = jaxinc.scores(method, states[-1], tasks[0].images[:5])
    use_two_devices()
    restored = jaxinc.restore(saved_directory, weights_dir=tiny_weights)
    np.testing.assert_allclose(jaxinc.scores(*restored, tasks[0].images[:5]), expected, atol=2e-4)


@pytest.mark.parametrize("part", ["tasks/3", "shared/4"])
@pytest.mark.parametrize("damage", ["bit_flip", "truncation", "deletion"])
def test_damaged_part_is_reported_and_earlier_tasks_restore(part, damage, directory, tiny_weights):
    chunk_files = [path for path in (directory / part).glob("*/c/**/*") if path.is_file()]
    file = max(chunk_files, key=lambda path: path.stat().st_size)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data if damage == "bit_flip" else data[:100])
    if damage == "deletion":
        shutil.rmtree(directory / part)
    with pytest.raises(CheckpointError, match=f"{part} is damaged or missing"):
        jaxinc.restore(directory, weights_dir=tiny_weights)
    assert jaxinc.restore(directory, 2, weights_dir=tiny_weights)[1].task_sizes == (4, 1)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:200], "manifest.json is damaged"),
        (lambda text: "[1]", "manifest.json is damaged"),
        (lambda text: text.replace('"7"', '"1"'), "checksum"),
        (lambda text: json.dumps({**json.loads(text), "format_version": 99}), "newer jaxinc"),
    ],
)
def test_modified_manifest_is_rejected(edit, message, directory, tiny_weights):
    (directory / "manifest.json").write_text(edit((directory / "manifest.json").read_text()))
    with pytest.raises(CheckpointError, match=message):
        jaxinc.restore(directory, weights_dir=tiny_weights)


def test_modified_weights_are_rejected(saved_directory, tiny_weights, tmp_path):
    tensors = safetensors.numpy.load_file(tiny_weights / "model.safetensors")
    tensors["bn1.bias"] = tensors["bn1.bias"] + 1e-3
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(CheckpointError, match="other tiny weights"):
        jaxinc.restore(saved_directory, weights_dir=tmp_path)


def test_save_never_overwrites_other_data(trained_heads, directory):
    method, states, tasks = trained_heads
    original_contents = read_directory_contents(directory)
    jaxinc.save(directory, method, states[2])
    with pytest.raises(CheckpointError, match="another model"):
        jaxinc.save(directory, method, jaxinc.learn(method, states[1], tasks[3], jax.random.key(0)))
    with pytest.raises(CheckpointError, match="empty directory"):
        jaxinc.save(directory / "tasks", method, states[1])
    assert read_directory_contents(directory) == original_contents


def test_replace_keeps_one_state_and_rewrites_damaged_part(trained_heads, directory, tiny_weights):
    method, states, tasks = trained_heads
    diverged_state = jaxinc.learn(method, states[1], tasks[3], jax.random.key(0))
    shutil.rmtree(directory / "tasks/1/exemplars.images")
    jaxinc.save(directory, method, diverged_state, replace=True)
    assert hash_state(jaxinc.restore(directory, weights_dir=tiny_weights)[1]) == hash_state(
        diverged_state
    )
    assert len(list(directory.glob("*/*"))) == 4


def test_interrupted_replace_preserves_old_states(
    trained_heads, directory, tiny_weights, monkeypatch
):
    method, states, tasks = trained_heads
    diverged_state = jaxinc.learn(method, states[1], tasks[3], jax.random.key(0))
    monkeypatch.setattr(json_io, "write_record", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        jaxinc.save(directory, method, diverged_state, replace=True)
    for task in (2, 4):
        assert hash_state(
            jaxinc.restore(directory, task, weights_dir=tiny_weights)[1]
        ) == hash_state(states[task])


def test_single_save_of_several_tasks_to_relative_path(
    trained_heads, tiny_weights, tmp_path, monkeypatch
):
    method, states, _ = trained_heads
    monkeypatch.chdir(tmp_path)
    jaxinc.save("my modèl", method, states[2])
    assert hash_state(jaxinc.restore("my modèl", weights_dir=tiny_weights)[1]) == hash_state(
        states[2]
    )
    with pytest.raises(CheckpointError, match="Saved tasks: 2"):
        jaxinc.restore("my modèl", 1, weights_dir=tiny_weights)

import dataclasses

import jax
import numpy as np
import pytest

import jaxinc
from jaxinc import Recipe, Snapshots
from jaxinc.data import splits
from jaxinc.training.phase import TrainingPhase
from jaxinc.training.samplers import ReplaySampler
from jaxinc.utils.functional import bind
from tests.helpers import create_tiny_method, hash_state
from tests.training.regression import CPU, compute_squared_error, fit_weights, generate_examples

PHASE = TrainingPhase(compute_squared_error, Recipe(3, 2, 0.1))
EXAMPLES = generate_examples(4)


def compute_scaled_error(scale, *arguments):
    return scale * compute_squared_error(*arguments)[0], {}


def negate_batch(frozen, batch, keys):
    return jax.tree.map(lambda x: -x, batch)


@pytest.fixture
def loaded_epochs(monkeypatch):
    """The epoch from which each phase resumed, which is 0 without a matching snapshot."""
    epochs, load_latest = [], Snapshots.load_latest

    def record_epoch(*arguments):
        epoch, tree = load_latest(*arguments)
        epochs.append(epoch)
        return epoch, tree

    monkeypatch.setattr(Snapshots, "load_latest", record_epoch)
    return epochs


@pytest.mark.parametrize("device_count", [1, 2])
def test_interrupted_phase_resumes(device_count, loaded_epochs, tmp_path, monkeypatch):
    snapshots, save = Snapshots(tmp_path, 0), Snapshots.save

    def save_and_interrupt(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Snapshots, "save", save_and_interrupt)
        fit_weights(PHASE, EXAMPLES, snapshots=snapshots)
    execution = dataclasses.replace(CPU, device_count=device_count)
    resumed = fit_weights(PHASE, EXAMPLES, execution, snapshots)
    assert loaded_epochs == [0, 1]
    tolerance = 0 if device_count == 1 else 1e-5
    np.testing.assert_allclose(resumed, fit_weights(PHASE, EXAMPLES), rtol=tolerance)


def test_snapshot_requires_equal_examples(loaded_epochs, tmp_path):
    x, y = EXAMPLES
    for examples in ((x, y), (x, y), (x, 2 * y)):
        actual = fit_weights(PHASE, examples, snapshots=Snapshots(tmp_path, 0))
        np.testing.assert_array_equal(actual, fit_weights(PHASE, examples))
    assert loaded_epochs == [0, 3, 0]


@pytest.mark.parametrize(
    "changes",
    [
        {"loss_fn": bind(compute_scaled_error, 0.25)},
        {"transform": negate_batch},
        {"sampler": ReplaySampler(2)},
        {"learning_rate_scales": {"weights": 0.5}},
        {"recipe": Recipe(3, 2, 0.2)},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_snapshot_requires_equal_phase(changes, loaded_epochs, tmp_path):
    phase = dataclasses.replace(PHASE, loss_fn=bind(compute_scaled_error, 0.5))
    for candidate in (phase, dataclasses.replace(phase, **changes)):
        fit_weights(candidate, EXAMPLES, snapshots=Snapshots(tmp_path, 0))
    assert loaded_epochs == [0, 0]


def test_methods_in_one_directory_have_separate_snapshots(
    loaded_epochs, data, tiny_weights, tmp_path
):
    first = create_tiny_method(Recipe(1, 8, 0.02))
    # The dropout rate changes neither the initial variables nor the examples.
    second = dataclasses.replace(first, learner=dataclasses.replace(first.learner, dropout_rate=0))
    task, snapshots = splits.split_tasks(data.train, (2,), per_class=8)[0], Snapshots(tmp_path, 0)
    initial = jaxinc.init(first, weights_dir=tiny_weights)

    def learn_task(method, execution=CPU):
        state = dataclasses.replace(initial, method=method)
        return hash_state(
            jaxinc.learn(method, state, task, snapshots=snapshots, execution=execution)
        )

    digests = [learn_task(method) for method in (first, second, first, second)]
    assert loaded_epochs == [0, 0, 1, 1]
    assert digests[0] != digests[1] and digests[:2] == digests[2:]
    learn_task(first, dataclasses.replace(CPU, device_count=2))
    assert loaded_epochs[-1] == 1


def test_corrupt_snapshot_is_ignored(loaded_epochs, tmp_path):
    expected = fit_weights(PHASE, EXAMPLES, snapshots=Snapshots(tmp_path, 0))
    (metadata_path,) = tmp_path.glob("*/_METADATA")
    metadata_path.write_text("{")
    actual = fit_weights(PHASE, EXAMPLES, snapshots=Snapshots(tmp_path, 0))
    np.testing.assert_array_equal(actual, expected)
    assert loaded_epochs == [0, 0]


def test_clear_preserves_unrelated_entries(tmp_path):
    snapshots = Snapshots(tmp_path, 0)
    fit_weights(PHASE, EXAMPLES, snapshots=snapshots)
    (tmp_path / "unrelated").mkdir()
    snapshots.clear()
    assert [path.name for path in tmp_path.iterdir()] == ["unrelated"]

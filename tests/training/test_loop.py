import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxinc import ExecutionConfig, JaxincError, Recipe, Snapshots
from jaxinc.training.loop import fit
from jaxinc.training.phase import TrainingPhase
from jaxinc.training.samplers import ClassBalancedSampler, ReplaySampler, ShuffleSampler
from tests.training.regression import (
    CPU,
    OFFSET,
    compute_gradient,
    compute_squared_error,
    fit_weights,
    generate_examples,
)

KEY = jax.random.key(0)


def count_visits(variables, frozen, indices, keys, axis_name):
    visit_counts = variables["visit_counts"].at[indices].add(1)
    return variables["params"]["weights"] * 0, {"visit_counts": visit_counts}


def run_visit_counter(recipe, example_count, sampler):
    initial = {
        "params": {"weights": np.float32(0)},
        "visit_counts": np.zeros(example_count, np.int32),
    }
    phase = TrainingPhase(count_visits, recipe, sampler=sampler)
    return fit(phase, initial, {}, np.arange(example_count), KEY, CPU)["visit_counts"]


@pytest.mark.parametrize("device_count", [1, 2])
def test_sgd_matches_pytorch_update_rule(device_count):
    examples, initial = generate_examples(), {"params": {"weights": jnp.ones(3)}}
    recipe = Recipe(5, 8, 0.1, "constant", momentum=0.9, weight_decay=0.01)
    execution = dataclasses.replace(CPU, device_count=device_count)
    phase = TrainingPhase(compute_squared_error, recipe)
    trained = fit(phase, initial, OFFSET, examples, KEY, execution)

    weights, velocity = np.ones(3), 0
    for _ in range(5):
        velocity = 0.9 * velocity + compute_gradient(weights, examples) + 0.01 * weights
        weights = weights - 0.1 * velocity
    np.testing.assert_allclose(trained["params"]["weights"], weights, rtol=1e-4)
    np.testing.assert_array_equal(initial["params"]["weights"], 1)  # Not donated.


def test_adam_matches_pytorch_update_rule():
    examples = generate_examples()
    recipe = Recipe(6, 8, 0.1, "thirds", weight_decay=0.5, optimizer="adam")
    trained = fit_weights(TrainingPhase(compute_squared_error, recipe), examples)

    weights, first_moment, second_moment = np.ones(3), 0, 0
    for step, learning_rate in enumerate([0.1, 0.1, 0.01, 0.01, 0.001, 0.001], 1):
        gradient = compute_gradient(weights, examples) + 0.5 * weights
        first_moment = 0.9 * first_moment + 0.1 * gradient
        second_moment = 0.999 * second_moment + 0.001 * gradient**2
        update = first_moment / (1 - 0.9**step) / np.sqrt(second_moment / (1 - 0.999**step))
        weights = weights - learning_rate * update
    np.testing.assert_allclose(trained, weights, rtol=1e-4)


@pytest.mark.parametrize(("example_count", "visit_count"), [(3, 4), (8, 8), (10, 12)])
def test_epoch_visits_every_example_and_wraps_last_batch(example_count, visit_count):
    visit_counts = run_visit_counter(Recipe(1, 4, 0.1), example_count, ShuffleSampler())
    assert visit_counts.sum() == visit_count
    assert set(visit_counts) <= {1, 2}


def test_sampler_sets_epoch_length_and_batch_contents():
    visit_counts = run_visit_counter(Recipe(3, 4, 0.1), 10, ReplaySampler(exemplar_count=2))
    assert visit_counts[2:].tolist() == [3] * 8
    assert visit_counts[:2].sum() == 3 * 8

    sampler = ClassBalancedSampler(np.array([0] * 9 + [1]))
    visit_counts = run_visit_counter(Recipe(50, 4, 0.1), 10, sampler)
    assert visit_counts[-1] / visit_counts.sum() == pytest.approx(0.5, abs=0.07)


def test_divergence_raises_error():
    examples = np.full((4, 3), 100, np.float32), np.zeros(4, np.float32)
    with pytest.raises(JaxincError, match="diverged"):
        fit_weights(TrainingPhase(compute_squared_error, Recipe(30, 4, 10.0)), examples)


@pytest.mark.parametrize("seed", range(4))
def test_scanned_steps_match_single_steps(seed, tmp_path):
    bounds = [5, 1, 1], [300, 30, 4]
    example_count, epochs, shard_size = np.random.default_rng(seed).integers(*bounds).tolist()
    examples = generate_examples(example_count, seed)
    recipe = Recipe(epochs, 2 * shard_size, 0.01, optimizer="adam")
    phase = TrainingPhase(compute_squared_error, recipe)
    accelerator = ExecutionConfig(optimize_for_cpu=False, device_count=1 + seed % 2)

    with jax.default_matmul_precision("highest"):
        expected = fit_weights(phase, examples)
        for snapshots in (None, Snapshots(tmp_path, 0), Snapshots(tmp_path, 0)):
            actual = fit_weights(phase, examples, accelerator, snapshots)
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)

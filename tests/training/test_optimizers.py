import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxinc import InputError, Recipe
from jaxinc.training.loop import fit
from jaxinc.training.phase import TrainingPhase
from tests.training.regression import CPU


def compute_linear_loss(variables, gradients, batch, keys, axis_name):
    return sum(jnp.vdot(variables["params"][name], gradients[name]) for name in gradients), {}


def fit_with_constant_gradients(recipe, params, gradients, learning_rate_scales=None):
    phase = TrainingPhase(
        compute_linear_loss, recipe, learning_rate_scales=learning_rate_scales or {}
    )
    return fit(phase, {"params": params}, gradients, np.zeros(1), jax.random.key(0), CPU)["params"]


def generate_params(shape, seed):
    generator = np.random.default_rng(seed)
    return {name: generator.standard_normal(shape, np.float32) for name in ("a", "b", "c")}


def test_one_cycle_schedule_is_sampled_at_step_midpoints():
    learning_rates = Recipe(1, 1, 0.8).compute_learning_rates(5)  # At 0.1, 0.3, 0.5, 0.7 and 0.9.
    np.testing.assert_allclose(learning_rates, [0.4, 0.7, 0.5, 0.3, 0.1], rtol=1e-6)


def test_min_steps_extends_short_phase():
    assert len(Recipe(1, 1, 0.8, min_steps=9).compute_learning_rates(5)) == 9


def test_muon_updates_kernel_along_orthogonalized_gradient():
    generator = np.random.default_rng(0)
    gradients = {
        "kernel": generator.standard_normal((3, 3, 4, 5)),
        "bias": generator.standard_normal(5),
    }
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, np.float32), gradients)
    recipe = Recipe(1, 1, 0.01, "constant", optimizer="muon")
    update = fit_with_constant_gradients(recipe, zeros, gradients)

    left, _, right = np.linalg.svd(gradients["kernel"].reshape(36, 5), full_matrices=False)
    direction = -update["kernel"].reshape(36, 5) / (0.01 * 0.2 * 36**0.5)
    singular_values = np.diag(left.T @ direction @ right.T)
    # Five Newton-Schulz iterations only approximate 1.
    assert 0.65 < singular_values.min() < singular_values.max() < 1.2
    assert np.array_equal(np.sign(update["bias"]), -np.sign(gradients["bias"]))


def test_learning_rate_scales_match_pytorch_parameter_groups():
    params, gradients = generate_params(3, seed=0), generate_params(3, seed=1)
    recipe = Recipe(4, 1, 0.1, "constant", momentum=0.9, weight_decay=0.5)
    trained = fit_with_constant_gradients(recipe, params, gradients, {"a": 0, "b": 0.25})

    np.testing.assert_array_equal(trained["a"], params["a"])
    for name, learning_rate in [("b", 0.025), ("c", 0.1)]:
        weights, velocity = params[name], 0
        for _ in range(4):
            velocity = 0.9 * velocity + gradients[name] + 0.5 * weights
            weights = weights - learning_rate * velocity
        np.testing.assert_allclose(trained[name], weights, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_learning_rate_scales_apply_after_normalized_update(optimizer):
    params, gradients = generate_params((1, 1, 3, 2), 0), generate_params((1, 1, 3, 2), 1)
    recipe = Recipe(1, 1, 0.1, "constant", weight_decay=0.5, optimizer=optimizer)
    unscaled = fit_with_constant_gradients(recipe, params, gradients)
    scaled = fit_with_constant_gradients(recipe, params, gradients, {"a": 0, "b": 0.25})

    np.testing.assert_array_equal(scaled["a"], params["a"])
    for name, scale in [("b", 0.25), ("c", 1)]:
        expected = params[name] + scale * (unscaled[name] - params[name])
        np.testing.assert_allclose(scaled[name], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("scales", "message"),
    [
        ({"backbone": 0.1}, r"must name entries of params.*got \['backbone'\]"),
        ({"a": -1}, r"learning_rate_scales\['a'\] must be at least 0; got -1"),
    ],
)
def test_invalid_learning_rate_scales_error(scales, message):
    params = generate_params(3, seed=0)
    with pytest.raises(InputError, match=message):
        fit_with_constant_gradients(Recipe(1, 1, 0.1), params, params, scales)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("epochs", 0),
        ("batch_size", 1.5),
        ("learning_rate", float("nan")),
        ("schedule", "linear"),
        ("optimizer", "lion"),
        ("decay_boundaries", [2]),
    ],
)
def test_invalid_recipe_field_error(name, value):
    with pytest.raises(InputError, match=name):
        Recipe(**{"epochs": 1, "batch_size": 1, "learning_rate": 0.1, name: value})

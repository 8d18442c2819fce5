import jax
import numpy as np
import pytest

import jaxinc
from jaxinc import ExecutionConfig, InputError, Recipe
from jaxinc.data import splits
from jaxinc.runtime.execution import resolve_execution_config
from jaxinc.utils.functional import bind
from tests.helpers import create_tiny_method

RECIPE = Recipe(1, 8, 0.01, min_steps=5)


def scale_array(factor, x):
    return factor * x


def test_default_config_is_portable_float32():
    assert ExecutionConfig() == ExecutionConfig(False, "float32", 1)


def test_resolve_reads_platform_precision_and_device_count(use_two_devices, monkeypatch):
    is_cpu = jax.default_backend() == "cpu"
    assert resolve_execution_config() == ExecutionConfig(is_cpu, "float32", 1)
    use_two_devices()
    monkeypatch.setenv("JAXINC_PRECISION", "bfloat16")
    assert resolve_execution_config() == ExecutionConfig(is_cpu, "bfloat16", 2)
    assert resolve_execution_config(ExecutionConfig()) == ExecutionConfig()


@pytest.mark.parametrize(
    ("name", "value"), [("device_count", 0), ("device_count", 1000), ("matmul_dtype", "float16")]
)
def test_invalid_field_error(name, value):
    with pytest.raises(InputError, match=f"{name} must be .*; got '?{value}"):
        resolve_execution_config(ExecutionConfig(**{name: value}))


@pytest.mark.parametrize(("optimize_for_cpu", "expected"), [(True, "float32"), (False, "bfloat16")])
def test_activations_are_bfloat16_only_on_accelerator(optimize_for_cpu, expected):
    assert ExecutionConfig(optimize_for_cpu, "bfloat16").activation_dtype == expected


def test_compile_caches_by_function_value():
    double = ExecutionConfig().compile(bind(scale_array, 2))
    assert ExecutionConfig().compile(bind(scale_array, 2)) is double
    assert ExecutionConfig().compile(bind(scale_array, 3)) is not double


def test_compiled_function_composes_with_jit_and_grad():
    double = ExecutionConfig().compile(bind(scale_array, 2))
    assert jax.jit(jax.value_and_grad(lambda x: double(double(x))))(3.0) == (12, 4)


def test_compiled_function_runs_on_two_devices():
    execution, batch = ExecutionConfig(device_count=2), np.arange(6.0)
    group = execution.device_group
    sharded = execution.compile(scale_array)(group.replicate(np.float32(2)), group.shard(batch))
    assert len(sharded.devices()) == 2
    np.testing.assert_array_equal(group.unshard(sharded), 2 * batch)


@pytest.mark.parametrize(
    ("build_method", "task_sizes"),
    [
        pytest.param(lambda: create_tiny_method(RECIPE), (2,), id="heads"),
        pytest.param(lambda: create_tiny_method(RECIPE, augment=True), (2,), id="augmented_heads"),
        pytest.param(
            lambda: jaxinc.recipes.columns("tiny", recipe=RECIPE), (2, 2, 2), id="columns"
        ),
        pytest.param(
            lambda: jaxinc.recipes.bic("brief", recipe=RECIPE, memory=16), (2, 2), id="bic"
        ),
    ],
)
def test_accelerator_config_matches_cpu_config(build_method, task_sizes, data, tiny_weights):
    method, tasks = build_method(), splits.split_tasks(data.train, task_sizes, per_class=8)
    weights_dir = tiny_weights if method.learner.has_frozen_encoder else None

    def learn_and_score(execution):
        state = jaxinc.init(method, weights_dir=weights_dir)
        for index, task in enumerate(tasks):
            state = jaxinc.learn(method, state, task, index, execution=execution)
        return jaxinc.scores(method, state, data.test.images[:5], "max_logit", execution=execution)

    with jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "highest"):
        expected = learn_and_score(ExecutionConfig(optimize_for_cpu=True))
        actual = learn_and_score(ExecutionConfig(optimize_for_cpu=False))
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)

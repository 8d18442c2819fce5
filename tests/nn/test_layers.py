"""The layers and the head, against NumPy and Flax."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from jaxinc.nn.layers.batch_norm import BatchNorm
from jaxinc.nn.layers.common import BATCH_STATS, TrainingMode, debias_batch_stats
from jaxinc.nn.layers.head import Head
from jaxinc.nn.layers.pooling import max_pool_stem
from jaxinc.runtime.execution import ExecutionConfig
from tests.nn.test_cpu_kernels import extract_patches


def sample_variables(module, x):
    shapes, random = jax.eval_shape(module.init, jax.random.key(0), x), np.random.default_rng(1)
    return jax.tree.map(lambda leaf: random.standard_normal(leaf.shape, np.float32), shapes)


@pytest.mark.parametrize("optimize_for_cpu", [False, True])
@pytest.mark.parametrize("shape", [(6, 8), (5, 7), (1, 2)])
def test_max_pool_stem_matches_numpy(shape, optimize_for_cpu):
    x = np.random.default_rng(0).standard_normal((2, *shape, 3), np.float32) - 9
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
    expected = sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::2, ::2].max(axis=(4, 5))
    actual = jax.jit(max_pool_stem, static_argnums=1)(x, ExecutionConfig(optimize_for_cpu))
    np.testing.assert_array_equal(actual, expected)


def test_batch_norm_in_training_matches_flax():
    x = np.random.default_rng(0).normal(2, 3, (4, 3, 5, 6)).astype(np.float32)
    flax_norm = nn.BatchNorm(use_running_average=False, momentum=0.9)
    variables = jax.tree.map(lambda x: x + 0.5, flax_norm.init(jax.random.key(0), x))
    actual, expected = (
        jax.tree.leaves(norm.apply(variables, x, mutable=[BATCH_STATS]))
        for norm in (BatchNorm(6, TrainingMode()), flax_norm)
    )
    for value, target in zip(actual, expected, strict=True):
        np.testing.assert_allclose(value, target, atol=1e-5)


# On a CPU, size 3 selects im2col and size 7 selects Winograd.
@pytest.mark.parametrize(("size", "optimize_for_cpu"), [(3, True), (7, True), (7, False)])
def test_head_matches_numpy(size, optimize_for_cpu):
    maps = np.random.default_rng(0).random((2, size, size, 64)).astype(np.float16)
    head = Head(3, width=64, execution=ExecutionConfig(optimize_for_cpu))
    variables = sample_variables(head, maps)
    params, statistics = variables["params"], variables[BATCH_STATS]["norm"]
    statistics["var"] = statistics["var"] ** 2 + 1

    patches = extract_patches(maps)
    x = np.einsum("nhwcij,ijco->nhwo", patches, params["conv"]["kernel"], optimize=True)
    x = (x - statistics["mean"]) / np.sqrt(statistics["var"] + 1e-5)
    x = np.maximum(x * params["norm"]["scale"] + params["norm"]["bias"], 0).max(axis=(1, 2))
    expected = x @ params["classifier"]["kernel"] + params["classifier"]["bias"]
    with jax.default_matmul_precision("highest"):
        logits = jax.jit(head.apply)(variables, maps)[0]
    np.testing.assert_allclose(logits, expected, atol=1e-4 * np.abs(expected).max())


def test_head_drops_features_at_its_dropout_rate():
    maps = np.random.default_rng(0).random((64, 2, 2, 1), np.float32)
    head = Head(32, width=32, dropout_rate=0.25)
    variables = sample_variables(head, maps)
    variables["params"]["classifier"] = {"kernel": np.eye(32), "bias": np.zeros(32)}
    apply = jax.jit(lambda keys: head.apply(variables, maps, keys, mutable=[BATCH_STATS])[0])
    logits, features, _ = jax.device_get(apply(jax.random.split(jax.random.key(0), 64)))
    factors = logits[features > 0] / features[features > 0]
    assert np.mean(factors == 0) == pytest.approx(0.25, abs=0.04)
    np.testing.assert_allclose(factors[factors > 0], 1 / 0.75, rtol=2e-3)


def test_debias_batch_stats_removes_initial_values():
    # Two updates with momentum 0.9 from 1, on batches whose statistic is 5: 1 -> 1.4 -> 1.76.
    final, initial = ({"params": {}, BATCH_STATS: np.array(x)} for x in (1.76, 1.0))
    assert debias_batch_stats(final, initial, 2)[BATCH_STATS] == pytest.approx(5)

import dataclasses

import jax
import numpy as np
import optax
import pytest

import jaxinc
from jaxinc import InputError, Recipe, recipes
from jaxinc.core.learner import TrainingInputs
from jaxinc.data import splits
from jaxinc.evaluation import protocol
from jaxinc.learners import adapter_tuning
from jaxinc.nn import features
from jaxinc.nn.layers.adapter import Adapter, init_adapter
from jaxinc.runtime.execution import resolve_execution_config

METHOD = recipes.ranpac("tiny_vit", 32, adapter=Recipe(2, 16, 2.0, "cosine"), width=400)


@pytest.fixture(scope="module")
def tasks(data):
    return splits.split_tasks(data.train, (4, 1), per_class=20)


@pytest.fixture(scope="module")
def initial_state(tiny_vit_weights):
    return jaxinc.init(METHOD, weights_dir=tiny_vit_weights)


def generate_adapter(bottleneck_width=64):
    generator = np.random.default_rng(0)
    return jax.tree.map(
        lambda x: 0.1 * generator.standard_normal(x.shape, np.float32),
        init_adapter(jax.random.key(0), 384, 2, bottleneck_width),
    )


def apply_adapter_in_numpy(params, x, scale):
    hidden = (x @ params["down"] + params["down_bias"]).clip(min=0)
    return scale * (hidden @ params["up"] + params["up_bias"])


def test_adapter_trains_on_first_task_only(initial_state, tasks, data, tiny_vit_weights, tmp_path):
    cache, execution = jaxinc.FeatureCache(tmp_path), resolve_execution_config()

    def extract_pooled(state):
        return features.extract_features(state.backbone, data.test.images, execution, cache).pooled

    initial_pooled = extract_pooled(initial_state)
    (first, _), (second, stage) = protocol.run_protocol(
        METHOD, initial_state, tasks, data.test, 0, cache
    )
    assert first.backbone.variables is initial_state.backbone.variables
    assert second.adapter is first.adapter
    assert all(block["up"].any() for block in second.adapter.values())
    assert not np.array_equal(extract_pooled(second), initial_pooled)

    jaxinc.save(tmp_path / "model", METHOD, second)
    restored = jaxinc.restore(tmp_path / "model", weights_dir=tiny_vit_weights)
    assert jaxinc.evaluate(*restored, data.test) == stage.accuracy
    assert stage.accuracy["ranpac"].overall > 80


def test_adapter_scale_is_folded_into_stored_adapter(initial_state, tasks, monkeypatch):
    trained_adapter, calls = generate_adapter(bottleneck_width=8), []

    def run_phase(inputs, phase, variables, *_):
        calls.append((phase, variables["params"]["adapter"]))
        return {"params": {"adapter": trained_adapter}}

    monkeypatch.setattr(TrainingInputs, "run_phase", run_phase)
    learner = dataclasses.replace(
        METHOD.learner, adapter_width=8, adapter_scale=0.7, adapter_dropout_rate=0.2
    )
    inputs = TrainingInputs(tasks[0], [], resolve_execution_config())
    stored_adapter = learner.adapt_backbone(initial_state, inputs, jax.random.key(0)).adapter

    ((phase, initial_adapter),) = calls
    assert phase.loss_fn.arguments[1:] == (0.7, 0.2)
    assert jax.tree.map(np.shape, initial_adapter) == jax.tree.map(np.shape, trained_adapter)
    tokens = np.random.default_rng(0).standard_normal((2, 3, 384), np.float32)
    for name, params in trained_adapter.items():
        expected = apply_adapter_in_numpy(params, tokens, scale=0.7)
        np.testing.assert_allclose(Adapter(stored_adapter[name]).apply(tokens), expected, atol=2e-3)


def test_adapter_gradient_matches_finite_differences(initial_state, tasks):
    backbone, keys = initial_state.backbone, jax.random.split(jax.random.key(0), 4)
    batch = tasks[0].images[::20], tasks[0].labels[::20]
    classifier = np.random.default_rng(0).standard_normal((384, 4))

    @jax.jit
    @jax.value_and_grad
    def compute_loss(adapter, scale):
        variables = {"params": {"adapter": adapter, "classifier": classifier, "logit_scale": 10.0}}
        return adapter_tuning._compute_loss(
            backbone.encoder, scale, 0.1, variables, backbone.variables, batch, keys, None
        )[0]

    adapter = generate_adapter()
    loss, gradient = compute_loss(adapter, 0.1)
    norm = float(optax.tree.norm(gradient))
    upper, lower = (
        compute_loss(optax.tree.add_scale(adapter, step / norm, gradient), 0.1)[0]
        for step in (0.05, -0.05)
    )
    assert (upper - lower) / 0.1 == pytest.approx(norm, rel=0.02)

    # The loss depends only on the product of the scale and the up-projection.
    halved = {
        name: {**block, "up": block["up"] / 2, "up_bias": block["up_bias"] / 2}
        for name, block in adapter.items()
    }
    np.testing.assert_allclose(compute_loss(halved, 0.2)[0], loss, rtol=1e-4)


def test_adapter_is_scaled_bottleneck_initialized_to_zero():
    tokens = np.random.default_rng(0).standard_normal((2, 3, 384), np.float32)
    assert not Adapter(init_adapter(jax.random.key(0), 384, 1)["blocks.0"]).apply(tokens).any()
    params = generate_adapter()["blocks.0"]
    expected = apply_adapter_in_numpy(params, tokens, scale=0.1)
    np.testing.assert_allclose(Adapter(params).apply(tokens), expected, atol=1e-4)


def test_single_class_first_task_error(initial_state, tasks):
    with pytest.raises(InputError, match="2 classes or more"):
        jaxinc.learn(METHOD, initial_state, tasks[1])


def test_merge_error(initial_state):
    with pytest.raises(InputError, match="adapter that was trained"):
        jaxinc.merge(METHOD, initial_state, initial_state)


def test_non_vit_backbone_error():
    with pytest.raises(InputError, match="adapter requires a ViT backbone; got 'resnet18'"):
        recipes.ranpac("resnet18", adapter=recipes.RANPAC_ADAPTER)


@pytest.mark.parametrize(
    ("name", "value"), [("adapter", "yes"), ("adapter_width", 1.5), ("adapter_scale", 0)]
)
def test_invalid_field_error(name, value):
    with pytest.raises(InputError, match=name):
        dataclasses.replace(METHOD.learner, **{name: value})

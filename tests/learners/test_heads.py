import dataclasses

import jax
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import jaxinc
from jaxinc import ExecutionConfig, InputError, Recipe, recipes
from jaxinc.core import forward
from jaxinc.data import splits
from jaxinc.learners import heads
from jaxinc.runtime.execution import resolve_execution_config
from jaxinc.training import loop
from jaxinc.utils import hashing
from tests.helpers import create_tiny_method, learn_tasks

SHORT_RECIPE = Recipe(3, 8, 0.02)


def replace_learner_fields(method, **fields):
    return dataclasses.replace(method, learner=dataclasses.replace(method.learner, **fields))


def hash_backbone_and_first_task(state):
    device_variables = state.backbone.get_device_variables(resolve_execution_config())
    first_task = state.tasks[0].class_names, state.tasks[0].arrays
    return hashing.hash_tree([state.backbone.variables, device_variables, first_task])


@pytest.mark.parametrize("augment", [False, True])
def test_backbone_and_old_heads_stay_bit_identical(augment, data, tiny_weights):
    method = create_tiny_method(SHORT_RECIPE, augment=augment, exemplars_per_class=2)
    first_task, *later_tasks = splits.split_tasks(data.train, (2, 1, 2), per_class=8)
    first_state = state = learn_tasks(method, tiny_weights, [first_task])[-1]
    expected_digest = hash_backbone_and_first_task(first_state)
    expected_scores = jaxinc.scores(method, first_state, first_task.images, "fc")

    for task in later_tasks:
        state = jaxinc.learn(method, state, task)
    assert hash_backbone_and_first_task(state) == expected_digest
    assert hash_backbone_and_first_task(first_state) == expected_digest
    for candidate in (first_state, dataclasses.replace(first_state)):  # With and without a cache.
        scores = jaxinc.scores(method, candidate, first_task.images, "fc")
        np.testing.assert_array_equal(scores, expected_scores)


def test_backbone_gradient_is_zero(trained_heads, data):
    backbone = trained_heads[1][0].backbone

    def sum_features(variables):
        features = backbone.encoder.apply(variables, data.test.images[:2])
        return sum(x.astype("float32").sum() for x in features)

    gradients = jax.jit(jax.grad(sum_features))(backbone.variables)
    assert not any(leaf.any() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize("device_count", [1, 2])
def test_tasks_with_equal_class_counts_compile_once(
    device_count, data, tiny_weights, monkeypatch, compiled_names, request
):
    if device_count == 2:
        request.getfixturevalue("use_two_devices")()
    # The replacement is a new function, so no earlier test has compiled its step.
    traces, compute_loss = [], heads._compute_loss
    monkeypatch.setattr(heads, "_compute_loss", lambda *x: traces.append(1) or compute_loss(*x))
    tasks = splits.split_tasks(data.train, (2, 2, 2))
    assert len({len(task.labels) for task in tasks}) > 1
    method = create_tiny_method(Recipe(1, 32, 0.02))

    state = learn_tasks(method, tiny_weights, tasks[:1])[-1]
    assert compiled_names
    compiled_names.clear()
    for task in tasks[1:]:
        state = jaxinc.learn(method, state, task)
    assert (len(traces), compiled_names) == (1, [])


@pytest.mark.parametrize(
    "options", [{"exemplars_per_class": 3}, {"augment": True, "confidence": True}]
)
def test_two_devices_match_one_device(options, data, tiny_weights, use_two_devices):
    method = create_tiny_method(SHORT_RECIPE, **options)
    tasks = splits.split_tasks(data.train, (2, 1), per_class=7)

    def compute_arrays():
        state = learn_tasks(method, tiny_weights, tasks)[-1]
        scores = jaxinc.scores(method, state, data.test.images[:21])
        del state.shared["readouts"]["gaussian"]  # The signs of its eigenvectors are arbitrary.
        return jax.tree.leaves([scores, [task.variables for task in state.tasks], state.shared])

    one_device_arrays = compute_arrays()
    use_two_devices()
    for expected, actual in zip(one_device_arrays, compute_arrays(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3 * np.abs(expected).max())


def test_stacked_heads_of_unequal_sizes_match_loop(trained_heads, data):
    method, (*_, state), _ = trained_heads
    state = dataclasses.replace(state, tasks=state.tasks * 2)  # Eight heads need two stacks.
    execution = resolve_execution_config()
    encoded = forward.encode_images(state, data.test.images[:9], execution)
    expected = [
        method.learner.build_head(len(task.class_names), ExecutionConfig()).apply(
            task.variables, encoded.forward_inputs
        )[0]
        for task in state.tasks
    ]
    actual = forward.compute_outputs(state, encoded, execution)["logits"]
    np.testing.assert_allclose(actual, np.hstack(expected), atol=2e-4)


def test_stored_exemplar_logits_match_recomputed_logits(trained_heads):
    method, (*_, state), _ = trained_heads
    images = np.concatenate([task.exemplars["images"] for task in state.tasks])
    assert len(images) == 10 * 5
    expected = jaxinc.scores(method, state, images, "max_logit")
    np.testing.assert_allclose(state.shared["exemplar_logits"], expected, atol=2e-4)


@pytest.mark.parametrize(("exemplars_per_class", "readout"), [(0, "max_logit"), (10, "fc")])
def test_single_class_tasks_exceed_chance(exemplars_per_class, readout, data, tiny_weights):
    method = create_tiny_method(exemplars_per_class=exemplars_per_class)
    tasks = splits.split_tasks(data.train, (1, 1, 1, 1), per_class=40)
    state = learn_tasks(method, tiny_weights, tasks)[-1]
    assert jaxinc.evaluate(method, state, data.test)[readout].overall > 50  # Chance is 25.
    test = splits.select_classes(data.test, state.class_names)
    logits = jaxinc.scores(method, state, test.images, "max_logit")
    for label in range(4):
        assert roc_auc_score(test.labels == label, logits[:, label]) > 0.75  # Chance is 0.5.


def test_method_without_memory_stores_no_images(data, tiny_weights):
    tasks = splits.split_tasks(data.train, (2,), per_class=8)
    state = learn_tasks(create_tiny_method(SHORT_RECIPE), tiny_weights, tasks)[-1]
    stored_bytes = state.count_stored_bytes()
    assert stored_bytes["exemplars"] == 0
    assert stored_bytes["network"] == 4 * (3 * 3 * 192 * 64 + 4 * 64 + 64 * 2 + 2)
    assert stored_bytes["readouts"] == 4 * 64 * (1 + 2 + 2) + 2 * (8 + 8 + 384 * (4 + 4 + 2 * 7))


def test_confidence_budget_controls_penalty_weight(data, tiny_weights, monkeypatch):
    results, fit = [], loop.fit
    monkeypatch.setattr(loop, "fit", lambda *x: results.append(fit(*x)) or results[-1])
    method = create_tiny_method(SHORT_RECIPE, confidence=True)
    method = replace_learner_fields(method, confidence_budget=100)
    learn_tasks(method, tiny_weights, splits.split_tasks(data.train, (2,), per_class=8))
    # The penalty is below that budget in each of the six steps.
    assert results[0]["penalty_weight"] == pytest.approx(0.1 / 1.01**6, rel=1e-5)


def test_heads_learn_on_vit_token_maps(data, tiny_vit_weights):
    method = recipes.heads("tiny_vit", 48, recipe=Recipe(1, 16, 0.02, min_steps=30))
    method = replace_learner_fields(method, width=32)
    tasks = splits.split_tasks(data.train, (4,), per_class=20)
    accuracy = jaxinc.evaluate(method, learn_tasks(method, tiny_vit_weights, tasks)[-1], data.test)
    assert min(accuracy["max_logit"].overall, accuracy["gaussian"].overall) > 70


@pytest.mark.parametrize(
    ("name", "value"), [("width", 0), ("dropout_rate", 1), ("confidence_budget", 0)]
)
def test_invalid_field_error(name, value):
    with pytest.raises(InputError, match=name):
        replace_learner_fields(create_tiny_method(), **{name: value})

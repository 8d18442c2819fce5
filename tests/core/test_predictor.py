"""`build_predictor`, and the `scores`, `predict` and `assess` functions that call it."""

import collections
import dataclasses
import pickle
import weakref

import jax
import numpy as np
import pytest

import jaxinc
from jaxinc import ExecutionConfig, InputError
from jaxinc.core import forward
from jaxinc.core.device_cache import get_device_cache
from jaxinc.runtime.execution import resolve_execution_config
from tests.core.frozen_methods import FROZEN_METHODS
from tests.helpers import create_tiny_method, learn_tasks


def test_outputs_are_independent_of_batch(trained_heads, data):
    state, images = trained_heads[1][-1], data.test.images[:150]
    execution = resolve_execution_config()

    def compute_outputs(images):
        encoded = forward.encode_images(state, images, execution)
        return forward.compute_outputs(state, encoded, execution)

    expected = compute_outputs(images)
    for indices in ([7], [149, 3, 7], np.random.default_rng(0).permutation(150)):
        actual = compute_outputs(images[indices])
        for name in ("logits", "task_features", "confidence"):
            np.testing.assert_allclose(actual[name], expected[name][indices], atol=2e-4)


def test_predictions_are_independent_of_batch(trained_heads, data):
    (method, (*_, state), _), images = trained_heads, data.test.images[:150]
    for name in (readout.name for readout in method.readouts if readout.is_exportable):
        individual = [jaxinc.predict(method, state, image[None], name)[0] for image in images[:6]]
        assert individual == jaxinc.predict(method, state, images, name)[:6]


@pytest.mark.parametrize(("readout", "given_task"), [("gaussian", None), ("task_given", [0, 3, 2])])
def test_jitted_apply_matches_predict(readout, given_task, trained_heads, data):
    (method, (*_, state), _), images = trained_heads, data.test.images[:3]
    predictor = jaxinc.build_predictor(method, state, readout)
    given_task = given_task and np.array(given_task)
    actual = jax.jit(predictor.apply)(predictor.params, images, given_task)
    expected = predictor.predict(images, given_task=given_task)
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=2e-3, atol=2e-3)


def test_alternating_states_build_device_params_once(trained_heads, data, monkeypatch):
    method, states, _ = trained_heads
    uncached_states = [dataclasses.replace(state) for state in states[1:3]]
    call_counts = collections.Counter()

    def count_calls(cls, name):
        original = getattr(cls, name)
        monkeypatch.setattr(cls, name, lambda *x: call_counts.update([name]) or original(*x))

    count_calls(type(method.learner), "build_forward")
    count_calls(type(method.get_readout("fc")), "build_params")
    images = data.test.images[:2]
    scores = [jaxinc.scores(method, state, images, "fc") for state in uncached_states * 2]
    assert call_counts == {"build_forward": 2, "build_params": 2}
    assert [x.shape[1] for x in scores] == [4, 5, 4, 5]
    np.testing.assert_array_equal(np.hstack(scores[:2]), np.hstack(scores[2:]))


def test_only_recent_states_and_live_predictors_keep_device_params(trained_heads, data):
    method, (_, original, *_), _ = trained_heads
    states = [dataclasses.replace(original) for _ in range(6)]
    predictor, caches = jaxinc.build_predictor(method, states[0]), []
    for state in states:
        jaxinc.predict(method, state, data.test.images[:1])
        caches.append(weakref.ref(get_device_cache(state)))
    assert [cache() is not None for cache in caches] == [True, False, False, True, True, True]
    del predictor, states[-1], state
    assert [cache() is not None for cache in caches] == [False, False, False, True, True, False]


def test_state_can_be_pickled_after_prediction(trained_heads, data):
    (method, (_, state, *_), _), images = trained_heads, data.test.images[:2]
    expected = jaxinc.scores(method, state, images, "max_logit")
    copy = pickle.loads(pickle.dumps(state))
    np.testing.assert_array_equal(jaxinc.scores(method, copy, images, "max_logit"), expected)


def test_device_params_are_cached_per_execution_config(trained_heads, data):
    (method, states, _), images = trained_heads, data.test.images[:5]
    execution = resolve_execution_config()
    one_device, two_devices = (
        jaxinc.scores(method, states[1], images, "max_logit", execution=config)
        for config in (execution, dataclasses.replace(execution, device_count=2))
    )
    np.testing.assert_allclose(two_devices, one_device, atol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"readout": "best"}, "no readout 'best'"),
        ({"readout": "task_given"}, "Pass given_task"),
        ({"readout": "task_given", "given_task": [1]}, "from 0 to 0"),
        ({"readout": "task_given", "given_task": [0, 0]}, "each of the 1 images"),
        ({"given_task": [0]}, "does not use given_task"),
        ({"images": np.zeros((1, 8, 8, 3))}, "must be uint8"),
        ({"images": np.zeros((8, 8, 3), np.uint8)}, "single image"),
        ({"execution": ExecutionConfig(device_count=1000)}, "device_count"),
    ],
)
def test_invalid_argument_error(options, message, trained_heads):
    method, states, tasks = trained_heads
    with pytest.raises(InputError, match=message):
        jaxinc.predict(method, states[1], **{"images": tasks[0].images[:1], **options})


def test_mismatched_method_error(trained_heads):
    _, states, tasks = trained_heads
    with pytest.raises(InputError, match="another method"):
        jaxinc.scores(create_tiny_method(), states[1], tasks[0].images)


def test_empty_state_error(trained_heads):
    method, states, tasks = trained_heads
    with pytest.raises(InputError, match="no class yet"):
        jaxinc.scores(method, states[0], tasks[0].images)


def test_assess_without_calibrated_readout_error(tasks, tiny_weights):
    method = FROZEN_METHODS["slda"]
    state = learn_tasks(method, tiny_weights, tasks[:1])[-1]
    with pytest.raises(InputError, match="requires a calibrated readout"):
        jaxinc.assess(method, state, tasks[0].images)

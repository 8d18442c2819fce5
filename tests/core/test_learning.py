import dataclasses

import numpy as np
import pytest

import jaxinc
from jaxinc import InputError
from jaxinc.data import splits
from jaxinc.evaluation import protocol
from tests.core.frozen_methods import FROZEN, FROZEN_METHODS, assert_probabilities_close
from tests.helpers import hash_state, learn_tasks


@pytest.mark.parametrize("name", FROZEN_METHODS)
def test_frozen_method_extends_learned_classes_and_restores(
    name, tasks, data, tiny_weights, tmp_path
):
    method = FROZEN_METHODS[name]
    extra_images = splits.select_classes(data.train, tasks[2].class_names[::-1], 30)
    states = learn_tasks(method, tiny_weights, [*tasks, extra_images])
    assert states[-1].task_sizes == (4, 1, 3, 2, 0)
    stored_bytes = states[-1].count_stored_bytes()
    assert stored_bytes["total"] == stored_bytes["readouts"]

    for state in states[1:]:
        jaxinc.save(tmp_path, method, state)
    restored_method, restored = jaxinc.restore(tmp_path, weights_dir=tiny_weights)
    assert (restored_method, hash_state(restored)) == (method, hash_state(states[-1]))
    accuracy = jaxinc.evaluate(method, restored, data.test)[method.get_readout().name]
    assert accuracy.overall > 60  # Chance is 10, and the backbone's weights are random.

    *_, (state, stage) = protocol.run_protocol(method, states[0], tasks, data.test, seed=0)
    assert stage.accuracy == jaxinc.evaluate(method, state, data.test)


def test_frozen_method_is_independent_of_task_order(tasks, data, tiny_weights):
    class_names = [name for task in tasks for name in task.class_names]
    joint_task = splits.select_classes(data.train, class_names, 20)
    single_class_tasks = [splits.select_classes(data.train, [n], 20) for n in class_names[::-1]]
    assert_probabilities_close(
        learn_tasks(FROZEN, tiny_weights, single_class_tasks)[-1],
        learn_tasks(FROZEN, tiny_weights, [joint_task])[-1],
        data.test.images[:100],
    )


def test_gaussian_readout_is_independent_of_heads(trained_heads, data, monkeypatch):
    method, states, tasks = trained_heads
    frozen_state = dataclasses.replace(states[0], method=FROZEN)
    for task in tasks:
        frozen_state = jaxinc.learn(FROZEN, frozen_state, task)
    monkeypatch.setattr(type(method.learner), "build_forward", lambda *_: pytest.fail("ran heads"))
    uncached_state, images = dataclasses.replace(states[-1]), data.test.images[:20]
    np.testing.assert_array_equal(
        jaxinc.scores(method, uncached_state, images), jaxinc.scores(FROZEN, frozen_state, images)
    )


def test_already_learned_class_error(trained_heads):
    method, states, tasks = trained_heads
    with pytest.raises(InputError, match="already learned"):
        jaxinc.learn(method, states[1], tasks[0])

import itertools

import numpy as np
import pytest

import jaxinc
from jaxinc import InputError
from jaxinc.evaluation import protocol


@pytest.fixture(scope="module")
def results(trained_heads, data):
    """The state and the accuracy by readout, after each task."""
    method, states, tasks = trained_heads
    stages = protocol.run_protocol(method, states[0], tasks, data.test, seed=0)
    return [(state, stage.accuracy) for state, stage in stages]


def test_cached_stage_accuracy_equals_evaluate(results, data):
    for state, accuracy in results:
        assert accuracy == jaxinc.evaluate(state.method, state, data.test)


def test_new_head_cannot_improve_old_tasks(results):
    for (_, before), (_, after) in itertools.pairwise(results):
        assert after["task_given"].by_task[:-1] == before["task_given"].by_task
        assert np.all(np.less_equal(after["max_logit"].by_task[:-1], before["max_logit"].by_task))


def test_final_accuracy_exceeds_chance(results):
    _, accuracy = results[-1]
    assert accuracy["task_given"].overall > 85
    assert accuracy["fc"].overall > accuracy["max_logit"].overall > 35


def test_accuracy_matches_predicted_class_names(results, data):
    state, accuracy = results[-1]
    true_names = np.array(data.test.class_names)[data.test.labels]
    is_correct = jaxinc.predict(state.method, state, data.test.images) == true_names
    assert accuracy["gaussian"].overall == pytest.approx(100 * is_correct.mean())


def test_evaluate_without_learned_test_class_error(trained_heads):
    method, states, tasks = trained_heads
    with pytest.raises(InputError, match="None of the test classes"):
        jaxinc.evaluate(method, states[1], tasks[1])

import pytest

import jaxinc
from jaxinc import CheckpointError, InputError, Recipe
from jaxinc.data import splits
from tests.core.frozen_methods import (
    FROZEN,
    FROZEN_METHODS,
    assert_probabilities_close,
    learn_with_fixed_seeds,
)
from tests.helpers import create_tiny_method, hash_state, learn_tasks

HEADS = create_tiny_method(Recipe(1, 16, 0.05))


@pytest.fixture(scope="module")
def frozen_states(tasks, tiny_weights):
    return learn_tasks(FROZEN, tiny_weights, tasks)


@pytest.fixture(scope="module")
def heads_state(tasks, tiny_weights):
    return learn_with_fixed_seeds(HEADS, tiny_weights, tasks, [0, 1, 2])


def test_forget_equals_learning_remaining_classes(frozen_states, tasks, data, tiny_weights):
    removed = [*tasks[1].class_names, tasks[0].class_names[1]]
    remaining = [name for name in frozen_states[-1].class_names if name not in removed]
    state = jaxinc.forget(FROZEN, frozen_states[-1], removed)
    assert state.class_names == tuple(remaining)
    remaining_task = splits.select_classes(data.train, remaining, 20)
    expected = learn_tasks(FROZEN, tiny_weights, [remaining_task])[-1]
    assert_probabilities_close(state, expected, data.test.images[:100])


def test_forgetting_all_classes_leaves_no_arrays(frozen_states):
    state = jaxinc.forget(FROZEN, frozen_states[-1], frozen_states[-1].class_names)
    assert state.count_stored_bytes()["total"] == 0


def test_heads_forget_complete_task_exactly(heads_state, tasks, tiny_weights):
    state = jaxinc.forget(HEADS, heads_state, tasks[1].class_names)
    expected = learn_with_fixed_seeds(HEADS, tiny_weights, tasks, [0, 2])
    assert hash_state(state) == hash_state(expected)


def test_heads_partial_task_error(heads_state, tasks):
    with pytest.raises(InputError, match="was trained in one task with"):
        jaxinc.forget(HEADS, heads_state, tasks[0].class_names[0])


@pytest.mark.parametrize(("name", "reason"), [("ranpac", "Gram matrix"), ("slda", "covariance")])
def test_non_separable_readout_error(name, reason, tasks, tiny_weights):
    method = FROZEN_METHODS[name]
    state = learn_tasks(method, tiny_weights, tasks[:1])[-1]
    with pytest.raises(InputError, match=f"{name} cannot forget exactly: .*{reason}"):
        jaxinc.forget(method, state, state.class_names[0])


def test_method_with_memory_error(trained_heads):
    method, states, tasks = trained_heads
    with pytest.raises(InputError, match="exemplars"):
        jaxinc.forget(method, states[1], tasks[0].class_names[0])


@pytest.mark.parametrize("class_name", ["cat", 7])
def test_unlearned_class_error(class_name, frozen_states):
    with pytest.raises(InputError, match=f"{class_name!r} is not learned"):
        jaxinc.forget(FROZEN, frozen_states[1], class_name)


def test_save_after_forget_deletes_all_data_of_class(frozen_states, tasks, tiny_weights, tmp_path):
    _, first, second, *_ = frozen_states
    for state in (first, second):
        jaxinc.save(tmp_path, FROZEN, state)
    # Its arrays equal those of `first`, which `save` could mistake for an already saved state.
    forgotten = jaxinc.forget(FROZEN, second, tasks[1].class_names)
    with pytest.raises(CheckpointError, match="replace=True"):
        jaxinc.save(tmp_path, FROZEN, forgotten)
    jaxinc.save(tmp_path, FROZEN, forgotten, replace=True)
    assert [path.name for path in (tmp_path / "shared").iterdir()] == ["1"]
    assert f'"{tasks[1].class_names[0]}"\n' not in (tmp_path / "manifest.json").read_text()

    _, restored = jaxinc.restore(tmp_path, weights_dir=tiny_weights)
    assert hash_state(restored) == hash_state(first)
    with pytest.raises(CheckpointError, match="another model"):
        jaxinc.save(tmp_path, FROZEN, second)
    jaxinc.save(tmp_path, FROZEN, jaxinc.learn(FROZEN, restored, tasks[2]))

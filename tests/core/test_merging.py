import dataclasses
import shutil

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
def learn_state(tiny_weights):
    return lambda method, tasks: learn_tasks(method, tiny_weights, tasks)[-1]


@pytest.fixture(scope="module")
def frozen_state(learn_state, tasks):
    return learn_state(FROZEN, tasks[:1])


@pytest.fixture(scope="module")
def heads_state(tasks, tiny_weights):
    return learn_with_fixed_seeds(HEADS, tiny_weights, tasks, [0, 1, 2])


def test_merge_equals_learning_all_classes_together(learn_state, tasks, data):
    class_names = [name for task in tasks for name in task.class_names]
    single_class_tasks = [splits.select_classes(data.train, [n], 20) for n in class_names[::-1]]
    partitions = [], single_class_tasks[:3], single_class_tasks[3:]
    merged = jaxinc.merge(FROZEN, *(learn_state(FROZEN, partition) for partition in partitions))
    expected = learn_state(FROZEN, [splits.select_classes(data.train, class_names, 20)])
    assert_probabilities_close(merged, expected, data.test.images[:100])


@pytest.mark.parametrize("name", ["frozen", "simplecil"])
def test_merging_common_class_equals_sequential_learning(name, tasks, data, tiny_weights):
    method = FROZEN_METHODS[name]
    overlapping = splits.select_classes(data.test, [*tasks[1].class_names, tasks[0].class_names[2]])
    _, first, sequential = learn_tasks(method, tiny_weights, [tasks[0], overlapping])
    merged = jaxinc.merge(method, first, learn_tasks(method, tiny_weights, [overlapping])[-1])
    assert hash_state(merged) == hash_state(sequential)
    forgotten = jaxinc.forget(method, merged, overlapping.class_names)
    expected = jaxinc.forget(method, first, overlapping.class_names[1])
    assert hash_state(forgotten) == hash_state(expected)


def test_heads_merge_exactly(heads_state, tasks, tiny_weights):
    states = (learn_with_fixed_seeds(HEADS, tiny_weights, tasks, x) for x in ([0], [1, 2]))
    assert hash_state(jaxinc.merge(HEADS, *states)) == hash_state(heads_state)


def test_merging_state_with_itself_returns_it(heads_state):
    assert jaxinc.merge(HEADS, heads_state, heads_state) is heads_state


def test_two_heads_for_one_class_error(heads_state, learn_state, tasks):
    inverted_task = dataclasses.replace(tasks[0], images=~tasks[0].images)
    with pytest.raises(InputError, match="Both states have trained parameters"):
        jaxinc.merge(HEADS, heads_state, learn_state(HEADS, [inverted_task]))


def test_non_separable_readout_error(learn_state, tasks):
    method = FROZEN_METHODS["slda"]
    with pytest.raises(InputError, match=r"slda cannot merge exactly: .*covariance"):
        jaxinc.merge(method, learn_state(method, tasks[:1]), learn_state(method, tasks[1:2]))


def test_different_backbone_error(frozen_state):
    backbone = dataclasses.replace(frozen_state.backbone, digest="different")
    with pytest.raises(InputError, match="different backbone weights"):
        jaxinc.merge(FROZEN, frozen_state, dataclasses.replace(frozen_state, backbone=backbone))


def test_different_method_error(frozen_state, heads_state):
    with pytest.raises(InputError, match="another method"):
        jaxinc.merge(FROZEN, frozen_state, heads_state)


def test_list_of_states_error(frozen_state):
    with pytest.raises(InputError, match=r"must be a State.*got list"):
        jaxinc.merge(FROZEN, frozen_state, [frozen_state])


def test_save_after_merge_requires_matching_lineage(
    frozen_state, learn_state, tasks, data, tiny_weights, tmp_path
):
    other = learn_state(FROZEN, tasks[1:3])
    for state in (frozen_state, jaxinc.merge(FROZEN, frozen_state, other)):
        jaxinc.save(tmp_path, FROZEN, state)
    (tmp_path / "shared/2024-backup").mkdir()
    smaller = jaxinc.merge(FROZEN, frozen_state, jaxinc.forget(FROZEN, other, tasks[2].class_names))
    same_classes_task = splits.select_classes(data.test, frozen_state.class_names)
    for state in (smaller, learn_state(FROZEN, [same_classes_task, tasks[1]])):
        with pytest.raises(CheckpointError, match="another model"):
            jaxinc.save(tmp_path, FROZEN, state)

    # The next save completes an interrupted replacement's cleanup, and keeps unrelated entries.
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(shutil, "rmtree", lambda *_: 1 / 0)
        jaxinc.save(tmp_path, FROZEN, smaller, replace=True)
    jaxinc.save(tmp_path, *jaxinc.restore(tmp_path, weights_dir=tiny_weights))
    assert {path.name for path in (tmp_path / "shared").iterdir()} == {"2", "2024-backup"}

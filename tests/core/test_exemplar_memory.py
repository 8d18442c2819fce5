import numpy as np
import pytest
from sklearn.preprocessing import normalize

from jaxinc.core.exemplar_memory import Candidates, Memory
from jaxinc.core.herding import select_by_herding, select_by_herding_per_class
from jaxinc.core.state import LearnedTask, State
from jaxinc.data.task import Task


@pytest.mark.parametrize("seed", range(5))
def test_herding_matches_greedy_definition(seed):
    features = normalize(np.random.default_rng(seed).random((20, 5)))
    expected = []
    for _ in range(8):
        remaining = [row for row in range(20) if row not in expected]
        means = [features[[*expected, row]].mean(axis=0) for row in remaining]
        expected.append(remaining[np.linalg.norm(means - features.mean(axis=0), axis=1).argmin()])
    assert select_by_herding(features, 8).tolist() == expected
    assert select_by_herding(features, 3).tolist() == expected[:3]


def select_exemplars(per_class):
    """Return the indices and labels of the exemplars, for classes of 2 and 120 images."""
    features, labels = np.random.default_rng(0).random((122, 4)), np.repeat([1, 0], [120, 2])
    task = Task(["a", "b"], np.zeros((122, 1, 1, 3), np.uint8), labels)
    state = State(None, None, (LearnedTask(task.class_names, {}, {}),))
    candidates = Candidates(
        task, lambda count: select_by_herding_per_class(features, labels, count)
    )
    _, indices = Memory(per_class).add_exemplars(state, candidates)
    return indices.tolist(), labels[indices].tolist()


def test_memory_stores_at_most_per_class_exemplars():
    assert select_exemplars(3)[1] == [0, 0, 1, 1, 1]


def test_unlimited_memory_stores_all_images_with_herded_images_first():
    indices, _ = select_exemplars(None)
    assert sorted(indices) == list(range(122))
    assert indices[:102] == select_exemplars(100)[0]

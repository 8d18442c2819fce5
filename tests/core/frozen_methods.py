"""The methods that take no gradient step, and helpers for comparing their states."""

import numpy as np

import jaxinc
from jaxinc import recipes

FROZEN_METHODS = {
    "frozen": recipes.frozen("tiny", 32),
    "simplecil": recipes.simplecil("tiny", 32),
    "slda": recipes.slda("tiny", 32),
    "ranpac": recipes.ranpac("tiny", 32, width=400),
}
FROZEN = FROZEN_METHODS["frozen"]


def assert_probabilities_close(state, expected_state, images):
    """Compare probabilities by class name, since the two class orders may differ."""
    actual, expected = (
        jaxinc.assess(s.method, s, images).probabilities[:, np.argsort(s.class_names)]
        for s in (state, expected_state)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def learn_with_fixed_seeds(method, weights_dir, tasks, task_indices):
    """Learn the selected tasks, each with its index in `tasks` as the seed."""
    state = jaxinc.init(method, weights_dir=weights_dir)
    for index in task_indices:
        state = jaxinc.learn(method, state, tasks[index], index)
    return state

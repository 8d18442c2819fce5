"""`evaluate`: the accuracy of every readout of one state."""

from collections.abc import Callable

import numpy as np

from jaxinc.core import forward
from jaxinc.core.method import Method, require_matching_state
from jaxinc.core.outputs import GIVEN_TASK, Outputs, get_task_indices
from jaxinc.core.predictor import build_predictor
from jaxinc.core.state import State
from jaxinc.data.batching import split_chunks
from jaxinc.data.splits import select_classes
from jaxinc.data.task import Task
from jaxinc.evaluation import metrics
from jaxinc.evaluation.metrics import Accuracy
from jaxinc.readouts import TaskGiven
from jaxinc.runtime.execution import ExecutionConfig, resolve_execution_config
from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Labels


def evaluate(
    method: Method,
    state: State,
    test: Task,
    *,
    cache: FeatureCache | None = None,
    execution: ExecutionConfig | None = None,
) -> dict[str, Accuracy]:
    """Measure each readout's accuracy on the test images of the learned classes.

    Args:
        method: The method that produced `state`.
        state: The state to evaluate.
        test: Labelled images. Classes are matched by name, and unlearned ones are ignored.
        cache: A feature cache to read and update.
        execution: By default, the fastest configuration for this machine.

    Returns:
        The `overall`, `by_task` and `top5` accuracy in percent, by readout name. There is always
        a "task_given" entry, for which each image's task is known.

    Raises:
        InputError: If none of the test classes is learned.
    """
    require_matching_state(method, state)
    class_names = [name for name in state.class_names if name in test.class_names]
    if not class_names:
        raise InputError("None of the test classes has been learned. Check their names.")
    test, resolved = select_classes(test, class_names), resolve_execution_config(execution)

    def compute_outputs(rows: slice) -> Outputs:
        encoded = forward.encode_images(state, test.images[rows], resolved, cache)
        return forward.compute_outputs(state, encoded, resolved)

    labels = state.get_class_indices(class_names)[test.labels]
    return score_readouts(state, labels, compute_outputs, resolved)[0]


def score_readouts(
    state: State,
    labels: Labels,
    get_outputs: Callable[[slice], Outputs],
    execution: ExecutionConfig,
) -> tuple[dict[str, Accuracy], Labels]:
    """Score every readout on shared outputs.

    Args:
        state: The state to evaluate.
        labels: The true class indices.
        get_outputs: Returns the learner's outputs on a slice of the images.
        execution: The execution configuration.

    Returns:
        The accuracy by readout name, and the default readout's predicted classes.
    """
    method, task_indices = state.method, get_task_indices(state.task_sizes)
    predictors = {
        readout.name: build_predictor(method, state, readout.name, execution=execution)
        for readout in method.readouts
    }
    ranks = {name: np.empty(len(labels)) for name in (*predictors, TaskGiven.kind)}
    predicted = np.empty_like(labels)
    for rows in split_chunks(len(labels)):
        given_task = task_indices[labels[rows]].astype(np.int32)
        outputs = {**get_outputs(rows), GIVEN_TASK: given_task}
        scores = {name: p.score_outputs(outputs)["scores"] for name, p in predictors.items()}
        default_scores = scores[method.get_readout().name]
        predicted[rows] = default_scores.argmax(axis=1)
        if TaskGiven.kind not in scores:
            is_in_task = task_indices == given_task[:, None]
            scores[TaskGiven.kind] = np.where(is_in_task, default_scores, -np.inf)
        for name in ranks:
            ranks[name][rows] = metrics.compute_ranks(scores[name], labels[rows])
    accuracy = {n: metrics.compute_accuracy(ranks[n], labels, state.task_sizes) for n in ranks}
    return accuracy, predicted

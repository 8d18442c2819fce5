"""`learn`: train the learner on a task, then update the memory and fit the readouts."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Key

from jaxinc.core import forward, image_index
from jaxinc.core.exemplar_memory import Budget, Candidates, Exemplars
from jaxinc.core.learner import TrainedVariables, TrainingInputs
from jaxinc.core.method import Method, require_matching_state
from jaxinc.core.readout import ReadoutInputs
from jaxinc.core.readout_inputs import LazyOutputs, compute_exemplar_outputs
from jaxinc.core.state import LEARNER_KEY, READOUTS_KEY, LearnedTask, State
from jaxinc.data import batching
from jaxinc.data.streamed_images import hash_images
from jaxinc.data.task import Task
from jaxinc.runtime.execution import ExecutionConfig, resolve_execution_config
from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.training.snapshots import Snapshots
from jaxinc.utils import hashing
from jaxinc.utils.config import dump_config
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Tree


class TrainingResult(NamedTuple):
    """A state whose learner has the new task, and whose memory and readouts do not yet."""

    state: State
    inputs: TrainingInputs
    readout_key: Key[Array, ""]


def learn(
    method: Method,
    state: State,
    task: Task,
    key: Key[Array, ""] | int = 0,
    *,
    cache: FeatureCache | None = None,
    old_tasks: Sequence[Task] = (),
    snapshots: Snapshots | None = None,
    execution: ExecutionConfig | None = None,
) -> State:
    """Learn one task.

    Args:
        method: The method that produced `state`.
        state: The state to continue from. It is not modified.
        task: The new images. Methods that only fit readouts on a frozen backbone also accept
            learned classes, and add the images to them.
        key: A JAX random key, or an integer seed.
        cache: A feature cache to read and update.
        old_tasks: The earlier tasks, if they were streamed and the method keeps all images.
        snapshots: Where to save progress between epochs, so that the same call can resume.
        execution: By default, the fastest configuration for this machine.

    Returns:
        A new state that also has the task's classes.

    Raises:
        InputError: If a class is already learned and the method requires new classes, or the
            memory is too small.
        JaxincError: If training diverges.
    """
    execution = resolve_execution_config(execution)
    result = train_learner(method, state, task, key, execution, cache, old_tasks, snapshots)
    return update_memory_and_readouts(method, result)


def train_learner(
    method: Method,
    state: State,
    task: Task,
    key: Key[Array, ""] | int,
    execution: ExecutionConfig,
    cache: FeatureCache | None,
    old_tasks: Sequence[Task],
    snapshots: Snapshots | None,
) -> TrainingResult:
    """Run the first half of `learn`, which has the same arguments."""
    require_matching_state(method, state)
    learner, old_names = method.learner, set(state.class_names)
    new_names = tuple(name for name in task.class_names if name not in old_names)
    if learner.requires_new_classes and len(new_names) < len(task.class_names):
        raise InputError(
            f"The class {min(old_names & set(task.class_names))!r} is already learned. This method "
            "takes new classes only; the frozen method can add images to a class."
        )
    learner_key, readout_key = jax.random.split(
        jax.random.key(key) if isinstance(key, int | np.integer) else key
    )
    exemplars = []
    if method.memory:
        method.memory.require_capacity(len(old_names) + len(new_names))
        exemplars = method.memory.load_exemplars(state, old_tasks)
    if snapshots:
        namespace = json.dumps(dump_config(method), sort_keys=True)
        snapshots = dataclasses.replace(snapshots, namespace=namespace)

    inputs = TrainingInputs(task, exemplars, execution, cache, snapshots)
    if learner.adapts_backbone and not state.tasks:
        backbone = learner.adapt_backbone(state, inputs, learner_key)
        state = dataclasses.replace(state, backbone=backbone)
    inputs = inputs._replace(encoded=forward.encode_images(state, task.images, execution, cache))
    trained = _copy_to_host(learner.train(state, inputs, learner_key))
    _require_type(learner, "train", trained, TrainedVariables)
    state = dataclasses.replace(
        state,
        tasks=(*state.tasks, LearnedTask(new_names, trained.task, {})),
        shared={**state.shared, LEARNER_KEY: trained.shared} if trained.shared else state.shared,
    )
    return TrainingResult(state, inputs, readout_key)


def update_memory_and_readouts(method: Method, result: TrainingResult) -> State:
    """Run the second half of `learn`, and return the new state."""
    state, inputs, key = result
    task, outputs = inputs.task, LazyOutputs(state, inputs.encoded, inputs.execution)
    class_indices = state.get_class_indices(task.class_names)
    readout_inputs = ReadoutInputs(task.labels, class_indices, outputs, execution=inputs.execution)
    stored_outputs: Tree = {}
    if memory := method.memory:
        selection_key = jax.random.fold_in(key, 1)
        candidates = Candidates(
            task,
            lambda count: method.learner.select_exemplars(
                outputs, task.labels, count, selection_key
            ),
            {name: outputs[name] for name in method.learner.exemplar_fields},
        )
        state, indices = memory.add_exemplars(state, candidates)
        if isinstance(memory, Budget):  # It evicts old exemplars, so they are loaded again.
            exemplars = memory.load_exemplars(state)
        else:
            newest = Exemplars(task.images[indices], task.labels[indices], memory.herded_per_class)
            exemplars = [*inputs.exemplars, newest]
        exemplar_outputs, stored_outputs = compute_exemplar_outputs(
            result.state, inputs, exemplars, batching.select_rows(inputs.encoded, indices)
        )
        readout_inputs = readout_inputs._replace(exemplar_outputs=exemplar_outputs)

    readout_states = {
        readout.name: readout.fit(state.get_readout_state(readout.name), readout_inputs, key)
        for readout in method.readouts
    }
    for readout in method.readouts:
        _require_type(readout, "fit", readout_states[readout.name], dict)
    shared = {**state.shared, **stored_outputs, READOUTS_KEY: _copy_to_host(readout_states)}
    newest_task = state.tasks[-1]
    digest = newest_task.digest if newest_task.variables else hashing.hash_tree(shared)
    return dataclasses.replace(
        state,
        shared=shared,
        lineage=(*state.lineage, digest),
        image_index=image_index.merge_indexes(state.image_index, _index_images(task)),
    )


def _require_type(component: object, function_name: str, result: object, expected: type) -> None:
    if not isinstance(result, expected):
        raise InputError(
            f"{type(component).__name__}.{function_name} must return a {expected.__name__}; got "
            f"{type(result).__name__}."
        )


def _copy_to_host(tree: Tree) -> Tree:
    """A plugin may return device arrays or Python scalars. NumPy arrays are not copied."""
    return jax.tree.map(np.asarray, tree)


def _index_images(task: Task) -> image_index.ImageIndex:
    hashes, (_, height, width, _) = hash_images(task.images), task.images.shape
    return {
        name: image_index.create_class_images(
            (image_index.Fingerprint(h, h) for h in hashes[task.labels == label].tolist()),
            (height, width),
        )
        for label, name in enumerate(task.class_names)
    }

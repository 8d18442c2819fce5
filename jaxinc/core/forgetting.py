"""`forget`: removing classes exactly, for the methods that allow it."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from jaxinc.core.method import Method, require_matching_state
from jaxinc.core.readout import RetentionMasks, create_non_separable_error
from jaxinc.core.state import READOUTS_KEY, LearnedTask, State
from jaxinc.utils import hashing
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Tree


def forget(method: Method, state: State, class_names: str | Iterable[str]) -> State:
    """Remove classes, and everything that was derived from their images.

    Args:
        method: The method that produced `state`.
        state: The state to edit. It is not modified.
        class_names: One name or several. With per-task parameters, they must be whole tasks.

    Returns:
        The state that would result if these classes had never been learned.

    Raises:
        InputError: If a class is not learned, or the method cannot forget exactly.
    """
    require_separable(method, state, "forget")
    is_collection = np.iterable(class_names) and not isinstance(class_names, str)
    names = set(class_names) if is_collection else {class_names}
    if unknown := sorted(names - set(state.class_names), key=str):
        raise InputError(f"The class {unknown[0]!r} is not learned. Check its spelling.")
    if not names:
        return state

    tasks: list[LearnedTask] = []
    is_task_retained = []
    for task in state.tasks:
        remaining = tuple(name for name in task.class_names if name not in names)
        if method.learner.requires_new_classes and 0 < len(remaining) < len(task.class_names):
            removed = next(name for name in task.class_names if name in names)
            raise InputError(
                f"{removed!r} was trained in one task with {', '.join(map(repr, remaining))}. "
                "Forget all classes of that task, or use the frozen method."
            )
        # A task that only added images to learned classes remains.
        is_task_retained.append(bool(remaining or not task.class_names))
        if is_task_retained[-1]:
            tasks.append(dataclasses.replace(task, class_names=remaining))

    is_class_retained = np.array([name not in names for name in state.class_names])
    retained = RetentionMasks(is_class_retained, np.array(is_task_retained))
    shared: Tree = {}
    if is_class_retained.any():
        shared[READOUTS_KEY] = {
            readout.name: readout.forget(state.get_readout_state(readout.name), retained)
            for readout in method.readouts
        }
    else:
        tasks = []
    # The old lineage has hashes of the removed data. No saved lineage is a prefix of the new one,
    # which hashes its own length, so `save` requires replace=True.
    length = len(state.lineage) + 1
    index = {name: entry for name, entry in state.image_index.items() if name not in names}
    return dataclasses.replace(
        state,
        tasks=tuple(tasks),
        shared=shared,
        lineage=(hashing.hash_tree([length, shared]),) * length,
        image_index=index,
        bit_depth=state.bit_depth if index else None,
    )


def get_non_separable_reason(method: Method) -> str | None:
    """Return why the learner or the memory rules out `forget` and `merge`, or None."""
    if method.memory:
        return "parts of it were trained on other tasks' exemplars"
    return method.learner.non_separable_reason


def require_separable(method: Method, state: State, operation: str) -> None:
    """Raise `InputError` if the learner or the memory rules out `operation` on `state`."""
    require_matching_state(method, state)
    reason = get_non_separable_reason(method)
    if not reason and state.shared_variables:
        reason = "its tasks share trained parameters"
    if reason:
        raise create_non_separable_error("This method", operation, reason)

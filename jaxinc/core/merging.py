"""`merge`: combining states, with each image counted once."""

import contextlib
import dataclasses
import functools
import itertools

from jaxinc.core.forgetting import forget, require_separable
from jaxinc.core.image_index import ClassImages, merge_indexes
from jaxinc.core.method import Method
from jaxinc.core.state import READOUTS_KEY, State
from jaxinc.utils import hashing, text
from jaxinc.utils.errors import InputError


def merge(method: Method, state: State, *others: State, assume_disjoint: bool = False) -> State:
    """Combine states of one method that were learned separately.

    Classes are matched by name. A class in several states is combined as if by a second task,
    which for `gaussian` is a close approximation. If one state has all of another's images of a
    class, as a copy does, they count once.

    Args:
        method: The method that produced all the states.
        state: The first state. No state is modified.
        *others: The states to add.
        assume_disjoint: Declares that the states share no image, where hashes cannot show it.

    Returns:
        The state that would result if the others' tasks had followed those of `state`.

    Raises:
        InputError: If the method cannot merge exactly, the backbones differ, or shared images
            would count twice.
    """
    originals = [state, *others]
    for original in originals:
        require_separable(method, original, "merge")
        if original.backbone_digest != state.backbone_digest:
            raise InputError(
                "These states have different backbone weights or normalization, so they cannot be "
                "merged."
            )
    states = list(originals)
    # In reverse order, so that of two equal classes the earlier state's is kept.
    for index, other_index in itertools.permutations(reversed(range(len(states))), 2):
        states[index] = _drop_duplicate_classes(method, states[index], states[other_index])
    for first, second in itertools.combinations(states, 2):
        _require_disjoint_images(first, second, assume_disjoint)
    if not any(other.tasks for other in states[1:]):
        return states[0]

    non_empty = (other for other in states if other.tasks)
    merged = functools.reduce(functools.partial(_merge_pair, method), non_empty)
    digests = (hashing.hash_tree(other.lineage) for other in states[1:] if other.tasks)
    bit_depths = {original.bit_depth for original in originals} - {None}
    return dataclasses.replace(
        merged,
        lineage=(*states[0].lineage, *digests),
        bit_depth=bit_depths.pop() if len(bit_depths) == 1 else None,
    )


def _merge_pair(method: Method, first: State, second: State) -> State:
    common = set(first.class_names) & set(second.class_names)
    if common and method.learner.requires_new_classes:
        raise InputError(
            f"Both states have trained parameters for {min(common)!r}. Forget its task in one."
        )
    tasks = (
        dataclasses.replace(task, class_names=tuple(n for n in task.class_names if n not in common))
        for task in second.tasks
    )
    merged = dataclasses.replace(first, tasks=(*first.tasks, *tasks))
    class_indices = merged.get_class_indices(second.class_names)
    readout_states = {
        readout.name: readout.merge(
            first.get_readout_state(readout.name),
            second.get_readout_state(readout.name),
            class_indices,
        )
        for readout in method.readouts
    }
    index = merge_indexes(first.image_index, second.image_index)
    return dataclasses.replace(merged, shared={READOUTS_KEY: readout_states}, image_index=index)


def _drop_duplicate_classes(method: Method, state: State, other: State) -> State:
    """Return `state` without the classes whose images `other` also has, if it can forget them."""
    duplicates, unhashed = set(), set()
    for name in state.image_index.keys() & other.image_index.keys():
        entry, other_entry = state.image_index[name], other.image_index[name]
        if entry.count_shared_images(other_entry) == entry.image_count:
            duplicates.add(name)
        elif entry.image_count == other_entry.image_count and not (
            entry.has_all_hashes and other_entry.has_all_hashes
        ):
            unhashed.add(name)
    # Older formats have no hashes for some classes, so their learned arrays are compared.
    with contextlib.suppress(InputError):  # Not every method can forget.
        if unhashed and len({_hash_classes(method, s, unhashed) for s in (state, other)}) == 1:
            duplicates |= unhashed
    with contextlib.suppress(InputError):
        state = forget(method, state, duplicates)
    return state


def _hash_classes(method: Method, state: State, class_names: set[str]) -> str:
    state = forget(method, state, state.image_index.keys() - class_names)
    return hashing.hash_tree([state.class_names, state.shared, [t.arrays for t in state.tasks]])


def _require_disjoint_images(first: State, second: State, assume_disjoint: bool) -> None:
    for name in filter(second.image_index.__contains__, first.image_index):
        entry, other = first.image_index[name], second.image_index[name]
        if shared_count := entry.count_shared_images(other):
            raise InputError(
                f"Two of the models learned the same {text.format_count(shared_count, 'image')} of "
                f"{name!r}, which a merge would count twice. Instead, learn one model's images "
                "into the other; or, if the method can, forget that class in one of them first."
            )
        if assume_disjoint:
            continue
        if not (entry.has_all_hashes and other.has_all_hashes):
            cause = "one was stored without image hashes"
        elif entry.image_shape != other.image_shape and not (
            _has_file_hashes(entry) and _has_file_hashes(other)
        ):
            cause = "they hashed its images at different sizes"
        else:
            continue
        raise InputError(
            f"Two of the models have the class {name!r}, and {cause}, so shared images would count "
            "twice undetected. If they share none, add --assume_disjoint (assume_disjoint=True). "
            "Otherwise, forget that class in one of them first."
        )


def _has_file_hashes(entry: ClassImages) -> bool:
    return any(file_hash != pixel_hash for file_hash, pixel_hash in entry.list_fingerprints())

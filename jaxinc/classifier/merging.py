"""Merging stored models, after checking that their methods and labels are compatible."""

import collections
import itertools
from collections.abc import Sequence

from jaxinc.classifier.learning import describe_label_conflict
from jaxinc.classifier.store import Model
from jaxinc.core.merging import merge
from jaxinc.core.state import State
from jaxinc.data.labels.grouping import require_distinct_spellings
from jaxinc.storage import json_io
from jaxinc.utils import text
from jaxinc.utils.errors import InputError


def merge_models(
    models: Sequence[Model], distinct_labels: bool, assume_disjoint: bool
) -> tuple[State, tuple[str, ...]]:
    """Merge the states of `models`.

    Args:
        models: Models with equal methods.
        distinct_labels: Whether labels such as "Cat" and "cat" are different classes.
        assume_disjoint: Whether to assume that no image is in two models, if hashes cannot show it.

    Returns:
        The merged state, which is `models[0].state` itself if the others add nothing, and warnings.

    Raises:
        InputError: If the methods differ, two labels are ambiguous, or the merge would be inexact.
    """
    method, states = models[0].method, [model.state for model in models]
    for other in models[1:]:
        if differences := json_io.describe_differences(
            json_io.to_json(method), json_io.to_json(other.method)
        ):
            raise InputError(
                f"These models cannot be merged, since their methods differ: {differences[0]:.200}."
                " Learn them with the same method, backbone, image_size and options."
            )
    warnings = []
    for first, second in itertools.combinations(states, 2):
        if not distinct_labels:
            _require_unambiguous_labels(first, second)
        warnings += _find_label_conflicts(first, second)
    return merge(method, *states, assume_disjoint=assume_disjoint), tuple(warnings)


def _require_unambiguous_labels(first: State, second: State) -> None:
    """Compare labels across the models only, since similar labels in one model are deliberate."""
    only_in_first = first.image_index.keys() - second.image_index.keys()
    only_in_second = second.image_index.keys() - first.image_index.keys()
    normalized_labels = set(map(text.normalize_label, only_in_first))
    similar = [name for name in only_in_second if text.normalize_label(name) in normalized_labels]
    require_distinct_spellings(only_in_first, similar)


def _find_label_conflicts(first: State, second: State) -> list[str]:
    """Describe the images that only `first` has in one class, and only `second` in another."""
    first_pairs, second_pairs = (
        {
            (fingerprint.pixel_hash, name)
            for name, entry in state.image_index.items()
            for fingerprint in entry.list_fingerprints()
        }
        for state in (first, second)
    )
    label_by_hash = dict(first_pairs - second_pairs)
    conflict_counts = collections.Counter(
        (label_by_hash[pixel_hash], name)
        for pixel_hash, name in second_pairs - first_pairs
        if pixel_hash in label_by_hash
    )
    return [
        describe_label_conflict(name, other_name, image_count)
        for (name, other_name), image_count in sorted(conflict_counts.items())
    ]

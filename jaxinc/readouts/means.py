"""Nearest-mean readouts, which compare an image's features with stored means of unit length."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key

from jaxinc.core.outputs import OutputLayout, Outputs, normalize_rows
from jaxinc.core.readout import Readout, ReadoutInputs, RetentionMasks, register_readout
from jaxinc.readouts.rules import restrict_to_task
from jaxinc.utils.types import Labels, Tree

# `ClassMean` pads each task's means to a multiple of this, so that most tasks keep the shapes.
_TASK_SIZE_MULTIPLE = 16


class _PerTaskMeansReadout(Readout):
    """Base class for means that are computed once, in the feature space of their task's head."""

    required_outputs = frozenset({"logits", "task_features"})
    supports_padding = True

    def merge(self, stored: Tree, other: Tree, class_indices: Labels) -> Tree:
        return _concatenate_means(stored, other)


@register_readout("task_mean")
class TaskMean(_PerTaskMeansReadout):
    """Selects the head with the nearest task mean, and predicts its largest logit."""

    def fit(self, stored: Tree, inputs: ReadoutInputs, key: Key[Array, ""]) -> Tree:
        features = inputs.outputs["task_features"][:, -1]
        return _concatenate_means(stored, _compute_means(features, np.zeros_like(inputs.labels)))

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        return _build_task_selection_params(stored["means"][:, None], layout)

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        return _restrict_to_nearest_task(params, outputs)

    def forget(self, stored: Tree, retained: RetentionMasks) -> Tree:
        return {"means": stored["means"][retained.tasks]}


class _ClassMeansReadout(_PerTaskMeansReadout):
    """Base class for readouts that store one mean per class."""

    def fit(self, stored: Tree, inputs: ReadoutInputs, key: Key[Array, ""]) -> Tree:
        features = inputs.outputs["task_features"][:, -1]
        return _concatenate_means(stored, _compute_means(features, inputs.labels))

    def forget(self, stored: Tree, retained: RetentionMasks) -> Tree:
        return {"means": stored["means"][retained.classes]}


@register_readout("class_mean")
class ClassMean(_ClassMeansReadout):
    """Selects the head with the nearest class mean, and predicts its largest logit."""

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        padded_size = _TASK_SIZE_MULTIPLE * math.ceil(max(layout.task_sizes) / _TASK_SIZE_MULTIPLE)
        by_task = np.split(stored["means"], np.cumsum(layout.task_sizes[:-1], dtype=int))
        # Repeating a task's means does not change which task has the nearest mean.
        means = np.stack([rows[np.arange(padded_size) % len(rows)] for rows in by_task])
        return _build_task_selection_params(means, layout)

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        return _restrict_to_nearest_task(params, outputs)


@register_readout("mean_mode")
class MeanMode(_ClassMeansReadout):
    """Predicts by plurality: each feature votes for the class whose mean is nearest in it.

    A score is the vote count, plus a fraction that breaks ties by the L1 distance to the mean.
    """

    required_outputs = frozenset({"task_features"})

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        # A padding class is infinitely far from every image, so it receives no vote.
        means = layout.pad_classes(stored["means"], value=np.inf)
        return {"means": means, "task_indices": layout.task_indices}

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        def count_votes(features: Float[Array, "tasks width"]) -> tuple[Array, Array]:
            distances = jnp.abs(features[params["task_indices"]] - params["means"])
            is_nearest = distances == distances.min(axis=0, keepdims=True)
            return is_nearest.sum(axis=1), distances.sum(axis=1)

        # One image at a time: the distances of a batch would have shape [images, classes, width].
        vote_counts, l1_distances = jax.lax.map(count_votes, outputs["task_features"])
        scores = vote_counts + 1 / (2 + l1_distances)
        # In float32, the sum can round the tie-breaking terms of two classes to the same value.
        # Increasing the winner's score by a rounding error keeps the argmax exact.
        has_most_votes = vote_counts == vote_counts.max(axis=1, keepdims=True)
        winners = jnp.where(has_most_votes, l1_distances, jnp.inf).argmin(axis=1)
        is_winner = jnp.arange(scores.shape[1])[None] == winners[:, None]
        return jnp.where(is_winner, scores * (1 + np.finfo(np.float32).eps), scores)


@register_readout("exemplar_mean")
class ExemplarMean(Readout):
    """iCaRL's nearest mean of exemplars (Rebuffi et al., 2017). Its scores are cosines.

    Every task changes the shared network's features, so all means are recomputed after each.
    """

    required_outputs = frozenset({"features", "exemplar_features"})
    supports_padding = True
    logit_scale = 30

    def fit(self, stored: Tree, inputs: ReadoutInputs, key: Key[Array, ""]) -> Tree:
        return _compute_means(*inputs.exemplar_outputs["features"])

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        return {"means": layout.pad_classes(stored["means"])}

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        return outputs["features"] @ params["means"].T


def _compute_means(features: Float[np.ndarray, "images width"], groups: Labels) -> Tree:
    """Return the state with each group's mean, scaled to unit length as in iCaRL."""
    means = np.stack([features[groups == group].mean(axis=0) for group in np.unique(groups)])
    return {"means": normalize_rows(means)}


def _concatenate_means(stored: Tree, other: Tree) -> Tree:
    return {"means": np.concatenate([stored["means"], other["means"]])} if stored else other


def _build_task_selection_params(
    means: Float[np.ndarray, "tasks means width"], layout: OutputLayout
) -> Tree:
    return {
        "means": layout.pad_tasks(means),
        "is_task": np.arange(layout.task_capacity) < len(layout.task_sizes),
        "task_indices": layout.task_indices,
    }


def _restrict_to_nearest_task(params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
    # Among unit vectors, the nearest has the largest dot product.
    cosines = jnp.einsum("itw,tmw->itm", outputs["task_features"], params["means"]).max(axis=2)
    nearest_tasks = jnp.where(params["is_task"][None], cosines, -jnp.inf).argmax(axis=1)
    return restrict_to_task(outputs["logits"], params["task_indices"], nearest_tasks)

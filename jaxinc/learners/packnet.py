"""PackNet (Mallya and Lazebnik, 2018)."""

import functools
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from pydantic import PositiveFloat

from jaxinc.core.learner import register_learner
from jaxinc.core.outputs import Outputs
from jaxinc.core.state import State
from jaxinc.learners.classifier_network import ClassifierNetwork, Loss, apply_network
from jaxinc.learners.end_to_end import select_batch_size
from jaxinc.learners.shared_network import AUXILIARY_STATE_KEY, SharedNetworkLearner, TaskContext
from jaxinc.nn.encoder import Encoder
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.training.grouped_cross_entropy import GroupedCrossEntropy, make_softmax_groups
from jaxinc.training.linear import round_up_class_count
from jaxinc.utils.config import OpenFraction
from jaxinc.utils.functional import bind
from jaxinc.utils.types import Tree

_UNASSIGNED = 0
# Masked kernels are transformed once per batch, which takes long for a pretrained network.
_MIN_PRETRAINED_BATCH_SIZE = 64


@register_learner("packnet")
class PackNet(SharedNetworkLearner):
    """Trains the unassigned weights, assigns the largest to the task, and retrains those.

    The auxiliary state has each weight's task number, counted from 1.

    Attributes:
        pruned: The fraction of each kernel's unassigned weights that stays unassigned.
        retrain_epoch_fraction: The retraining phase's epochs, relative to the first phase's.
        retrain_learning_rate_scale: Its learning rate, relative to the first phase's.
    """

    pruned: OpenFraction = 0.75
    retrain_epoch_fraction: PositiveFloat = 0.5
    retrain_learning_rate_scale: PositiveFloat = 0.1
    changes_old_outputs: ClassVar[bool] = False

    @property
    def provided_outputs(self) -> frozenset[str]:
        return frozenset({"logits", "task_features"})

    def train_task(self, context: TaskContext) -> Tree:
        task_number = context.task_indices[-1] + 1
        loss = Loss(GroupedCrossEntropy(make_softmax_groups(~context.is_old)))
        assignments = context.auxiliary_state or jax.tree.map(
            lambda x: np.full(x.shape, _UNASSIGNED, np.uint8), context.network.encoder_params
        )

        def train_assigned(context: TaskContext, assignment: int) -> ClassifierNetwork:
            mask = jax.tree.map(lambda x: x == assignment, assignments)
            return context.train(
                loss, context.examples, trainable_mask=mask, freeze_batch_stats=task_number > 1
            )

        network = train_assigned(context, _UNASSIGNED)
        assign = functools.partial(self._assign_weights, task_number)
        assignments = jax.tree.map_with_path(assign, assignments, network.encoder_params)
        pruned = _mask_params(np.where, network.encoder_params, assignments, task_number)
        retraining = context.create_next_phase(
            network.replace_params(**pruned),
            self.retrain_epoch_fraction,
            self.retrain_learning_rate_scale,
        )
        network = train_assigned(retraining, task_number)
        # Weight decay has shrunk the old classes' weights, although they have no loss.
        classifier = jax.tree.map(
            functools.partial(np.where, context.is_old),
            context.network.classifier,
            network.classifier,
        )
        variables = network.replace_params(classifier=classifier).variables
        return {**variables, AUXILIARY_STATE_KEY: assignments}

    def build_forward(self, state: State, execution: ExecutionConfig, first_task: int) -> Program:
        network, boundaries = self.get_network(state, execution), np.cumsum([0, *state.task_sizes])
        params = {
            "variables": network.resize_classifier(round_up_class_count(boundaries[-1])).variables,
            "assignments": state.shared_variables[AUXILIARY_STATE_KEY],
            "task_numbers": list(np.arange(first_task, len(state.tasks), dtype=np.int32) + 1),
        }
        # Weights are masked in each call, so the device holds one network for all tasks.
        run_task = execution.compile(bind(_apply_masked_network, network.encoder))
        join_tasks = execution.compile(bind(_join_tasks, tuple(boundaries[first_task:].tolist())))

        def apply(params: Tree, images: Array) -> Outputs:
            weights = params["variables"], params["assignments"]
            return join_tasks([run_task(*weights, n, images) for n in params["task_numbers"]])

        batch_size = select_batch_size(network.encoder.image_size, execution)
        if not network.is_from_scratch:
            batch_size = max(batch_size, _MIN_PRETRAINED_BATCH_SIZE)
        return Program(execution.device_group.replicate(params), apply, batch_size)

    def _assign_weights(
        self, task_number: int, path: Tree, assignments: Int[np.ndarray, "..."], weights: np.ndarray
    ) -> Int[np.ndarray, "..."]:
        unassigned = np.flatnonzero(assignments == _UNASSIGNED)
        # Biases and normalization parameters all go to the first task.
        pruned_count = math.floor(self.pruned * len(unassigned)) if path[-1].key == "kernel" else 0
        by_magnitude = unassigned[np.abs(weights.flat[unassigned]).argsort(kind="stable")]
        result = assignments.astype(np.min_scalar_type(task_number))
        result.flat[by_magnitude[pruned_count:]] = task_number
        return result


def _mask_params(where: Any, params: Tree, assignments: Tree, task_number: Any) -> Tree:
    """Zero the weights that tasks 1 to `task_number` do not own."""
    return jax.tree.map(
        lambda owner, x: where((owner != _UNASSIGNED) & (owner <= task_number), x, 0),
        assignments,
        {name: params[name] for name in assignments},
    )


def _apply_masked_network(
    encoder: Encoder, variables: Tree, assignments: Tree, task_number: Array, images: Array
) -> Outputs:
    params = variables["params"]
    masked = {**params, **_mask_params(jnp.where, params, assignments, task_number)}
    return apply_network(encoder, {**variables, "params": masked}, images)


def _join_tasks(boundaries: tuple[int, ...], results: list[Outputs]) -> Outputs:
    logits = [x["logits"][:, boundaries[i] : boundaries[i + 1]] for i, x in enumerate(results)]
    return {
        "logits": jnp.concatenate(logits, axis=1),
        "task_features": jnp.stack([x["features"] for x in results], axis=1),
    }

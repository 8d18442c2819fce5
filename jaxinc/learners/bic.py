"""Bias correction (Wu et al., 2019)."""

from typing import Annotated

import jax
import numpy as np
import pydantic
from jaxtyping import Array, Bool, Float, Key

from jaxinc.core.exemplar_memory import Budget, Memory
from jaxinc.core.learner import register_learner
from jaxinc.core.outputs import Outputs, get_task_indices
from jaxinc.core.state import State
from jaxinc.learners.classifier_network import Loss
from jaxinc.learners.shared_network import AUXILIARY_STATE_KEY, SharedNetworkLearner, TaskContext
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.training.grouped_cross_entropy import GroupedCrossEntropy, make_softmax_groups
from jaxinc.training.linear import resize_last_axis, round_up_class_count
from jaxinc.training.loop import create_host_generator
from jaxinc.training.losses import compute_cross_entropy
from jaxinc.training.optimizers import Recipe
from jaxinc.training.phase import TrainingPhase
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Tree

_CORRECTION_RECIPE = Recipe(1, 256, 0.3, "cosine", min_steps=1000, optimizer="adam")
_IDENTITY = {"scale": np.ones((), np.float32), "shift": np.zeros((), np.float32)}


@register_learner("bic")
class BiC(SharedNetworkLearner):
    """Trains with distillation, then fits a scale and shift of the new logits on held-out images.

    Attributes:
        temperature: The distillation temperature.
        holdout_interval: One exemplar in this many is held out.
        correction_recipe: The optimizer and schedule of the scale and shift.
    """

    temperature: pydantic.PositiveFloat = 2.0
    holdout_interval: Annotated[int, pydantic.Field(ge=2)] = 10
    correction_recipe: Recipe = _CORRECTION_RECIPE

    @property
    def provided_outputs(self) -> frozenset[str]:
        return super().provided_outputs | {"corrected_logits"}

    def validate_memory(self, memory: Memory | Budget | None) -> None:
        if not memory:
            raise InputError("Learner 'bic' requires a memory, such as Budget(2000); got None.")

    def train_task(self, context: TaskContext) -> Tree:
        examples, old_fraction = context.add_teacher_logits(), context.is_old.mean()
        if context.auxiliary_state:
            is_previous = context.task_indices == context.task_indices[-1] - 1
            logits = _correct_logits(context.auxiliary_state, is_previous, examples.teacher_logits)
            examples = examples._replace(teacher_logits=logits)
        is_held_out = select_holdout(context, self.holdout_interval)
        loss = Loss(
            GroupedCrossEntropy(np.zeros_like(context.task_indices), 1 - old_fraction),
            GroupedCrossEntropy(
                make_softmax_groups(context.is_old), old_fraction, self.temperature
            ),
        )
        network = context.train(loss, examples.select(np.flatnonzero(~is_held_out)))
        if not is_held_out.any():
            return {**network.variables, AUXILIARY_STATE_KEY: _IDENTITY}

        images, labels, _ = examples.select(np.flatnonzero(is_held_out))
        padding = (0, round_up_class_count(network.class_count) - network.class_count)
        logits = network.compute_outputs(images)["logits"]
        fitted = context.inputs.run_phase(
            TrainingPhase(_compute_correction_loss, self.correction_recipe),
            {"params": _IDENTITY},
            np.pad(~context.is_old, padding),
            (np.pad(logits, [(0, 0), padding], constant_values=-1e9), labels),
            jax.random.fold_in(context.key, 1),
        )
        return {**network.variables, AUXILIARY_STATE_KEY: fitted["params"]}

    def build_forward(self, state: State, execution: ExecutionConfig, first_task: int) -> Program:
        network = super().build_forward(state, execution, first_task)
        is_new = get_task_indices(state.task_sizes) == len(state.tasks) - 1
        is_new = resize_last_axis(is_new, round_up_class_count(len(is_new)))
        correction = state.shared_variables[AUXILIARY_STATE_KEY], is_new
        correct_logits = execution.compile(_correct_logits)

        def apply(params: Tree, images: Array) -> Outputs:
            outputs = network.apply(params["network"], images)
            corrected = correct_logits(*params["correction"], outputs["logits"])
            return {**outputs, "corrected_logits": corrected}

        replicated = execution.device_group.replicate(correction)
        params = {"network": network.params, "correction": replicated}
        return Program(params, apply, network.batch_size)


def select_holdout(context: TaskContext, interval: int) -> Bool[np.ndarray, " examples"]:
    """Select every `interval`-th exemplar, and as many images of each new class.

    No class's only image is selected.
    """
    labels, generator = context.examples.labels, create_host_generator(context.key)
    is_held_out = np.zeros(len(labels), bool)
    for label in np.flatnonzero(context.is_old):
        # Selecting by herding rank holds out the same exemplars in every later task.
        is_held_out[np.flatnonzero(labels == label)[1::interval]] = True
    per_class = np.bincount(labels[is_held_out]).max(initial=0)
    for label in np.flatnonzero(~context.is_old):
        indices = generator.permutation(np.flatnonzero(labels == label))
        is_held_out[indices[: min(per_class, len(indices) // 2)]] = True
    # Fitted on old classes only, the correction would suppress the new classes entirely.
    return is_held_out & (~context.is_old[labels[is_held_out]]).any()


def _correct_logits(correction: Tree, is_new: Bool[np.ndarray, " classes"], logits: Tree) -> Tree:
    return logits + is_new[None] * ((correction["scale"] - 1) * logits + correction["shift"])


def _compute_correction_loss(
    variables: Tree, is_new: Tree, batch: Tree, keys: Key[Array, " batch"], axis_name: str | None
) -> tuple[Float[Array, ""], Tree]:
    logits, labels = batch
    return compute_cross_entropy(_correct_logits(variables["params"], is_new, logits), labels), {}

"""A new ResNet for each task, with lateral connections (Siddiqui and Park, 2021)."""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key

from jaxinc.core.learner import TrainedVariables, TrainingInputs, register_learner
from jaxinc.core.state import State
from jaxinc.learners import column_stacks
from jaxinc.learners.end_to_end import EndToEndLearner, run_augmented_phases
from jaxinc.learners.negatives import append_negatives
from jaxinc.nn.backbones.column import Architecture, Column
from jaxinc.nn.layers.common import BATCH_STATS, TrainingMode
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.training.linear import round_up_class_count
from jaxinc.training.losses import compute_cross_entropy
from jaxinc.training.phase import TrainingPhase
from jaxinc.utils.functional import bind
from jaxinc.utils.types import Tree


@register_learner("columns")
class Columns(EndToEndLearner):
    """Trains a column for each task from scratch, and then freezes it.

    Attributes:
        lateral: Whether a column shares the first column's stem, and reads its predecessor's
            feature maps. Otherwise each column is an independent network.
    """

    backbone: Architecture
    lateral: bool = True
    changes_old_outputs: ClassVar[bool] = False

    @property
    def provided_outputs(self) -> frozenset[str]:
        return frozenset({"logits", "task_features", "column_features"})

    @property
    def non_separable_reason(self) -> str | None:
        return "each column reads the columns before it" if self.lateral else None

    def train(self, state: State, inputs: TrainingInputs, key: Key[Array, ""]) -> TrainedVariables:
        images, labels = append_negatives(inputs.task, inputs.exemplars)
        class_count = len(inputs.task.class_names)
        column = Column(
            self.backbone, round_up_class_count(class_count), execution=inputs.execution
        )
        earlier_columns = [task.variables for task in state.tasks] if self.lateral else []
        frozen = {
            # A single class is trained against its negatives, which have the label 1.
            "class_mask": np.arange(column.class_count) < max(class_count, 2),
            "context": column_stacks.select_stem_and_predecessors(self.backbone, earlier_columns),
        }
        keys = jax.random.split(key, 1 + len(self.augmentations))
        transform = bind(_compute_column_inputs, column.clone(class_count=1))
        batch_shape = jax.ShapeDtypeStruct((1, *images.shape[1:]), np.uint8)
        input_shapes, _ = jax.eval_shape(transform, frozen, (batch_shape, None), None)
        # Not under jit, which would compile a random generator for each of the many kernels.
        initial: Tree = column.lazy_init(keys[0], *input_shapes)
        trained = run_augmented_phases(
            inputs,
            TrainingPhase(bind(_compute_loss, column), self.recipe, transform),
            self.augmentations,
            initial,
            frozen,
            (images, labels),
            keys[1:],
            has_new_batch_stats=True,
        )
        trained["params"]["classifier"] = jax.tree.map(
            functools.partial(_remove_padding, class_count), trained["params"]["classifier"]
        )
        return TrainedVariables(trained)

    def build_forward(self, state: State, execution: ExecutionConfig, first_task: int) -> Program:
        column = Column(self.backbone, execution=execution)
        columns = [task.variables for task in state.tasks]
        return column_stacks.build_program(column, columns, first_task, self.lateral)


def _compute_column_inputs(
    column: Column, frozen: Tree, batch: Tree, keys: Key[Array, " batch"]
) -> Tree:
    """Replace the images by the new column's input and its predecessor's feature maps."""
    (images, labels), context = batch, frozen["context"]
    x = column_stacks.run_shared_stem(column, context["stem"], images)
    laterals: list[FeatureMap] = []
    for predecessor in context["predecessors"]:
        laterals, _ = column_stacks.run_stack(column, predecessor, x, laterals)
    return (x, laterals), labels


def _compute_loss(
    column: Column,
    variables: Tree,
    frozen: Tree,
    batch: Tree,
    keys: Key[Array, " batch"],
    axis_name: str | None,
) -> tuple[Float[Array, ""], Tree]:
    column_inputs, labels = batch
    column = column.clone(training=TrainingMode(axis_name))
    logits, updated = column.apply(variables, *column_inputs, mutable=[BATCH_STATS])
    logits = jnp.where(frozen["class_mask"][None], logits, -jnp.inf)
    return compute_cross_entropy(logits, labels), updated


def _remove_padding(
    class_count: int, array: Float[np.ndarray, "... padded"]
) -> Float[np.ndarray, "... classes"]:
    if class_count == 1:  # Its logit is half its margin over the negatives' logit.
        return (array[..., :1] - array[..., 1:2]) / 2
    return array[..., :class_count].copy()

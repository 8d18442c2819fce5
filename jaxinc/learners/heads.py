"""A head for each task on a frozen backbone (Hafeez, 2020)."""

import functools
from typing import Annotated, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key
from pydantic import PositiveFloat, PositiveInt

from jaxinc.core.learner import TrainedVariables, TrainingInputs, register_learner
from jaxinc.core.state import State
from jaxinc.data.augmentation import Shift
from jaxinc.learners import head_stacks
from jaxinc.learners.frozen_backbone import FrozenBackboneLearner
from jaxinc.learners.negatives import append_negatives
from jaxinc.nn import features
from jaxinc.nn.encoder import Encoder
from jaxinc.nn.layers.common import BATCH_STATS, debias_batch_stats
from jaxinc.nn.layers.head import Head, HeadInitialization
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.training import losses
from jaxinc.training.optimizers import Recipe
from jaxinc.training.phase import TrainingPhase
from jaxinc.utils.config import DropoutRate, stored_as
from jaxinc.utils.functional import bind
from jaxinc.utils.types import Tree


@register_learner("heads")
class Heads(FrozenBackboneLearner):
    """Trains a convolutional head on each task's feature maps, and then freezes it.

    Attributes:
        recipe: The optimizer and schedule of each head.
        augment: Whether every step runs the backbone on new crops, instead of using cached maps.
        initialization: "torch" for PyTorch's default weights, or "quiet" for smaller ones.
        confidence: Whether each head also learns a confidence (DeVries and Taylor, 2018).
        width: The channels of each head's convolution.
        dropout_rate: The dropout rate before each head's classifier.
        confidence_budget: The mean confidence penalty that training maintains.
    """

    recipe: Recipe
    augment: bool = False
    initialization: Annotated[HeadInitialization, stored_as("start")] = "quiet"
    confidence: bool = False
    width: PositiveInt = 512
    dropout_rate: DropoutRate = 0.5
    confidence_budget: PositiveFloat = 0.3
    changes_old_outputs: ClassVar[bool] = False
    forward_input: ClassVar[Literal["pooled", "maps"]] = "maps"

    @property
    def provided_outputs(self) -> frozenset[str]:
        optional = {"confidence"} if self.confidence else set()
        return frozenset({"pooled", "logits", "task_features", *optional})

    @property
    def non_separable_reason(self) -> None:
        return None

    def build_head(self, class_count: int, execution: ExecutionConfig) -> Head:
        """Return the Flax module of one head."""
        settings = self.width, self.confidence, self.initialization, self.dropout_rate
        return Head(class_count, *settings, execution)

    def train(self, state: State, inputs: TrainingInputs, key: Key[Array, ""]) -> TrainedVariables:
        backbone, execution = state.pretrained, inputs.execution
        maps = inputs.encoded.forward_inputs
        images, labels = append_negatives(inputs.task, inputs.exemplars)
        if self.augment:
            transform = bind(_compute_augmented_maps, backbone.get_encoder(execution))
            frozen, examples = backbone.get_device_variables(execution), images
        else:
            transform, frozen, examples = None, {}, maps
            if len(negatives := images[len(maps) :]):
                negative_maps = features.extract_maps(backbone, negatives, execution, inputs.cache)
                examples = np.concatenate([maps, negative_maps])

        init_key, fit_key = jax.random.split(key)
        head = self.build_head(len(inputs.task.class_names), execution)
        initial = _init_head(head, init_key, maps[:1])
        if self.confidence:
            initial["penalty_weight"] = np.float32(losses.INITIAL_PENALTY_WEIGHT)
        loss_fn = bind(_compute_loss, head, self.confidence_budget)
        phase = TrainingPhase(loss_fn, self.recipe, transform)
        trained = inputs.run_phase(phase, initial, frozen, (examples, labels), fit_key)
        return TrainedVariables(
            debias_batch_stats(trained, initial, phase.count_steps(len(labels)))
        )

    def build_forward(self, state: State, execution: ExecutionConfig, first_task: int) -> Program:
        task_sizes = state.task_sizes[first_task:]
        heads = [task.variables for task in state.tasks[first_task:]]
        head = self.build_head(max(task_sizes), execution)
        map_shape = features.get_feature_shapes(state.pretrained, execution, state.image_shape).maps
        return head_stacks.build_program(head, heads, task_sizes, map_shape)


@functools.partial(jax.jit, static_argnums=0)
def _init_head(head: Head, key: Key[Array, ""], maps: Float[Array, "1 rows columns ins"]) -> Tree:
    return head.init(key, maps)


def _split_keys(keys: Key[Array, " batch"]) -> Key[Array, "3 batch"]:
    """Return each example's keys for cropping, dropout and the confidence loss."""
    return jax.vmap(lambda key: jax.random.split(key, 3))(keys).T


def _compute_augmented_maps(
    encoder: Encoder, frozen: Tree, batch: Tree, keys: Key[Array, " batch"]
) -> Tree:
    images, labels = batch
    return encoder.apply(frozen, jax.vmap(Shift())(images, _split_keys(keys)[0])).maps, labels


def _compute_loss(
    head: Head,
    confidence_budget: float,
    variables: Tree,
    frozen: Tree,
    batch: Tree,
    keys: Key[Array, " batch"],
    axis_name: str | None,
) -> tuple[Float[Array, ""], Tree]:
    (maps, labels), (_, dropout_keys, loss_keys) = batch, _split_keys(keys)
    head_variables = {name: variables[name] for name in ("params", BATCH_STATS)}
    (logits, _, confidence), updated = head.apply(
        head_variables, maps, dropout_keys, axis_name, mutable=[BATCH_STATS]
    )
    if head.class_count == 1:
        # A softmax keeps a head's logits centered on zero. Negating the logit does the same here.
        logits = jnp.concatenate([logits, -logits], axis=1)
    if not head.has_confidence:
        return losses.compute_cross_entropy(logits, labels), updated
    weight = variables["penalty_weight"]
    loss, weight = losses.compute_confidence_loss(
        logits, confidence, labels, weight, loss_keys, axis_name, confidence_budget
    )
    return loss, {**updated, "penalty_weight": weight}

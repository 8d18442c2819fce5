"""The base class of learners that take gradients through a network, from augmented images."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Annotated

import jax
import pydantic
from jaxtyping import Array, Key, UInt8

from jaxinc.core.learner import Learner, TrainingInputs
from jaxinc.core.outputs import Outputs
from jaxinc.core.state import State
from jaxinc.data.augmentation import Augmentation
from jaxinc.nn.backbones.column import Architecture, Column
from jaxinc.nn.backbones.loading import Backbone, CustomBackbone, LoadedBackbone
from jaxinc.nn.encoder import Encoder, Preprocessing
from jaxinc.nn.layers.common import debias_batch_stats
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.training.optimizers import Recipe
from jaxinc.training.phase import TrainingPhase
from jaxinc.utils.config import config_class, stored_as
from jaxinc.utils.errors import InputError
from jaxinc.utils.functional import bind
from jaxinc.utils.types import Tree


@config_class
class EndToEndLearner(Learner):
    """A subclass implements `train`, and either `forward` or `build_forward`.

    Attributes:
        backbone: An `Architecture` to train from scratch, or a pretrained `Backbone`.
        recipe: The optimizer and schedule of each task.
        augmentations: The recipe runs once with each of these, in order.
    """

    backbone: Architecture | Backbone
    recipe: Recipe
    augmentations: Annotated[
        tuple[Augmentation, ...], pydantic.Field(min_length=1), stored_as("stages")
    ]

    def __post_init__(self) -> None:
        if isinstance(self.backbone, Backbone) and self.backbone.mirror:
            raise InputError("mirror must be False for an end-to-end learner; got True.")

    def load_backbone(
        self, weights_dir: str | os.PathLike[str] | None, custom: CustomBackbone | None
    ) -> LoadedBackbone | None:
        if isinstance(self.backbone, Backbone):
            return self.backbone.load(weights_dir, custom)
        if weights_dir or custom:
            raise InputError("This method trains from scratch. Omit weights_dir and backbone.")
        return None

    def build_encoder(self, state: State, execution: ExecutionConfig) -> Encoder:
        """Return the backbone's module and preprocessing. From scratch, it outputs vectors."""
        if isinstance(self.backbone, Backbone):
            return state.pretrained.get_encoder(execution)
        module = Column(self.backbone, 0, execution=execution)
        return Encoder(module, Preprocessing(), self.backbone.image_size, execution)

    def get_forward_params(self, state: State) -> Tree:
        """Return the arrays for `forward`: by default "backbone", "shared" and "tasks"."""
        return {
            "backbone": state.backbone.variables if state.backbone else {},
            "shared": state.shared_variables,
            "tasks": [task.variables for task in state.tasks],
        }

    def forward(
        self, encoder: Encoder, params: Tree, images: UInt8[Array, "batch height width 3"]
    ) -> Outputs:
        """Compute the outputs of all tasks, as a pure function that treats each image separately.

        Args:
            encoder: The result of `build_encoder`.
            params: The result of `get_forward_params`.
            images: Images before `encoder.preprocess`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward or build_forward.")

    def build_forward(self, state: State, execution: ExecutionConfig, first_task: int) -> Program:
        assert first_task == 0, "changes_old_outputs=False requires its own build_forward"
        encoder = self.build_encoder(state, execution)
        return Program(
            execution.device_group.replicate(self.get_forward_params(state)),
            execution.compile(bind(type(self).forward, self, encoder)),
            select_batch_size(encoder.image_size, execution),
        )


def run_augmented_phases(
    inputs: TrainingInputs,
    phase: TrainingPhase,
    augmentations: Sequence[Augmentation],
    variables: Tree,
    frozen: Tree,
    examples: Tree,
    keys: Key[Array, " augmentations"],
    has_new_batch_stats: bool = False,
) -> Tree:
    """Run `phase` once per augmentation, which applies before the phase's own transform.

    Args:
        inputs: The task's training inputs.
        phase: The phase.
        augmentations: Usually the learner's.
        variables: The initial variables.
        frozen: Arrays that are only read.
        examples: A tuple or named tuple whose first item is the images.
        keys: One key per augmentation.
        has_new_batch_stats: Whether the loss updates batch statistics, whose initial values are
            then removed from the running averages.

    Returns:
        The trained variables.
    """
    initial = variables
    for augmentation, key in zip(augmentations, keys, strict=True):
        transform = bind(_augment_batch, augmentation, phase.transform)
        augmented = dataclasses.replace(phase, transform=transform)
        variables = inputs.run_phase(augmented, variables, frozen, examples, key)
    if not has_new_batch_stats:
        return variables
    step_count = len(augmentations) * phase.count_steps(len(examples[0]))
    return {**variables, **debias_batch_stats(variables, initial, step_count)}


def select_batch_size(image_size: int, execution: ExecutionConfig) -> int:
    """Return the inference batch size per device. On a CPU, activations must fit the cache."""
    if not execution.optimize_for_cpu:
        return 128
    return 16 if image_size <= 64 else 4


def _augment_batch(
    augmentation: Augmentation,
    transform: Tree,
    frozen: Tree,
    batch: Tree,
    keys: Key[Array, " batch"],
) -> Tree:
    (images, *others), structure = jax.tree.flatten(batch)
    batch = jax.tree.unflatten(structure, [jax.vmap(augmentation)(images, keys), *others])
    return transform(frozen, batch, keys) if transform else batch

"""The base class of learners that continue to train one network on every task."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int, Key

from jaxinc.core.exemplar_memory import Exemplars, concatenate_labels
from jaxinc.core.learner import TrainedVariables, TrainingInputs
from jaxinc.core.outputs import get_task_indices
from jaxinc.core.state import State
from jaxinc.data.augmentation import Augmentation
from jaxinc.data.streamed_images import concatenate_images
from jaxinc.learners.classifier_network import ClassifierNetwork, Examples, Loss
from jaxinc.learners.end_to_end import EndToEndLearner
from jaxinc.learners.negatives import append_negatives
from jaxinc.nn.backbones.fine_tuned import FineTunedBackbone
from jaxinc.nn.encoder import Encoder
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.training.optimizers import Recipe
from jaxinc.utils.types import Tree

# `train_task` may store arrays that are not network variables under this key.
AUXILIARY_STATE_KEY = "notes"


class TaskContext(NamedTuple):
    """The inputs to `train_task`: the expanded network, the examples and the optimizer settings.

    Attributes:
        network: The previous task's network, with untrained outputs for the new classes.
        examples: The exemplars, ordered by class and rank, followed by the task's images.
        task_indices: Each class's task.
        auxiliary_state: What the previous task stored under `AUXILIARY_STATE_KEY`, or {}.
        recipe: The optimizer and schedule of this phase.
        augmentations: The learner's augmentations.
        inputs: The task's training inputs, for a phase with a custom loss.
        key: This phase's random key.
    """

    network: ClassifierNetwork
    examples: Examples
    task_indices: Int[np.ndarray, " classes"]
    auxiliary_state: Tree
    recipe: Recipe
    augmentations: Sequence[Augmentation]
    inputs: TrainingInputs
    key: Key[Array, ""]

    @property
    def is_old(self) -> Bool[np.ndarray, " classes"]:
        """Whether each class belongs to an earlier task."""
        return self.task_indices < self.task_indices[-1]

    def add_teacher_logits(self) -> Examples:
        """Return `examples` with the logits of `network` on the unaugmented images."""
        if self.is_old.any():
            logits = self.network.compute_outputs(self.examples.images)["logits"]
        else:
            logits = np.zeros((len(self.examples.labels), len(self.task_indices)), np.float32)
        return self.examples._replace(teacher_logits=logits)

    def train(self, loss: Loss, examples: Examples, **options: Any) -> ClassifierNetwork:
        """Train `network` for one phase. `options` are those of `ClassifierNetwork.train`."""
        settings = self.recipe, self.augmentations, self.inputs, self.key
        return self.network.train(loss, examples, *settings, **options)

    def train_with_teacher(self, loss: Loss, per_batch: bool = False) -> ClassifierNetwork:
        """Train on all `examples`, with the untrained `network` as the teacher.

        Args:
            loss: A loss with a distillation term.
            per_batch: Whether the teacher runs on each augmented batch, or once per image.
        """
        if per_batch:
            return self.train(loss, self.examples, teacher=self.network)
        return self.train(loss, self.add_teacher_logits())

    def create_next_phase(
        self, network: ClassifierNetwork, epoch_fraction: float, learning_rate_scale: float
    ) -> "TaskContext":
        """Return a context that continues from `network`, with a scaled recipe and a new key."""
        recipe = dataclasses.replace(
            self.recipe,
            epochs=max(round(epoch_fraction * self.recipe.epochs), 1),
            learning_rate=learning_rate_scale * self.recipe.learning_rate,
        )
        return self._replace(network=network, recipe=recipe, key=jax.random.fold_in(self.key, 1))


class SharedNetworkLearner(EndToEndLearner):
    """One `ClassifierNetwork` that grows with the classes. A subclass implements `train_task`.

    Attributes:
        reinitializes: Whether every task starts from the initial weights.
    """

    reinitializes: ClassVar[bool] = False

    @abc.abstractmethod
    def train_task(self, context: TaskContext) -> Tree:
        """Train on one task, and return the network's `variables`.

        The result may also have an entry `AUXILIARY_STATE_KEY`, which the next task receives.
        """

    @property
    def non_separable_reason(self) -> str:
        return "all tasks trained one network"

    def build_encoder(self, state: State, execution: ExecutionConfig) -> Encoder:
        encoder = super().build_encoder(state, execution)
        if state.backbone is None:
            return encoder
        return dataclasses.replace(encoder, module=FineTunedBackbone(encoder.module))

    def get_network(self, state: State, execution: ExecutionConfig) -> ClassifierNetwork:
        """Return the network of a state that has at least one task."""
        variables = {k: v for k, v in state.shared_variables.items() if k != AUXILIARY_STATE_KEY}
        return ClassifierNetwork(self.build_encoder(state, execution), variables)

    def train(self, state: State, inputs: TrainingInputs, key: Key[Array, ""]) -> TrainedVariables:
        init_key, classifier_key, phase_key = jax.random.split(key, 3)
        if state.tasks and not self.reinitializes:
            network = self.get_network(state, inputs.execution)
        else:
            network = self._init_network(state, inputs.execution, init_key)
        task_indices = get_task_indices([*state.task_sizes, len(inputs.task.class_names)])
        context = TaskContext(
            network.expand_classifier(len(task_indices), classifier_key),
            collect_examples(inputs, len(state.class_names)),
            task_indices,
            state.shared_variables.get(AUXILIARY_STATE_KEY, {}),
            self.recipe,
            self.augmentations,
            inputs,
            phase_key,
        )
        return TrainedVariables(shared=self.train_task(context))

    def build_forward(self, state: State, execution: ExecutionConfig, first_task: int) -> Program:
        return self.get_network(state, execution).build_program()

    def _init_network(
        self, state: State, execution: ExecutionConfig, key: Key[Array, ""]
    ) -> ClassifierNetwork:
        encoder = self.build_encoder(state, execution)
        input_shape = jax.eval_shape(encoder.create_dummy_input)
        if state.backbone:
            variables = {name: {"backbone": x} for name, x in state.backbone.variables.items() if x}
        else:
            # Not under jit, which would compile a random generator for each of the many kernels.
            variables = jax.device_get(encoder.module.lazy_init(key, input_shape))
        width = jax.eval_shape(encoder.module.apply, variables, input_shape).shape[1]
        classifier = {"kernel": np.zeros((width, 0), np.float32), "bias": np.zeros(0, np.float32)}
        params = {**variables.get("params", {}), "classifier": classifier}
        return ClassifierNetwork(encoder, {**variables, "params": params})


def collect_examples(inputs: TrainingInputs, old_class_count: int) -> Examples:
    """Return the exemplars followed by the task's images, labelled among all classes.

    Without exemplars, a task with one class gains negatives, which have the label -1.
    """
    task = inputs.task
    if inputs.exemplars:
        parts = [*inputs.exemplars, Exemplars(task.images, task.labels)]
        return Examples(concatenate_images([p.images for p in parts]), concatenate_labels(parts))
    images, labels = append_negatives(task, [])
    is_negative = labels >= len(task.class_names)
    return Examples(images, np.where(is_negative, np.int32(-1), old_class_count + labels))

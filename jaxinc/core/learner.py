"""The `Learner` interface, which is the trained part of a method, and its registry."""

import abc
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, dataclass_transform

import numpy as np
from jaxtyping import Array, Key

from jaxinc.core.exemplar_memory import Budget, Exemplars, Memory
from jaxinc.core.herding import Indices, select_by_herding_per_class
from jaxinc.core.state import State
from jaxinc.data.task import Task
from jaxinc.nn.backbones.loading import CustomBackbone, LoadedBackbone
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.training import loop
from jaxinc.training.phase import TrainingPhase
from jaxinc.training.snapshots import Snapshots
from jaxinc.utils.config import create_registration_decorator
from jaxinc.utils.registry import Registry
from jaxinc.utils.types import Labels, Tree


class EncodedImages(NamedTuple):
    """Images after the part of a model that no task changes.

    Attributes:
        forward_inputs: The input of the learner's forward pass: a frozen backbone's pooled features
            or float16 feature maps, or otherwise the images. None if it is not needed.
        pooled: A frozen backbone's pooled features, or None.
    """

    forward_inputs: Any
    pooled: Any = None


class TrainingInputs(NamedTuple):
    """All the data that a learner may train on for one task, and the means to train.

    Attributes:
        task: The new images and labels.
        exemplars: The stored images of each earlier task. Empty without a memory.
        execution: The execution configuration.
        cache: The feature cache, or None.
        snapshots: Where `run_phase` saves its progress, or None.
        encoded: The task's `EncodedImages`. None during `adapt_backbone`.
    """

    task: Task
    exemplars: Sequence[Exemplars]
    execution: ExecutionConfig
    cache: FeatureCache | None = None
    snapshots: Snapshots | None = None
    encoded: Any = None

    def run_phase(
        self,
        phase: TrainingPhase,
        variables: Tree,
        frozen: Tree,
        examples: Tree,
        key: Key[Array, ""],
    ) -> Tree:
        """Train `variables` on all devices, resumably. See `jaxinc.training.loop.fit`."""
        return loop.fit(phase, variables, frozen, examples, key, self.execution, self.snapshots)


class TrainedVariables(NamedTuple):
    """The result of `Learner.train`: nested dicts of non-empty NumPy arrays, with string keys.

    The arrays under a top-level "params" key count as the model's parameters.

    Attributes:
        task: Becomes `state.tasks[-1].variables`. It is saved once, and never changes.
        shared: Replaces `state.shared_variables`, unless it is empty.
    """

    task: Tree = {}  # noqa: RUF012 (never modified)
    shared: Tree = {}  # noqa: RUF012


class Learner(abc.ABC):
    """Trains parameters for each task, and computes named outputs for the readouts.

    Most methods subclass `SharedNetworkLearner`, `EndToEndLearner` or `FrozenBackboneLearner`
    instead. Decorate a subclass with `register_learner`.

    Attributes:
        kind: The registered name, which checkpoints store.
        backbone: A `Backbone` or an `Architecture`.
        requires_new_classes: False if a task may add images to a learned class.
        changes_old_outputs: False if the outputs of a learned task never change, in which case
            they are computed once. The forward pass must then support `first_task`, and each of its
            outputs needs a class or task axis at position 1, along which tasks are concatenated.
        has_frozen_encoder: Whether images first pass through `state.backbone`, whose features
            are then cached.
        forward_input: With a frozen encoder, whether the forward pass takes its "pooled" features
            or its feature "maps", which are far larger.
        exemplar_fields: The names of outputs to store with each exemplar, such as "logits".
    """

    kind: ClassVar[str]
    backbone: Any
    requires_new_classes: ClassVar[bool] = True
    changes_old_outputs: ClassVar[bool] = True
    has_frozen_encoder: ClassVar[bool] = False
    forward_input: ClassVar[Literal["pooled", "maps"]] = "pooled"
    exemplar_fields: ClassVar[tuple[str, ...]] = ()

    @property
    def provided_outputs(self) -> frozenset[str]:
        """The names of its outputs. See `jaxinc.core.outputs`."""
        return frozenset({"logits", "features"})

    @property
    def non_separable_reason(self) -> str | None:
        """Why `forget` and `merge` are impossible, or None if its tasks are independent."""
        return "its tasks share trained parameters"

    @property
    def adapts_backbone(self) -> bool:
        """Whether `adapt_backbone` changes the backbone at the first task."""
        return False

    def validate_memory(self, memory: Memory | Budget | None) -> None:  # noqa: B027
        """Raise `InputError` if it cannot train with `memory`."""

    @abc.abstractmethod
    def load_backbone(
        self, weights_dir: str | os.PathLike[str] | None, custom: CustomBackbone | None
    ) -> LoadedBackbone | None:
        """Return the pretrained backbone, or None if it trains from scratch."""

    def adapt_backbone(
        self, state: State, inputs: TrainingInputs, key: Key[Array, ""]
    ) -> LoadedBackbone | None:
        """Return the backbone that encodes the first task and all later ones."""
        return state.backbone

    @abc.abstractmethod
    def train(self, state: State, inputs: TrainingInputs, key: Key[Array, ""]) -> TrainedVariables:
        """Train on one task, with any sequence of `inputs.run_phase` calls and host computations.

        Args:
            state: The state before the task. Its arrays must not be modified.
            inputs: The task and the exemplars.
            key: The only source of randomness, so that a resumed run is exact.
        """

    @abc.abstractmethod
    def build_forward(self, state: State, execution: ExecutionConfig, first_task: int) -> Program:
        """Return the program from `EncodedImages.forward_inputs` to a dict of outputs.

        "logits" may have padding columns after the real classes.

        Args:
            state: A state with at least one task. The program must not refer to it.
            execution: The configuration with which to compile, and to replicate the parameters.
            first_task: The outputs cover `state.tasks[first_task:]`. It is 0 if
                `changes_old_outputs`.
        """

    def select_exemplars(
        self, outputs: Mapping[str, np.ndarray], labels: Labels, count: int, key: Key[Array, ""]
    ) -> Indices:
        """Select a new task's exemplars. The default is herding on the newest task's features.

        Args:
            outputs: The outputs on the task's images, as in `ReadoutInputs`.
            labels: The labels of those images.
            count: The maximum number per class.
            key: A random key.

        Returns:
            Image indices, ordered by class and then by rank, with at least one for each class.
        """
        names = ("task_features", "features", "pooled", "logits")
        features = outputs[next(name for name in names if name in self.provided_outputs)]
        newest = features[:, -1] if features.ndim == 3 else features
        return select_by_herding_per_class(newest, labels, count)


LEARNERS: Registry[type[Learner]] = Registry("learner", "jaxinc.learners")


@dataclass_transform(frozen_default=True)
def register_learner[Class: type[Learner]](kind: str) -> Callable[[Class], Class]:
    """Return a decorator that makes a `Learner` subclass a validated dataclass, and registers it.

    Args:
        kind: The name under which checkpoints store it. It must never change.

    Raises:
        InputError: If `kind` is invalid or already registered.
    """
    return create_registration_decorator(LEARNERS, Learner, kind)

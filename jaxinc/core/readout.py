"""The `Readout` interface, which turns a learner's outputs into class scores, and its registry."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from jaxinc.core.outputs import EXEMPLAR_PREFIX, GIVEN_TASK, OutputLayout, Outputs
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils.config import create_registration_decorator
from jaxinc.utils.errors import InputError
from jaxinc.utils.registry import Registry
from jaxinc.utils.types import Labels, Tree


class ExemplarOutputs(NamedTuple):
    """One output on the stored exemplars, ordered by class and then by herding rank."""

    values: Float[np.ndarray, "exemplars ..."]
    labels: Labels  # indices among all learned classes


class ReadoutInputs(NamedTuple):
    """The data on which a readout is fitted, after the learner has trained on a task.

    Attributes:
        labels: For each of the task's images, an index into `class_indices`.
        class_indices: The index of each of the task's classes among all learned classes.
        outputs: The learner's outputs on the task's images, by name, computed on first access.
            They cover the newest task only, unless the learner `changes_old_outputs`.
        exemplar_outputs: For each "exemplar_NAME" in `required_outputs`, the output NAME of all
            tasks on the exemplars of all classes.
        execution: The configuration for any gradient training.
    """

    labels: Labels
    class_indices: Labels
    outputs: Mapping[str, np.ndarray]
    exemplar_outputs: Mapping[str, ExemplarOutputs] = {}
    execution: ExecutionConfig = ExecutionConfig()


class RetentionMasks(NamedTuple):
    """Which classes and tasks remain after `forget`."""

    classes: Bool[np.ndarray, " classes"]
    tasks: Bool[np.ndarray, " tasks"]


class Readout(abc.ABC):
    """Maps a learner's outputs to class scores. The highest score is the prediction.

    `fit` and `build_params` run on the host, so they may use NumPy and float64. `compute_scores`
    is a pure JAX function. Decorate a subclass with `register_readout`.

    Attributes:
        kind: The registered name, which checkpoints store.
        required_outputs: The outputs that it is fitted on or scores. See `jaxinc.core.outputs`.
        supports_padding: Whether `compute_scores` accepts class and task axes that are zero-padded
            to the `OutputLayout`'s capacities. If so, it is not recompiled after every task.
        logit_scale: The factor that converts its scores to logits for the softmax.
        is_calibrated: Whether that softmax is calibrated, so that `assess` may use it.
        keeps_history: False if its state is too large to store again after every task.
        non_separable_reason: Why the default `forget` and `merge` reject a non-empty state.
    """

    kind: ClassVar[str]
    required_outputs: ClassVar[frozenset[str]] = frozenset({"logits"})
    supports_padding: ClassVar[bool] = False
    logit_scale: ClassVar[float] = 1
    is_calibrated: ClassVar[bool] = False
    keeps_history: ClassVar[bool] = True
    non_separable_reason: ClassVar[str] = "its state was fitted on all classes together"

    @property
    def name(self) -> str:
        """The name that selects it within a method, as in `readout="gaussian"`."""
        return self.kind

    @property
    def components(self) -> tuple["Readout", ...]:
        """Other readouts of the method, matched by name. `params` is then the list of theirs."""
        return ()

    @property
    def scored_outputs(self) -> frozenset[str]:
        """The outputs that `compute_scores` receives."""
        return frozenset(n for n in self.required_outputs if not n.startswith(EXEMPLAR_PREFIX))

    @property
    def is_exportable(self) -> bool:
        """Whether it needs no input besides the images."""
        return GIVEN_TASK not in self.required_outputs

    def validate_memory(self, memory: Any) -> None:  # noqa: B027
        """Raise `InputError` if the method's `Memory`, `Budget` or None is insufficient."""

    def fit(self, stored: Tree, inputs: ReadoutInputs, key: Key[Array, ""]) -> Tree:
        """Return the state to store after a task.

        Args:
            stored: The previous result, or {} at the first task. It must not be modified.
            inputs: The new task's outputs and labels.
            key: A random key that depends only on the task.

        Returns:
            Nested dicts of non-empty NumPy arrays, with string keys.
        """
        return {}

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        """Return the arrays that `compute_scores` needs. They are cached, but never stored."""
        return stored

    @abc.abstractmethod
    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        """Score each image independently, with `jax.numpy`.

        Args:
            params: The result of `build_params`.
            outputs: The arrays named in `scored_outputs`.

        Returns:
            A column for each class, optionally followed by padding columns, which are ignored.
        """

    def compute_novelty(
        self, params: Tree, outputs: Outputs, predicted: Int[Array, " images"]
    ) -> Float[Array, " images"] | None:
        """Return values above 1 for images of no learned class, or None if unsupported."""
        return None

    def forget(self, stored: Tree, retained: RetentionMasks) -> Tree:
        """Return the state that learning only the `retained` classes would have produced.

        Raises:
            InputError: If that cannot be computed exactly.
        """
        return self._require_stateless(stored, "forget")

    def merge(self, stored: Tree, other: Tree, class_indices: Labels) -> Tree:
        """Return the state that learning the tasks of `other` next would have produced.

        Args:
            stored: This model's state.
            other: The other model's state.
            class_indices: The index of each of the other model's classes in the merged model.

        Raises:
            InputError: If that cannot be computed exactly.
        """
        return self._require_stateless(stored, "merge")

    def _require_stateless(self, stored: Tree, operation: str) -> Tree:
        if stored:
            raise create_non_separable_error(self.name, operation, self.non_separable_reason)
        return {}


READOUTS: Registry[type[Readout]] = Registry("readout", "jaxinc.readouts")


@dataclass_transform(frozen_default=True)
def register_readout[Class: type[Readout]](kind: str) -> Callable[[Class], Class]:
    """Return a decorator that makes a `Readout` subclass a validated dataclass, and registers it.

    Args:
        kind: The name under which checkpoints store it. It must never change.

    Raises:
        InputError: If `kind` is invalid or already registered.
    """
    return create_registration_decorator(READOUTS, Readout, kind)


def create_non_separable_error(subject: str, operation: str, reason: str) -> InputError:
    """Return the error for a `forget` or `merge` operation that would be inexact."""
    return InputError(
        f"{subject} cannot {operation} exactly: {reason}. Learn the required classes in a new "
        "model, or use the frozen method."
    )

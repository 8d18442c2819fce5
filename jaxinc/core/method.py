"""`Method`, which combines a learner, its readouts and a memory; and `init`."""

import dataclasses
import os
from typing import Annotated, Any, NamedTuple

import pydantic

from jaxinc.core.exemplar_memory import Budget, Memory
from jaxinc.core.learner import LEARNERS, Learner
from jaxinc.core.outputs import EXEMPLAR_PREFIX, GIVEN_TASK
from jaxinc.core.readout import READOUTS, Readout
from jaxinc.core.state import State
from jaxinc.nn.backbones.loading import CustomBackbone
from jaxinc.utils.config import TaggedByKind, config_class, stored_as
from jaxinc.utils.errors import InputError
from jaxinc.utils.registry import Registry


@config_class
class Method:
    """A class-incremental method. `jaxinc.recipes` builds the published ones.

    Attributes:
        learner: What is trained.
        readouts: The ways to compute class scores. The first is the default.
        memory: The limit on stored images, or None to store none.
        name: The recipe that built it, if any. It does not affect equality.

    Raises:
        InputError: If a readout requires an output that the learner and memory do not provide.
    """

    learner: Annotated[Learner, TaggedByKind(LEARNERS), stored_as("network")]
    readouts: tuple[Annotated[Readout, TaggedByKind(READOUTS)], ...]
    memory: Memory | Budget | None = None
    name: Annotated[str | None, pydantic.Field(exclude=True)] = dataclasses.field(
        default=None, compare=False
    )

    def __post_init__(self) -> None:
        for readout in self.readouts:
            if not hasattr(readout, "kind"):  # Its name depends on that.
                raise _create_unregistered_error(READOUTS, readout)
        for component in (self.learner, *self.readouts):
            _require_hashable_fields(component)
        names = [readout.name for readout in self.readouts]
        if not names or len(set(names)) < len(names):
            raise InputError(f"readouts must be non-empty, with distinct names; got {names}.")
        self.learner.validate_memory(self.memory)
        for readout in self.readouts:
            self._validate_readout(readout)

    @property
    def provided_outputs(self) -> frozenset[str]:
        """The names that a readout's `required_outputs` may contain."""
        outputs = self.learner.provided_outputs
        on_exemplars = {EXEMPLAR_PREFIX + name for name in outputs} if self.memory else set()
        return outputs | on_exemplars | {GIVEN_TASK}

    @property
    def keeps_history(self) -> bool:
        """Whether a checkpoint keeps the states of earlier tasks."""
        return all(readout.keeps_history for readout in self.readouts)

    def get_readout(self, name: str | None = None) -> Readout:
        """Return the readout called `name`, or the default readout.

        Raises:
            InputError: If it has no such readout.
        """
        for readout in self.readouts:
            if name in (None, readout.name):
                return readout
        names = ", ".join(readout.name for readout in self.readouts)
        raise InputError(f"This method has no readout {name!r}. Choose from {names}.")

    def _validate_readout(self, readout: Readout) -> None:
        if missing := sorted(readout.required_outputs - self.provided_outputs):
            raise InputError(
                f"Readout {readout.name!r} requires {', '.join(missing)}; "
                f"{type(self.learner).__name__} with memory={self.memory} provides "
                f"{', '.join(sorted(self.provided_outputs - {GIVEN_TASK}))}."
            )
        available = {(type(other), other.name) for other in self.readouts}
        for component in readout.components:
            if (type(component), component.name) not in available:
                raise InputError(f"Readout {readout.name!r} requires {component!r} in readouts.")
        readout.validate_memory(self.memory)


class InputSpec(NamedTuple):
    """How to resize an image so that it matches the model's training images.

    Attributes:
        shape: The target (height, width).
        uses_lanczos: Whether to enlarge with a Lanczos filter, rather than a bilinear one.
    """

    shape: tuple[int, int]
    uses_lanczos: bool


def init(
    method: Method,
    *,
    weights_dir: str | os.PathLike[str] | None = None,
    backbone: CustomBackbone | None = None,
) -> State:
    """Create a state with no classes, and load any pretrained weights.

    Args:
        method: The method to start.
        weights_dir: A directory with the backbone's `model.safetensors`. By default, the weights
            are downloaded from huggingface.co.
        backbone: The module and weights, if the method's backbone is "custom".

    Returns:
        The initial state.

    Raises:
        InputError: If the weights cannot be loaded, or do not fit the backbone.

    Example:
        >>> import jaxinc
        >>> jaxinc.init(jaxinc.recipes.finetune("resnet20")).class_names
        ()
    """
    loaded = method.learner.load_backbone(weights_dir, backbone)
    return State(method, loaded.load_normalization() if loaded else None)


def get_input_spec(method: Method, state: State) -> InputSpec:
    """Return how image files are resized for this model."""
    side = method.learner.backbone.image_size
    uses_lanczos = bool(state.backbone and state.backbone.encoder.preprocessing.uses_lanczos)
    return InputSpec(state.image_shape or (side, side), uses_lanczos)


def require_classes(state: State) -> None:
    """Raise `InputError` if `state` has learned no class."""
    if not state.tasks:
        raise InputError("This model has no class yet. Call learn first.")


def require_matching_state(method: Method, state: State) -> None:
    """Raise `InputError` unless `state` is a `State` of `method`."""
    if not isinstance(state, State):
        raise InputError(f"state must be a State from init or learn; got {type(state).__name__}.")
    if state.method != method:
        raise InputError("state belongs to another method. Pass the method that created it.")


def require_registered(method: Method) -> None:
    """Raise `InputError` if the learner or a readout is unregistered, so cannot be restored."""
    components: list[tuple[Registry[Any], Any]] = [(LEARNERS, method.learner)]
    components += [(READOUTS, readout) for readout in method.readouts]
    for registry, component in components:
        if registry.get(getattr(component, "kind", "")) is not type(component):
            raise _create_unregistered_error(registry, component)


def _create_unregistered_error(registry: Registry[Any], component: Any) -> InputError:
    return InputError(
        f"{type(component).__name__} is not registered, so it could not be restored. Decorate it "
        f"with @jaxinc.register_{registry.category}(kind)."
    )


def _require_hashable_fields(component: Any) -> None:
    """Compiled functions and device parameters are cached by the value of a learner or readout."""
    for name, value in vars(component).items():
        try:
            hash(value)
        except TypeError:
            raise InputError(
                f"{type(component).__name__}.{name} must be hashable; got {value!r:.60}. Annotate "
                "it with an immutable type, such as tuple[float, ...]."
            ) from None

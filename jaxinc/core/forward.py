"""Inference up to the readout: the frozen encoder and the learner's forward pass."""

from collections.abc import Mapping
from typing import Any

from jaxinc.core.device_cache import get_device_cache
from jaxinc.core.learner import EncodedImages
from jaxinc.core.outputs import Outputs, trim_classes
from jaxinc.core.state import State
from jaxinc.data import batching
from jaxinc.data.task import ImageBatch
from jaxinc.nn import features
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.utils.errors import InputError


def requires_forward(state: State, output_names: frozenset[str]) -> bool:
    """Return whether any of `output_names` comes from the learner's forward pass."""
    learner = state.method.learner
    from_encoder = {"pooled"} if learner.has_frozen_encoder else set()
    return bool((output_names & learner.provided_outputs) - from_encoder)


def get_forward_program(state: State, execution: ExecutionConfig, first_task: int = 0) -> Program:
    """Return the learner's cached program for `state.tasks[first_task:]`."""
    learner = state.method.learner
    program = get_device_cache(state).get(
        ("forward", execution, first_task),
        lambda: learner.build_forward(state, execution, first_task),
    )
    if not isinstance(program, Program):
        raise InputError(
            f"{type(learner).__name__}.build_forward must return a Program; got "
            f"{type(program).__name__}."
        )
    return program


def validate_outputs(state: State, outputs: Any, first_task: int = 0) -> Outputs:
    """Return a forward pass's `outputs`, without the padding columns of its logits.

    Raises:
        InputError: If a provided output is missing, or the logits have too few columns.
    """
    learner, class_count = state.method.learner, sum(state.task_sizes[first_task:])
    subject = f"The forward pass of {type(learner).__name__}"
    if not isinstance(outputs, Mapping):
        raise InputError(f"{subject} must return a dict of outputs; got {type(outputs).__name__}.")
    from_encoder = {"pooled"} if learner.has_frozen_encoder else set()
    if missing := sorted(learner.provided_outputs - from_encoder - outputs.keys()):
        raise InputError(
            f"{subject} must return {', '.join(missing)}, which provided_outputs lists; got "
            f"{', '.join(outputs)}."
        )
    logits = outputs.get("logits")
    if logits is not None and (logits.ndim != 2 or logits.shape[1] < class_count):
        raise InputError(
            f"{subject} must return logits of shape [images, at least {class_count}]; got "
            f"{list(logits.shape)}."
        )
    return trim_classes(dict(outputs), class_count)


def encode_images(
    state: State,
    images: ImageBatch,
    execution: ExecutionConfig,
    cache: FeatureCache | None = None,
    output_names: frozenset[str] | None = None,
) -> EncodedImages:
    """Run the frozen encoder, if the learner has one.

    Args:
        state: The model.
        images: An array or a stream.
        execution: The execution configuration.
        cache: The feature cache, or None.
        output_names: The outputs that will be computed, by default all. Feature maps are large,
            so they are kept only if one of these needs them.
    """
    learner = state.method.learner
    if not learner.has_frozen_encoder:
        return EncodedImages(images)
    has_forward = requires_forward(state, output_names or learner.provided_outputs)
    include_maps = has_forward and learner.forward_input == "maps"
    result = features.extract_features(state.pretrained, images, execution, cache, include_maps)
    forward_inputs = getattr(result, learner.forward_input) if has_forward else None
    return EncodedImages(batching.move_to_accelerator(forward_inputs, execution), result.pooled)


def compute_outputs(
    state: State, encoded: EncodedImages, execution: ExecutionConfig, first_task: int = 0
) -> Outputs:
    """Return the host outputs of `state.tasks[first_task:]` on `encoded`.

    The encoder's "pooled" belongs to no task, so it is included only if `first_task` is 0.
    """
    outputs = {} if first_task or encoded.pooled is None else {"pooled": encoded.pooled}
    if encoded.forward_inputs is not None:
        program = get_forward_program(state, execution, first_task)
        result = batching.map_rows(program, encoded.forward_inputs, execution)
        outputs |= validate_outputs(state, result, first_task)
    return outputs

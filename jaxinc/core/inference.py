"""The functional inference API: `scores`, `predict` and `assess`."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxinc.core.method import Method
from jaxinc.core.predictor import build_predictor
from jaxinc.core.state import State
from jaxinc.data.task import ImageBatch
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Labels, Scores


class Assessment(NamedTuple):
    """Class probabilities, and whether each image belongs to any learned class.

    Attributes:
        probabilities: Conditional on the image belonging to a learned class.
        novelty: Above 1 for an image of no learned class. None if the readout has no such score.
    """

    probabilities: Float[np.ndarray, "images classes"]
    novelty: Float[np.ndarray, " images"] | None = None

    @property
    def known(self) -> Bool[np.ndarray, " images"] | None:
        """Whether `novelty` is at most 1."""
        return None if self.novelty is None else self.novelty <= 1


def scores(
    method: Method,
    state: State,
    images: ImageBatch,
    readout: str | None = None,
    *,
    given_task: Labels | None = None,
    cache: FeatureCache | None = None,
    execution: ExecutionConfig | None = None,
) -> Scores:
    """Score every learned class for each image. For probabilities, see `assess`.

    Args:
        method: The method that produced `state`.
        state: A state with at least one class.
        images: uint8 values of shape [images, height, width, 3 or 1], or a stream.
        readout: The name of one of the method's readouts, by default the first.
        given_task: Each image's index in `state.tasks`, for the "task_given" readout only.
        cache: A feature cache to read and update.
        execution: By default, the fastest configuration for this machine.

    Returns:
        An array of shape [images, classes], in the order of `state.class_names`.

    Raises:
        InputError: If an argument is invalid.
    """
    predictor = build_predictor(method, state, readout, execution=execution)
    return predictor.predict(images, cache=cache, given_task=given_task)["scores"]


def predict(
    method: Method, state: State, images: ImageBatch, readout: str | None = None, **options: Any
) -> list[str]:
    """Return the name of each image's highest-scoring class.

    Args:
        method: The method that produced `state`.
        state: A state with at least one class.
        images: uint8 values of shape [images, height, width, 3 or 1], or a stream.
        readout: The name of one of the method's readouts, by default the first.
        **options: `given_task`, `cache` and `execution`, as for `scores`.

    Raises:
        InputError: If an argument is invalid.
    """
    indices = scores(method, state, images, readout, **options).argmax(axis=1)
    class_names = state.class_names
    return [class_names[index] for index in indices]


def assess(
    method: Method,
    state: State,
    images: ImageBatch,
    *,
    cache: FeatureCache | None = None,
    execution: ExecutionConfig | None = None,
) -> Assessment:
    """Compute calibrated class probabilities, and detect images of no learned class.

    Args:
        method: A method with a calibrated readout, such as `gaussian` on a frozen backbone.
        state: A state with at least one class.
        images: uint8 values of shape [images, height, width, 3 or 1], or a stream.
        cache: A feature cache to read and update.
        execution: By default, the fastest configuration for this machine.

    Returns:
        The `probabilities`, `novelty` and `known` arrays.

    Raises:
        InputError: If the method has no calibrated readout, or an argument is invalid.
    """
    name = next((readout.name for readout in method.readouts if readout.is_calibrated), None)
    if name is None:
        raise InputError(
            "assess requires a calibrated readout, such as gaussian on a frozen pretrained "
            "backbone. For this method, use scores."
        )
    result = build_predictor(method, state, name, execution=execution).predict(images, cache=cache)
    return Assessment(result["probabilities"], result.get("novelty"))

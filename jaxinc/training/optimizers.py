"""`Recipe`, the hyperparameters of a training phase, and the optimizer that it describes."""

import math
from typing import Annotated, Literal

import jax
import numpy as np
import optax
from jaxtyping import Float
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from jaxinc.utils.config import Fraction, config_class, stored_as
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Tree

type Schedule = Literal["constant", "one_cycle", "cosine", "thirds"]
type Optimizer = Literal["sgd", "adam", "muon"]

_WARMUP_FRACTION = 0.2
# With Muon, kernel updates have this RMS, and Adam updates all else at this multiple of the rate.
_MUON_UPDATE_RMS, _MUON_ADAM_SCALE = 0.2, 4.0


@config_class
class Recipe:
    """The optimizer, learning rate schedule and length of a training phase.

    Attributes:
        epochs: The number of passes over the examples.
        batch_size: The examples per step, over all devices.
        learning_rate: The peak learning rate.
        schedule: "one_cycle" warms up linearly for a fifth of the steps, then decays linearly to
            0. "cosine" decays to 0. "thirds" divides by 10 after each third of the steps.
        momentum: SGD's momentum, or the first beta of Adam and Muon.
        weight_decay: The L2 coefficient.
        min_steps: A lower bound on the step count, so that a small task is trained enough.
        optimizer: "sgd", "adam" or "muon".
        decay_boundaries: Fractions of the steps after which the rate is multiplied by
            `decay_factor`.
        decay_factor: See `decay_boundaries`.

    Raises:
        InputError: If a value is out of range.

    Example:
        >>> Recipe(2, 4, 0.5, "constant", decay_boundaries=[0.5]).compute_learning_rates(8)
        array([0.5 , 0.5 , 0.05, 0.05], dtype=float32)
    """

    epochs: PositiveInt
    batch_size: PositiveInt
    learning_rate: NonNegativeFloat
    schedule: Schedule = "one_cycle"
    momentum: NonNegativeFloat = 0.9
    weight_decay: NonNegativeFloat = 0.0
    min_steps: NonNegativeInt = 0
    optimizer: Optimizer = "sgd"
    decay_boundaries: Annotated[tuple[Fraction, ...], stored_as("drops")] = ()
    decay_factor: Annotated[NonNegativeFloat, stored_as("drop")] = 0.1

    def count_steps_per_epoch(self, example_count: int) -> int:
        """Return the number of batches in an epoch of `example_count` examples."""
        return math.ceil(example_count / self.batch_size)

    def compute_learning_rates(self, example_count: int) -> Float[np.ndarray, " steps"]:
        """Return the learning rate of each step, sampled at the middle of the step."""
        step_count = max(self.epochs * self.count_steps_per_epoch(example_count), self.min_steps)
        progress = (np.arange(step_count) + 0.5) / step_count
        # NumPy, since `optax.schedules` would compile again for every step count.
        factors = {
            "constant": np.ones(step_count),
            "one_cycle": np.interp(progress, [0, _WARMUP_FRACTION, 1], [0, 1, 0]),
            "cosine": (1 + np.cos(np.pi * progress)) / 2,
            "thirds": 0.1 ** np.floor(3 * progress),
        }
        decay = self.decay_factor ** np.searchsorted(sorted(self.decay_boundaries), progress)
        return (self.learning_rate * factors[self.schedule] * decay).astype(np.float32)


def build_optimizer(
    name: Optimizer,
    momentum: float,
    weight_decay: float,
    learning_rate_scales: tuple[tuple[str, float], ...] = (),
) -> optax.GradientTransformation:
    """Return the optimizer at a learning rate of 1. The loop scales each step's update.

    Args:
        name: As in `Recipe`.
        momentum: As in `Recipe`.
        weight_decay: Added to the gradient, as in PyTorch; with Muon, to the kernels' update.
        learning_rate_scales: Pairs of a top-level parameter name and its factor.
    """
    if name == "muon":
        optimizer = optax.contrib.muon(
            1.0,
            beta=momentum,
            weight_decay=weight_decay,
            consistent_rms=_MUON_UPDATE_RMS,
            adam_learning_rate=_MUON_ADAM_SCALE,
            muon_weight_dimension_numbers=_get_muon_dimension_numbers,
        )
    else:
        rule = optax.adam(1.0, momentum) if name == "adam" else optax.sgd(1.0, momentum)
        optimizer = optax.chain(optax.add_decayed_weights(weight_decay), rule)
    if not (scales := dict(learning_rate_scales)):
        return optimizer

    def label_params(params: Tree) -> dict[str, str]:
        if unknown := sorted(scales.keys() - params.keys()):
            raise InputError(
                f"learning_rate_scales must name entries of params, which are {sorted(params)}; "
                f"got {unknown}."
            )
        return {key: str(scales.get(key, 1)) for key in params}

    transforms = {
        str(scale): optax.chain(optimizer, optax.scale(scale)) if scale else optax.set_to_zero()
        for scale in (1, *scales.values())
    }
    return optax.partition(transforms, label_params)


def _get_muon_dimension_numbers(params: Tree) -> Tree:
    matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    return jax.tree.map(lambda leaf: matrix if leaf.ndim == 4 else None, params)

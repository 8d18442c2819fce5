"""The variable collections, the training mode and the initializer that all layers use."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key

from jaxinc.utils.types import Tree

type Tokens = Float[Array, "batch tokens width"]

# Holds values that depend only on the weights. Apply a frozen module once with this collection
# mutable, and pass it to later calls, so that they are not recomputed for each batch.
PRECOMPUTED = "precomputed"
# Holds the running statistics. A module is in training mode if this collection is mutable.
BATCH_STATS = "batch_stats"
BATCH_NORM_MOMENTUM = 0.9


class TrainingMode(NamedTuple):
    """Makes a batch norm normalize by the batch's statistics, and update its running averages.

    Attributes:
        axis_name: The device axis over which the batch is split, or None on a single device.
    """

    axis_name: str | None = None


def create_torch_initializer(scale: float) -> nn.initializers.Initializer:
    """Return PyTorch's default kernel initializer, uniform within `scale / sqrt(fan_in)` of 0."""

    def initialize(key: Key[Array, ""], shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
        # Sampling with four axes takes a second to compile for each shape, so the sample is flat.
        flat = jax.random.uniform(key, (math.prod(shape),), dtype, -1)
        return flat.reshape(shape) * (scale / math.sqrt(math.prod(shape[:-1])))

    return initialize  # type: ignore[return-value]


def is_training(module: nn.Module) -> bool:
    """Return whether `module` is being applied with `BATCH_STATS` mutable."""
    return module.is_mutable_collection(BATCH_STATS) and not module.is_initializing()


def get_or_precompute(module: nn.Module, name: str, compute: Callable[[], Tree]) -> Tree:
    """Return the `PRECOMPUTED` variable `name`, or else `compute()`, which is stored if mutable."""
    if module.has_variable(PRECOMPUTED, name):
        return module.get_variable(PRECOMPUTED, name)
    value = compute()
    if module.is_mutable_collection(PRECOMPUTED) and not module.is_initializing():
        module.put_variable(PRECOMPUTED, name, value)
    return value


def debias_batch_stats(variables: Tree, initial_variables: Tree, step_count: int) -> Tree:
    """Remove the initial values from the running averages, which they dominate after few steps.

    Args:
        variables: The variables after training.
        initial_variables: The variables before training.
        step_count: The number of updates between the two.

    Returns:
        The "params" of `variables`, and the corrected `BATCH_STATS`.
    """
    initial_weight = BATCH_NORM_MOMENTUM**step_count
    statistics = jax.tree.map(
        lambda end, start: (end - initial_weight * np.asarray(start)) / (1 - initial_weight),
        variables[BATCH_STATS],
        initial_variables[BATCH_STATS],
    )
    return {"params": variables["params"], BATCH_STATS: statistics}

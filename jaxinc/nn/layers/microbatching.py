"""Running one stage of a frozen network on as many examples as fit a CPU's cache."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from jaxinc.nn.layers.common import is_training
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils.types import Tree

_POSITIONS_PER_MICROBATCH = 1024


def apply_in_microbatches(
    module: nn.Module,
    function: Callable[[Any, FeatureMap], Tree],
    x: FeatureMap,
    stride: int,
    execution: ExecutionConfig,
) -> Tree:
    """Return `function(module, x)`, in microbatches during inference on a CPU.

    Large maps are processed a few at a time, so that they stay in the cache. Small maps are
    processed together, so that their large kernels are read once.

    Args:
        module: A bound module.
        function: Treats each example independently.
        x: The batch.
        stride: The ratio of the height of `x` to the height of the maps inside `function`.
        execution: The execution configuration.
    """
    if not execution.optimize_for_cpu or is_training(module):
        return function(module, x)
    batch_size, height, width, _ = x.shape
    max_size = max(_POSITIONS_PER_MICROBATCH * stride**2 // (height * width), 1)
    microbatch_size = max(size for size in range(1, max_size + 1) if batch_size % size == 0)
    if microbatch_size == batch_size:
        return function(module, x)
    scan = nn.scan(
        lambda module, _, microbatch: (None, function(module, microbatch)),
        variable_broadcast=True,
        check_constancy_invariants=False,
    )
    _, outputs = scan(module, None, x.reshape(-1, microbatch_size, *x.shape[1:]))
    return jax.tree.map(lambda y: y.reshape(batch_size, *y.shape[2:]), outputs)

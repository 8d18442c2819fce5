"""What a backbone module declares about itself, so that no other code tests its class."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np

from jaxinc.runtime.execution import ExecutionConfig

type Tensors = dict[str, np.ndarray]  # the contents of a safetensors file, by tensor name


class BackboneTraits(NamedTuple):
    """The value of a module's optional `backbone_traits` attribute. The defaults suit any module.

    Pooling needs no trait: a module that returns `(maps, pooled)` replaces the default pooling.

    Attributes:
        input_size_multiple: The image size is rounded to a multiple of this.
        cpu_batch_size: The number of images per call during feature extraction on a CPU.
        casts_matrices: Whether two-dimensional parameters are cast once to `matmul_dtype`.
        uses_precomputation: Whether the module may write the `PRECOMPUTED` collection. False
            saves tracing it to find out.
        accepts_block_inputs: Whether the module has the interface of `ViT`: `width`, `depth`,
            `encode_tokens`, `block_inputs` and the adapter collection.
        convert_weights: Renames, splits or drops a file's tensors to match the module's layers.
    """

    input_size_multiple: int = 1
    cpu_batch_size: int = 16
    casts_matrices: bool = False
    uses_precomputation: bool = True
    accepts_block_inputs: bool = False
    convert_weights: Callable[[Tensors], Tensors] = dict


def get_traits(module: nn.Module) -> BackboneTraits:
    """Return `module.backbone_traits`, or the defaults if the module declares none."""
    return getattr(module, "backbone_traits", BackboneTraits())


def replace_execution(module: nn.Module, execution: ExecutionConfig) -> nn.Module:
    """Return `module` with `execution` in each `ExecutionConfig` field, also of wrapped modules."""
    changes: dict[str, Any] = {}
    for field in dataclasses.fields(module):
        value = getattr(module, field.name)
        if isinstance(value, ExecutionConfig) and value != execution:
            changes[field.name] = execution
        elif isinstance(value, nn.Module) and field.name != "parent":
            child = replace_execution(value, execution)
            if child is not value:
                changes[field.name] = child
    return module.clone(**changes) if changes else module

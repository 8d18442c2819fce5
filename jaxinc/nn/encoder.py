"""A backbone module with its preprocessing: a function from uint8 images to features."""

import contextlib
import dataclasses
import functools
from typing import Annotated, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, Float, UInt8

from jaxinc.nn.layers.common import PRECOMPUTED
from jaxinc.nn.layers.pooling import pool_maps
from jaxinc.nn.traits import get_traits, replace_execution
from jaxinc.nn.types import Features
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Tree

type ImageSize = Annotated[int, pydantic.Field(ge=32, le=512)]


class Preprocessing(NamedTuple):
    """Scales pixels to [0, 1], resizes, and then normalizes. The defaults are ImageNet's.

    Attributes:
        mean: The mean of each color channel, or one mean for all.
        deviation: The standard deviation of each color channel, or one for all.
        resize: A method of `jax.image.resize`.
    """

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)
    resize: str = "bilinear"

    @property
    def uses_lanczos(self) -> bool:
        """Whether a Lanczos filter enlarges small images. The file reader must use the same."""
        return self.resize == "lanczos3"

    def apply(
        self, images: UInt8[Array, "batch height width 3"], size: int
    ) -> Float[Array, "batch size size 3"]:
        """Return `images` resized to `size` x `size` and normalized, in float32."""
        shape = (images.shape[0], size, size, 3)
        # Lanczos and cubic filters overshoot at edges.
        x = jax.image.resize(images.astype(jnp.float32) / 255, shape, self.resize).clip(0, 1)
        return (x - jnp.array(self.mean, ndmin=4)) / jnp.array(self.deviation, ndmin=4)

    def validate(self) -> "Preprocessing":
        """Return a hashable copy, with three floats in each of `mean` and `deviation`.

        Raises:
            InputError: If a field is invalid.
        """
        with contextlib.suppress(ValueError, TypeError):
            jax.image.ResizeMethod.from_string(self.resize)
            mean, std = (tuple(np.full(3, x, float).tolist()) for x in (self.mean, self.deviation))
            if min(std) > 0:
                return Preprocessing(mean, std, self.resize)
        raise InputError(
            "Preprocessing requires one or three values for mean, one or three positive values for "
            f"deviation, and a method of jax.image.resize for resize; got {self}."
        )


@dataclasses.dataclass(frozen=True)
class Encoder:
    """A module and its preprocessing. It is hashable, and equal encoders reuse compiled programs.

    Attributes:
        module: Returns maps, vectors, or the pair.
        preprocessing: The resizing filter and the normalization.
        image_size: The height and width of the module's input.
        execution: The configuration that `module` has. Change both with `with_execution`.
    """

    module: nn.Module
    preprocessing: Preprocessing
    image_size: int
    execution: ExecutionConfig = dataclasses.field(default_factory=ExecutionConfig)

    def with_execution(self, execution: ExecutionConfig) -> "Encoder":
        """Return a copy with `execution`, which is also set on a module that has such a field."""
        module = replace_execution(self.module, execution)
        return dataclasses.replace(self, module=module, execution=execution)

    def preprocess(
        self, images: UInt8[Array, "batch height width 3"]
    ) -> Float[Array, "batch size size 3"]:
        """Convert uint8 images of any size to the module's input."""
        return self.preprocessing.apply(images, self.image_size)

    def apply(self, variables: Tree, images: UInt8[Array, "batch height width 3"]) -> Features:
        """Return the features of `images`, with gradients stopped.

        Both fields are float16, as in the feature cache, so a cache hit equals a recomputation.

        Raises:
            InputError: If the module's output is not maps, vectors, or the pair.
        """
        features = _convert_to_features(self.module.apply(variables, self.preprocess(images)))
        return jax.tree.map(lambda x: jax.lax.stop_gradient(x.astype(jnp.float16)), features)

    def cast_variables(self, variables: Tree) -> Tree:
        """Cast the matrices among the "params" to `matmul_dtype`, if the module declares that."""
        if not get_traits(self.module).casts_matrices:
            return variables
        dtype = self.execution.matmul_dtype
        params = jax.tree.map(lambda x: x.astype(dtype) if x.ndim == 2 else x, variables["params"])
        return {**variables, "params": params}

    def precompute(self, variables: Tree) -> Tree:
        """Return `variables` with the `PRECOMPUTED` collection added, on a single device."""
        return {**variables, **self._compile_precomputation()(variables)}

    def infer_precomputed_shapes(self, shapes: Tree) -> Tree:
        """Return the shapes that `precompute` returns for variables with `shapes`."""
        return {**shapes, **self._compile_precomputation().eval_shape(shapes)}

    def create_dummy_input(self) -> Float[Array, "1 size size 3"]:
        """Return one preprocessed image of zeros, for initialization and shape inference."""
        return jnp.zeros((1, self.image_size, self.image_size, 3), jnp.float32)

    def _compile_precomputation(self) -> Any:
        return _compile_precomputation(self.with_execution(self.execution.single_device))


@functools.cache
def _compile_precomputation(encoder: Encoder) -> Any:
    def precompute(variables: Tree) -> Tree:
        if not get_traits(encoder.module).uses_precomputation:
            return {}
        dummy_input = encoder.create_dummy_input()
        return encoder.module.apply(variables, dummy_input, mutable=[PRECOMPUTED])[1]

    return encoder.execution.device_group.compile(precompute)


def _convert_to_features(outputs: Any) -> Features:
    match outputs, [leaf.ndim for leaf in jax.tree.leaves(outputs)]:
        case (maps, pooled), [4, 2]:
            return Features(maps, pooled)
        case jax.Array(), [4]:
            return Features(outputs, pool_maps(outputs))
        case jax.Array(), [2]:
            return Features(outputs[:, None, None], outputs)
    raise InputError(
        "A backbone must return maps [batch, rows, columns, channels], vectors [batch, width], or "
        f"the two as a pair; got shapes {jax.tree.map(np.shape, outputs)}."
    )

"""Batch normalization that a preceding convolution can fold into its kernel."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxinc.nn.layers.common import (
    BATCH_NORM_MOMENTUM,
    BATCH_STATS,
    TrainingMode,
    get_or_precompute,
)
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime import devices

type ChannelValues = Float[Array, " channels"]

_EPSILON = 1e-5


# `nn.BatchNorm` has the same variables, but it creates them inside `__call__`, so `Conv` could not
# read them for folding. It also recomputes its factor for each batch of a frozen network.
class BatchNorm(nn.Module):
    """Normalizes each channel, with PyTorch's momentum and epsilon.

    Attributes:
        channel_count: The size of the input's last axis.
        training: None to use the running statistics.
        initial_scale: The initial value of the "scale" parameter.
    """

    channel_count: int
    training: TrainingMode | None = None
    initial_scale: float = 1.0

    def setup(self) -> None:
        shape = (self.channel_count,)
        self.scale = self.param("scale", nn.initializers.constant(self.initial_scale), shape)
        self.bias = self.param("bias", nn.initializers.zeros, shape)
        self.mean = self.variable(BATCH_STATS, "mean", jnp.zeros, shape)
        self.var = self.variable(BATCH_STATS, "var", jnp.ones, shape)

    def __call__(self, x: FeatureMap) -> FeatureMap:
        if self.training is None or self.is_initializing():
            return _apply_affine(x, *self.get_inference_affine())
        x_float32 = x.astype(jnp.float32)
        moments = x_float32.mean(axis=(0, 1, 2)), jnp.square(x_float32).mean(axis=(0, 1, 2))
        mean, mean_square = devices.average_across_devices(moments, self.training.axis_name)
        variance = jnp.maximum(mean_square - jnp.square(mean), 0)
        for running, value in ((self.mean, mean), (self.var, variance)):
            running.value = BATCH_NORM_MOMENTUM * running.value + (1 - BATCH_NORM_MOMENTUM) * value
        return _apply_affine(x, *self._compute_affine(mean, variance))

    def get_inference_affine(self) -> tuple[ChannelValues, ChannelValues]:
        """Return the factor and the shift that normalize by the running statistics."""
        return get_or_precompute(
            self, "affine", lambda: self._compute_affine(self.mean.value, self.var.value)
        )

    def _compute_affine(
        self, mean: ChannelValues, variance: ChannelValues
    ) -> tuple[ChannelValues, ChannelValues]:
        factor = self.scale * jax.lax.rsqrt(variance + _EPSILON)
        return factor, self.bias - mean * factor


def _apply_affine(x: FeatureMap, factor: ChannelValues, shift: ChannelValues) -> FeatureMap:
    return (x * factor[None, None, None] + shift[None, None, None]).astype(x.dtype)

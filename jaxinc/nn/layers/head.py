"""One task's classification head (Hafeez, 2020, section 3.3)."""

import functools
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from jaxinc.nn.layers.batch_norm import BatchNorm
from jaxinc.nn.layers.common import TrainingMode, create_torch_initializer
from jaxinc.nn.layers.conv import Conv
from jaxinc.nn.layers.dropout import apply_dropout
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import ExecutionConfig

# "torch" is PyTorch's default, as in the paper. "quiet" suits a short recipe: a zero classifier
# adds no random offset between heads, and a few updates outweigh a small kernel.
type HeadInitialization = Literal["torch", "quiet"]
# Factors on PyTorch's default, for the convolution and for the dense layers.
_INITIAL_SCALES = {"torch": (1.0, 1.0), "quiet": (0.3, 0.0)}


class Head(nn.Module):
    """A 3 x 3 convolution, batch norm, ReLU, global max pooling, dropout and a dense layer.

    Attributes:
        class_count: The number of logits.
        width: The number of channels of the convolution.
        has_confidence: Whether a second dense layer predicts a confidence logit.
        initialization: The scale of the initial weights.
        dropout_rate: The dropout rate on the pooled features.
        execution: The execution configuration.
    """

    class_count: int
    width: int = 512
    has_confidence: bool = False
    initialization: HeadInitialization = "torch"
    dropout_rate: float = 0.5
    execution: ExecutionConfig = ExecutionConfig()

    @nn.compact
    def __call__(
        self,
        maps: FeatureMap,
        dropout_keys: Key[Array, " batch"] | None = None,
        axis_name: str | None = None,
    ) -> tuple[Float[Array, "batch classes"], Float[Array, "batch width"], Float[Array, " batch"]]:
        """Classify a backbone's feature maps.

        Args:
            maps: The feature maps.
            dropout_keys: One key per example in training mode, or None for inference.
            axis_name: The device axis over which batch statistics are averaged.

        Returns:
            The logits, the pooled features, and the confidence logit (0 without `has_confidence`).
        """
        conv_scale, dense_scale = _INITIAL_SCALES[self.initialization]
        dense = functools.partial(nn.Dense, kernel_init=create_torch_initializer(dense_scale))
        training = None if dropout_keys is None else TrainingMode(axis_name)
        norm = BatchNorm(self.width, training, name="norm")
        conv = Conv(self.width, 3, 1, conv_scale, self.execution, name="conv")
        x = conv(maps.astype(jnp.float32), norm).astype(jnp.float32)
        # ReLU commutes with the maximum, and is cheaper after it.
        features = nn.relu(x.max(axis=(1, 2)) if training is None else _gather_maximum(x))
        x = apply_dropout(features, self.dropout_rate, dropout_keys)
        logits = dense(self.class_count, name="classifier")(x)
        if not self.has_confidence:
            return logits, features, jnp.zeros(x.shape[0], x.dtype)
        return logits, features, dense(1, name="confidence")(x)[:, 0]


def _gather_maximum(maps: FeatureMap) -> Float[Array, "batch channels"]:
    # The gradient of `max` divides by the number of values equal to the maximum. XLA may recompute
    # the values with different rounding, and then that number is 0.
    flat = maps.reshape(maps.shape[0], -1, maps.shape[-1])
    return jnp.take_along_axis(flat, flat.argmax(axis=1, keepdims=True), axis=1)[:, 0]

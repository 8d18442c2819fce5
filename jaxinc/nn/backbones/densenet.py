"""DenseNet (Huang et al., 2017), with fixed batch statistics. Layers have torchvision's names."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxinc.nn.layers.batch_norm import BatchNorm
from jaxinc.nn.layers.conv import Conv
from jaxinc.nn.layers.microbatching import apply_in_microbatches
from jaxinc.nn.layers.pooling import max_pool_stem
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import ExecutionConfig


class DenseLayer(nn.Module):
    """Computes `growth_rate` new channels from all earlier channels of its block."""

    growth_rate: int
    execution: ExecutionConfig = ExecutionConfig()

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        conv, width = functools.partial(Conv, execution=self.execution), 4 * self.growth_rate
        y = _apply_norm_relu(x, "norm1")
        y = conv(width, 1, name="conv1")(y, BatchNorm(width, name="norm2"))
        return conv(self.growth_rate, 3, name="conv2")(nn.relu(y))


class DenseNet(nn.Module):
    """Returns the last feature map, after the final batch norm and ReLU.

    Attributes:
        depths: The number of layers in each dense block.
        growth_rate: The number of channels that each layer adds.
        execution: The execution configuration.
    """

    depths: tuple[int, ...]
    growth_rate: int = 32
    execution: ExecutionConfig = ExecutionConfig()

    @nn.compact
    def __call__(self, x: Float[Array, "batch height width 3"]) -> FeatureMap:
        for number in range(1, len(self.depths) + 1):
            run_block = functools.partial(DenseNet._run_block, number=number)
            x = apply_in_microbatches(self, run_block, x, 1 if number > 1 else 4, self.execution)
        return x

    def _run_block(self, x: FeatureMap, number: int) -> FeatureMap:
        conv, growth_rate = functools.partial(Conv, execution=self.execution), self.growth_rate
        if number == 1:
            norm = BatchNorm(2 * growth_rate, name="features.norm0")
            x = nn.relu(conv(2 * growth_rate, 7, 2, name="features.conv0")(x, norm))
            x = max_pool_stem(x, self.execution)
        # The layers update one map in place. Concatenation would copy it for each layer.
        input_count, added_count = x.shape[-1], self.depths[number - 1] * growth_rate
        x = jnp.pad(x, [(0, 0), (0, 0), (0, 0), (0, added_count)])
        for layer_number, offset in enumerate(range(input_count, x.shape[-1], growth_rate), 1):
            name = f"features.denseblock{number}.denselayer{layer_number}"
            channels = DenseLayer(growth_rate, self.execution, name=name)(x[..., :offset])
            x = jax.lax.dynamic_update_slice_in_dim(x, channels, offset, axis=3)
        if number == len(self.depths):
            return _apply_norm_relu(x.astype(jnp.float32), "features.norm5")
        # The paper convolves before pooling. Both are linear, and this order costs a quarter.
        x = nn.avg_pool(_apply_norm_relu(x, f"features.transition{number}.norm"), (2, 2), (2, 2))
        return conv(x.shape[-1] // 2, 1, name=f"features.transition{number}.conv")(x)


def _apply_norm_relu(x: FeatureMap, norm_name: str) -> FeatureMap:
    return nn.relu(BatchNorm(x.shape[-1], name=norm_name)(x))

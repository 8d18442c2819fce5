"""The residual block, and ImageNet ResNets (He et al., 2016). Layers have torchvision's names."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxinc.nn.layers.batch_norm import BatchNorm
from jaxinc.nn.layers.common import TrainingMode
from jaxinc.nn.layers.conv import Conv
from jaxinc.nn.layers.microbatching import apply_in_microbatches
from jaxinc.nn.layers.pooling import max_pool_stem
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import ExecutionConfig

# A block that starts near the identity trains faster.
_INITIAL_BRANCH_SCALE = 0.3


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions, or a bottleneck of three convolutions, with a skip connection.

    Attributes:
        width: The channels of the 3 x 3 convolutions. A bottleneck outputs four times as many.
        stride: The stride of the first 3 x 3 convolution.
        bottleneck: Whether to use 1 x 1, 3 x 3 and 1 x 1 convolutions.
        training: None to use the running batch statistics.
        execution: The execution configuration.
    """

    width: int
    stride: int
    bottleneck: bool
    training: TrainingMode | None = None
    execution: ExecutionConfig = ExecutionConfig()

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        conv = functools.partial(Conv, execution=self.execution)
        if self.bottleneck:
            layers = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for number, (channel_count, kernel_size, stride) in enumerate(layers, 1):
            is_last = number == len(layers)
            initial_scale = _INITIAL_BRANCH_SCALE if is_last else 1.0
            norm = BatchNorm(channel_count, self.training, initial_scale, name=f"bn{number}")
            y = conv(channel_count, kernel_size, stride, name=f"conv{number}")(y, norm)
            y = y if is_last else nn.relu(y)
        if self.stride != 1 or x.shape[-1] != y.shape[-1]:
            norm = BatchNorm(y.shape[-1], self.training, name="downsample.1")
            x = conv(y.shape[-1], 1, self.stride, name="downsample.0")(x, norm)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """Returns the maps of all stages, average-pooled to the last one's size and concatenated.

    Its batch statistics are fixed.

    Attributes:
        depths: The number of residual blocks in each stage.
        bottleneck: Whether the blocks are bottlenecks, as in ResNet-50.
        execution: The execution configuration.
    """

    depths: tuple[int, ...]
    bottleneck: bool = False
    execution: ExecutionConfig = ExecutionConfig()

    @nn.compact
    def __call__(self, x: Float[Array, "batch height width 3"]) -> FeatureMap:
        stage_maps = []
        for index in range(len(self.depths)):
            run_stage = functools.partial(ResNet._run_stage, index=index)
            x, pooled = apply_in_microbatches(self, run_stage, x, 2 if index else 4, self.execution)
            stage_maps.append(pooled)
        return jnp.concatenate(stage_maps, axis=-1)

    def _run_stage(self, x: FeatureMap, index: int) -> tuple[FeatureMap, FeatureMap]:
        execution = self.execution
        if index == 0:
            x = Conv(64, 7, 2, execution=execution, name="conv1")(x, BatchNorm(64, name="bn1"))
            x = max_pool_stem(nn.relu(x), execution)
        for block_index in range(self.depths[index]):
            stride = 2 if index > 0 and block_index == 0 else 1
            name = f"layer{index + 1}.{block_index}"
            x = ResidualBlock(64 * 2**index, stride, self.bottleneck, None, execution, name=name)(x)
        window = (2 ** (len(self.depths) - 1 - index),) * 2
        pooled = nn.avg_pool(x.astype(jnp.float32), window, window, "SAME", count_include_pad=False)
        return x, pooled

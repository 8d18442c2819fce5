"""Equivalent convolution algorithms, and the rule that selects one."""

import abc
import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from jaxinc.nn.cpu_kernels import winograd
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.runtime.precision import multiply_matrices

type Kernel = Float[Array, "size size inputs outputs"]

# With fewer pairs of input and output channels, float32 is about as fast as bfloat16.
_MIN_BFLOAT16_CHANNEL_PAIRS = 64 * 64
# A larger kernel, such as a head's, takes longer to read than to apply to a few images.
_MAX_LARGE_TILE_CHANNEL_PAIRS = 512 * 512
# With fewer positions in a batch, transforming the kernel at each step costs more than it saves.
_MIN_WINOGRAD_TRAINING_POSITIONS = 1024


@dataclasses.dataclass(frozen=True)
class ConvAlgorithm(abc.ABC):
    """A square convolution, padded by half the kernel size, with operands in `dtype`."""

    stride: int
    dtype: str

    def transform_kernel(self, kernel: Kernel) -> Array:
        """Compute the part of the convolution that depends only on `kernel`."""
        return kernel.astype(self.dtype)

    @abc.abstractmethod
    def convolve(self, x: FeatureMap, transformed_kernel: Array) -> FeatureMap:
        """Convolve `x` with the result of `transform_kernel`."""

    def convolve_for_training(self, x: FeatureMap, kernel: Kernel) -> FeatureMap:
        """Convolve `x` with an untransformed kernel, with efficient gradients for both."""
        return self.convolve(x, self.transform_kernel(kernel))


class DirectConv(ConvAlgorithm):
    """XLA's convolution, which runs on every platform and for a symbolic batch size."""

    def convolve(self, x: FeatureMap, transformed_kernel: Array) -> FeatureMap:
        # "SAME" pads asymmetrically at stride 2, which shifts the output relative to PyTorch's.
        return jax.lax.conv_general_dilated(
            x.astype(transformed_kernel.dtype),
            transformed_kernel,
            window_strides=(self.stride,) * 2,
            padding=[(len(transformed_kernel) // 2,) * 2] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )


class Im2ColConv(ConvAlgorithm):
    """One matrix product. On a CPU, XLA's convolution gradient is 100 times slower at 2 x 2."""

    def convolve(self, x: FeatureMap, transformed_kernel: Array) -> FeatureMap:
        (_, height, width, _), size, stride = x.shape, len(transformed_kernel), self.stride
        padding = (size // 2,) * 2
        x = jnp.pad(x, ((0, 0), padding, padding, (0, 0)))
        shifted = [
            x[:, i : i + height : stride, j : j + width : stride]
            for i in range(size)
            for j in range(size)
        ]
        matrix = transformed_kernel.reshape(-1, transformed_kernel.shape[-1])
        y = multiply_matrices(jnp.stack(shifted, axis=-2).reshape(-1, len(matrix)), matrix)
        return y.reshape(*shifted[0].shape[:-1], -1)


@dataclasses.dataclass(frozen=True)
class WinogradConv(ConvAlgorithm):
    """A 3 x 3 convolution at stride 1, computed in output tiles of `tile_shape`."""

    tile_shape: winograd.TileShape

    def transform_kernel(self, kernel: Kernel) -> Array:
        return winograd.transform_kernel(kernel, self.tile_shape, self.dtype)

    def convolve(self, x: FeatureMap, transformed_kernel: Array) -> FeatureMap:
        return winograd.convolve(x, transformed_kernel, self.tile_shape)

    def convolve_for_training(self, x: FeatureMap, kernel: Kernel) -> FeatureMap:
        return winograd.convolve_with_custom_gradient(x, kernel, self.tile_shape, self.dtype)


class SpaceToDepthConv(ConvAlgorithm):
    """A 7 x 7 stem at stride 2, as a 3 x 3 convolution from 4 x 4 blocks to 2 x 2 blocks."""

    def transform_kernel(self, kernel: Kernel) -> Array:
        # One copy for each position of an output block, within a window of 12 x 12 inputs.
        shifted = [
            jnp.pad(kernel, [(top, 5 - top), (left, 5 - left), (0, 0), (0, 0)])
            for top in (1, 3)
            for left in (1, 3)
        ]
        pattern = "n (h i) (w j) inputs outputs -> h w (i j inputs) (n outputs)"
        return winograd.transform_kernel(rearrange(shifted, pattern, h=3, w=3), (4, 4), self.dtype)

    def convolve(self, x: FeatureMap, transformed_kernel: Array) -> FeatureMap:
        _, height, width, _ = x.shape
        x = jnp.pad(x, [(0, 0), (0, -height % 4), (0, -width % 4), (0, 0)])
        x = rearrange(x, "b (h i) (w j) c -> b h w (i j c)", i=4, j=4)
        y = winograd.convolve(x, transformed_kernel, (4, 4))
        y = rearrange(y, "b h w (i j c) -> b (h i) (w j) c", i=2, j=2)
        return y[:, : (height + 1) // 2, : (width + 1) // 2]


def select_conv_algorithm(
    input_shape: Sequence[int],
    kernel_shape: Sequence[int],
    stride: int,
    is_training: bool,
    execution: ExecutionConfig,
) -> ConvAlgorithm:
    """Return the fastest algorithm for a convolution.

    Outside training, the choice ignores the batch size, so that an image's rounding errors do not
    depend on its batch.
    """
    if not execution.optimize_for_cpu:
        return DirectConv(stride, execution.activation_dtype)
    (batch_size, height, width, _), (size, _, input_count, output_count) = input_shape, kernel_shape
    if (size, stride) == (7, 2) and not is_training:
        return SpaceToDepthConv(stride, "float32")
    if size > 3 or input_count < 4:
        return DirectConv(stride, "float32")
    pair_count = input_count * output_count
    dtype = execution.matmul_dtype if pair_count >= _MIN_BFLOAT16_CHANNEL_PAIRS else "float32"
    is_small_step = is_training and batch_size * height * width < _MIN_WINOGRAD_TRAINING_POSITIONS
    if (size, stride) == (3, 1) and min(height, width) >= 4 and not is_small_step:
        return WinogradConv(stride, dtype, _select_tile_shape(dtype, pair_count, is_training))
    return Im2ColConv(stride, "float32" if is_training else dtype)


def _select_tile_shape(dtype: str, pair_count: int, is_training: bool) -> winograd.TileShape:
    # A larger tile saves multiplications, but amplifies rounding errors and enlarges the kernel.
    if pair_count > _MAX_LARGE_TILE_CHANNEL_PAIRS and not is_training:
        return 2, 2
    return (4, 4) if dtype == "float32" else (2, 4)

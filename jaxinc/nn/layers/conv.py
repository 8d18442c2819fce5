"""A convolution with PyTorch's padding and initialization, and a choice of algorithms."""

import functools

import flax.linen as nn

from jaxinc.nn.cpu_kernels.convolutions import DirectConv, select_conv_algorithm
from jaxinc.nn.layers.batch_norm import BatchNorm
from jaxinc.nn.layers.common import create_torch_initializer, get_or_precompute, is_training
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import ExecutionConfig


# `nn.Conv` accepts another convolution function, but passes it the raw kernel on every call. The
# CPU algorithms are fast because the batch norm is folded in and the kernel is transformed once.
class Conv(nn.Module):
    """A square convolution without bias, padded by `kernel_size // 2` on every side.

    Attributes:
        channel_count: The number of output channels.
        kernel_size: The kernel's height and width.
        stride: The stride along both axes.
        initial_scale: A factor on PyTorch's default initialization.
        execution: Selects the algorithm and its precision.
    """

    channel_count: int
    kernel_size: int
    stride: int = 1
    initial_scale: float = 1.0
    execution: ExecutionConfig = ExecutionConfig()

    @nn.compact
    def __call__(self, x: FeatureMap, norm: BatchNorm | None = None) -> FeatureMap:
        """Convolve `x` and apply `norm`, which outside training is folded into the kernel."""
        shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.channel_count)
        # Read lazily, so that a caller with a precomputed kernel can omit the original.
        get_kernel = functools.partial(
            self.param, "kernel", create_torch_initializer(self.initial_scale), shape
        )
        algorithm = (
            DirectConv(self.stride, "float32")  # Only shapes matter, and it traces fastest.
            if self.is_initializing()
            else select_conv_algorithm(
                x.shape, shape, self.stride, is_training(self), self.execution
            )
        )
        if self.is_initializing() or is_training(self):
            y = algorithm.convolve_for_training(x, get_kernel())
            return y if norm is None else norm(y)
        factor, shift = (
            (values[None, None, None] for values in norm.get_inference_affine())
            if norm
            else (1, None)
        )
        kernel = get_or_precompute(
            self, repr(algorithm), lambda: algorithm.transform_kernel(get_kernel() * factor)
        )
        y = algorithm.convolve(x, kernel)
        return y if shift is None else y + shift.astype(y.dtype)

"""A dense layer over tokens, in mixed precision."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxinc.runtime.execution import ExecutionConfig


# `nn.Dense` has one dtype for operands and result. On a CPU, bfloat16 operands give float32 here.
class Dense(nn.Module):
    """Multiplies in `execution.matmul_dtype`, and returns `execution.activation_dtype`."""

    width: int
    execution: ExecutionConfig = ExecutionConfig()

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch tokens inputs"]
    ) -> Float[Array, "batch tokens width"]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        # XLA's CPU backend is fastest on a product of two plain matrices.
        rows, dtype = x.reshape(-1, x.shape[-1]), self.execution.matmul_dtype
        y = jnp.dot(
            rows.astype(dtype),
            kernel.astype(dtype),
            preferred_element_type=self.execution.activation_dtype,
        )
        return (y + bias[None].astype(y.dtype)).reshape(*x.shape[:-1], self.width)

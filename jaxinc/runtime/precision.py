"""Mixed precision: large matrix products take bfloat16 operands and accumulate in float32."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxinc.runtime import devices
from jaxinc.utils.errors import InputError

# Ampere, the first NVIDIA generation with bfloat16 matrix units.
_MIN_BFLOAT16_CAPABILITY = 8


def select_matmul_dtype() -> str:
    """Return "float32" or "bfloat16".

    JAX's default matmul precision takes precedence, then `JAXINC_PRECISION`, then the hardware.

    Raises:
        InputError: If `JAXINC_PRECISION` has another value.
    """
    jax_precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    if jax_precision not in (None, "default"):
        return "bfloat16" if jax_precision == "bfloat16" else "float32"
    requested = os.environ.get("JAXINC_PRECISION")
    if requested and requested not in ("float32", "bfloat16"):
        raise InputError(f"JAXINC_PRECISION must be float32 or bfloat16; got {requested!r}.")
    return requested or ("bfloat16" if _has_bfloat16_instructions() else "float32")


def multiply_matrices(
    x: Float[Array, "*stack rows inputs"], kernel: Float[Array, "*stack inputs outputs"]
) -> Float[Array, "*stack rows outputs"]:
    """Return `x @ kernel` in float32, with both operands in the dtype of `kernel`."""
    # With more than one batch axis, XLA's CPU backend falls back to float32 operands.
    operands = (y.reshape(-1, *y.shape[-2:]) for y in (x.astype(kernel.dtype), kernel))
    product = jnp.matmul(*operands, preferred_element_type=jnp.float32)
    return product.reshape(*x.shape[:-1], kernel.shape[-1])


def _has_bfloat16_instructions() -> bool:
    if devices.is_cpu_backend():
        features = getattr(np._core._multiarray_umath, "__cpu_features__", {})  # type: ignore[attr-defined]
        return features.get("AVX512BF16", False)
    return not 0 < devices.get_compute_capability() < _MIN_BFLOAT16_CAPABILITY

"""The CPU algorithms, against NumPy and XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from jaxinc.nn.cpu_kernels import convolutions, winograd


def extract_patches(x):
    padded = np.pad(x.astype(np.float64), [(0, 0), (1, 1), (1, 1), (0, 0)])
    return sliding_window_view(padded, (3, 3), axis=(1, 2))


@pytest.mark.parametrize("seed", range(6))
def test_winograd_values_and_gradients_match_numpy(seed):
    random = np.random.default_rng(seed)
    height, width, input_count, output_count = random.integers(1, 16, 4)
    x = random.standard_normal((2, height, width, input_count), np.float32)
    kernel = random.standard_normal((3, 3, input_count, output_count), np.float32)
    cotangent = random.standard_normal((2, height, width, output_count), np.float32)
    tile_shape = [(4, 4), (2, 4), (2, 2)][seed % 3]
    dtype, tolerance = ("bfloat16", 0.03) if seed > 3 else ("float32", 5e-5)

    def convolve(x, kernel):
        return winograd.convolve_with_custom_gradient(x, kernel, tile_shape, dtype)

    @jax.jit
    def compute_value_and_gradients(x, kernel):
        y, pullback = jax.vjp(convolve, x, kernel)
        return y, *pullback(cotangent)

    with jax.default_matmul_precision("highest"):
        actual = compute_value_and_gradients(x, kernel)
    expected = (
        np.einsum("nhwcij,ijco->nhwo", extract_patches(x), kernel),
        np.einsum("nhwoij,ijco->nhwc", extract_patches(cotangent), kernel[::-1, ::-1]),
        np.einsum("nhwcij,nhwo->ijco", extract_patches(x), cotangent),
    )
    for value, target in zip(actual, expected, strict=True):
        np.testing.assert_allclose(value, target, atol=tolerance * np.abs(target).max())


@pytest.mark.parametrize("seed", range(8))
def test_conv_algorithm_values_and_gradients_match_xla(seed):
    random = np.random.default_rng(seed)
    height, width, input_count, output_count = random.integers(1, 12, 4)
    algorithm, size, stride = [
        (convolutions.Im2ColConv, 3, 1),
        (convolutions.Im2ColConv, 3, 2),
        (convolutions.Im2ColConv, 1, 2),
        (convolutions.SpaceToDepthConv, 7, 2),
    ][seed % 4]
    x = random.standard_normal((2, height, width, input_count), np.float32)
    kernel = random.standard_normal((size, size, input_count, output_count), np.float32) / size**2

    def compute_value_and_gradients(algorithm):
        convolve = algorithm(stride, "float32").convolve_for_training
        loss = jax.value_and_grad(lambda x, kernel: jnp.sin(convolve(x, kernel)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(loss)(x, kernel))

    with jax.default_matmul_precision("highest"):
        actual, expected = map(compute_value_and_gradients, (algorithm, convolutions.DirectConv))
    for value, target in zip(actual, expected, strict=True):
        np.testing.assert_allclose(value, target, atol=5e-4)

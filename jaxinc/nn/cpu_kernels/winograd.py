"""A 3 x 3 convolution at stride 1 with fewer multiplications (Lavin and Gray, 2016).

An m x n output tile takes (m + 2)(n + 2) multiplications per pair of channels, instead of 9 m n.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.precision import multiply_matrices

type TileShape = tuple[int, int]
type Kernel = Float[Array, "3 3 inputs outputs"]
type TransformedTiles = Float[Array, "row_points column_points tiles channels"]
type TransformedKernel = Float[Array, "row_points*column_points inputs outputs"]

# The finite interpolation points for each tile size. The last point is at infinity.
_INTERPOLATION_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2)}


class _Transforms(NamedTuple):
    """The Toom-Cook matrices along one axis."""

    input: Float[np.ndarray, "points points"]
    kernel: Float[np.ndarray, "points 3"]
    output: Float[np.ndarray, "tile_size points"]


@functools.partial(jax.jit, static_argnums=(1, 2))
def transform_kernel(kernel: Kernel, tile_shape: TileShape, dtype: str) -> TransformedKernel:
    """Evaluate `kernel` at the interpolation points of `tile_shape`, and cast it to `dtype`."""
    vertical, horizontal = (_build_transforms(size).kernel for size in tile_shape)
    transformed = _transform_leading_axes(vertical, horizontal, kernel)
    return transformed.astype(dtype).reshape(-1, *kernel.shape[2:])


@functools.partial(jax.jit, static_argnums=2)
def convolve(x: FeatureMap, kernel: TransformedKernel, tile_shape: TileShape) -> FeatureMap:
    """Convolve `x`, padded by 1, with the result of `transform_kernel` for `tile_shape`."""
    return _convolve_tiles(x, kernel, tile_shape)[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve_with_custom_gradient(
    x: FeatureMap, kernel: Kernel, tile_shape: TileShape, dtype: str
) -> FeatureMap:
    """Convolve `x` with `kernel`, and compute both gradients as Winograd products too.

    Automatic differentiation would use scatter operations and float32 operands.
    """
    return convolve(x, transform_kernel(kernel, tile_shape, dtype), tile_shape)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _compute_forward(
    x: FeatureMap, kernel: Kernel, tile_shape: TileShape, dtype: str
) -> tuple[FeatureMap, tuple[TransformedTiles, Kernel]]:
    y, tiles = _convolve_tiles(x, transform_kernel(kernel, tile_shape, dtype), tile_shape)
    return y, (tiles, kernel)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compute_backward(
    tile_shape: TileShape,
    dtype: str,
    residuals: tuple[TransformedTiles, Kernel],
    cotangent: FeatureMap,
) -> tuple[FeatureMap, Kernel]:
    tiles, kernel = residuals
    vertical, horizontal = map(_build_transforms, tile_shape)
    matrices = vertical.output.T, horizontal.output.T
    cotangent_tiles = _transform_tiles(cotangent, matrices, tile_shape, padding=0).astype(dtype)
    transposed = tiles.swapaxes(2, 3)
    if dtype != "float32":  # XLA would fold the transpose into a product that runs in float32.
        transposed = jax.lax.optimization_barrier(transposed)
    transformed_gradient = multiply_matrices(transposed, cotangent_tiles)
    flipped_kernel = transform_kernel(kernel[::-1, ::-1].swapaxes(2, 3), tile_shape, dtype)
    return (
        convolve(cotangent, flipped_kernel, tile_shape),
        _transform_leading_axes(vertical.kernel.T, horizontal.kernel.T, transformed_gradient),
    )


convolve_with_custom_gradient.defvjp(_compute_forward, _compute_backward)


def _convolve_tiles(
    x: FeatureMap, kernel: TransformedKernel, tile_shape: TileShape
) -> tuple[FeatureMap, TransformedTiles]:
    vertical, horizontal = map(_build_transforms, tile_shape)
    matrices = vertical.input, horizontal.input
    tiles = _transform_tiles(x, matrices, tile_shape, padding=1).astype(kernel.dtype)
    y = multiply_matrices(tiles, kernel)
    y = y.reshape(*tiles.shape[:2], len(x), *_count_tiles(x.shape, tile_shape), -1)
    y = _combine_linearly(vertical.output, list(y), axis=3)
    y = _combine_linearly(horizontal.output, list(y), axis=4)
    y = rearrange(y, "batch row i column j channel -> batch (row i) (column j) channel")
    # Otherwise XLA moves the next layer before this reshape, where its inner loops are short.
    return jax.lax.optimization_barrier(y)[:, : x.shape[1], : x.shape[2]], tiles


def _transform_tiles(
    x: FeatureMap, matrices: Sequence[np.ndarray], tile_shape: TileShape, padding: int
) -> TransformedTiles:
    """Split `x` into tiles that overlap by twice `padding`, and apply one matrix per axis."""
    counts = _count_tiles(x.shape, tile_shape)
    ends = [count * size for count, size in zip(counts, tile_shape, strict=True)]
    pads = [(padding, end + padding - size) for end, size in zip(ends, x.shape[1:3], strict=True)]
    x = jnp.pad(x, [(0, 0), *pads, (0, 0)])
    # The first pass slices the columns and adds a leading axis, which moves the rows to axis 2.
    for matrix, size, end in reversed(list(zip(matrices, tile_shape, ends, strict=True))):
        starts = range(size + 2 * padding)
        slices = [jax.lax.slice_in_dim(x, i, i + end - size + 1, size, axis=2) for i in starts]
        x = _combine_linearly(matrix, slices)
    return x.reshape(*x.shape[:2], -1, x.shape[-1])


def _count_tiles(map_shape: Sequence[int], tile_shape: TileShape) -> tuple[int, int]:
    return math.ceil(map_shape[1] / tile_shape[0]), math.ceil(map_shape[2] / tile_shape[1])


def _transform_leading_axes(vertical: np.ndarray, horizontal: np.ndarray, x: Array) -> Array:
    """Apply `vertical` along axis 0 of `x`, and `horizontal` along axis 1."""
    x = _combine_linearly(horizontal, [x[:, j] for j in range(x.shape[1])])
    return _combine_linearly(vertical, [x[:, i] for i in range(x.shape[1])])


def _combine_linearly(
    matrix: Float[np.ndarray, "rows terms"], terms: Sequence[Array], axis: int = 0
) -> Array:
    """Stack `matrix @ terms` along `axis`. XLA fuses explicit sums with adjacent operations."""

    def sum_terms(weights: Float[np.ndarray, " terms"]) -> Array:
        pairs = zip(weights.round(12).tolist(), terms, strict=True)
        products = (term if weight == 1 else weight * term for weight, term in pairs if weight)
        return functools.reduce(jnp.add, products)

    return jnp.stack([sum_terms(weights) for weights in matrix], axis)


@functools.cache
def _build_transforms(tile_size: int) -> _Transforms:
    def build_vandermonde(term_count: int) -> Float[np.ndarray, "points terms"]:
        finite_rows = np.vander(_INTERPOLATION_POINTS[tile_size], term_count, increasing=True)
        return np.vstack([finite_rows, np.eye(term_count)[-1]])

    interpolation = np.linalg.inv(build_vandermonde(tile_size + 2)).T
    # With a 1 in each row, the input transform needs fewer multiplications.
    row_scales = np.abs(interpolation).max(axis=1, keepdims=True)
    return _Transforms(
        interpolation / row_scales,
        build_vandermonde(3) * row_scales,
        build_vandermonde(tile_size).T,
    )

"""Running a compiled `Program` over any number of examples, in fixed-size batches."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinc.data import streams
from jaxinc.runtime import devices, processes
from jaxinc.runtime.devices import DeviceGroup
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.utils import parallel, progress
from jaxinc.utils.types import Tree

# XLA's CPU backend runs copies and pooling on one core. A second batch uses the idle cores.
_CONCURRENT_BATCHES = 2
_MAX_DEVICE_MEMORY_FRACTION = 1 / 8
_CHUNK_SIZE = 1024


def split_batches(sequence: Any, batch_size: int) -> list[Any]:
    """Return consecutive slices of `sequence`, each with at most `batch_size` items."""
    return [sequence[start : start + batch_size] for start in range(0, len(sequence), batch_size)]


def split_chunks(row_count: int) -> list[slice]:
    """Return slices that cover `row_count` rows, and bound the memory of intermediate results."""
    starts = range(0, row_count, _CHUNK_SIZE)
    return [slice(start, min(start + _CHUNK_SIZE, row_count)) for start in starts]


def select_rows(tree: Tree, rows: Any) -> Tree:
    """Index the first axis of every array or stream in `tree`."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def concatenate_rows(trees: Sequence[Tree]) -> Tree:
    """Concatenate equally structured trees along the first axis, on the host."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)


def move_to_accelerator(tree: Tree, execution: ExecutionConfig) -> Tree:
    """Return `tree` in accelerator memory, if there is one accelerator and the arrays fit.

    Otherwise, `tree` is returned unchanged.
    """
    leaves = jax.tree.leaves(tree)
    if (
        execution.optimize_for_cpu
        or execution.device_count * processes.get_process_count() > 1
        or any(isinstance(leaf, streams.ImageStream) for leaf in leaves)
    ):
        return tree
    max_bytes = _MAX_DEVICE_MEMORY_FRACTION * devices.get_device_capacity_bytes()
    return jax.device_put(tree) if sum(leaf.nbytes for leaf in leaves) <= max_bytes else tree


def map_batches(program: Program, batches: Iterable[Tree], group: DeviceGroup) -> Iterator[Tree]:
    """Yield the program's host outputs for each batch, in order.

    Args:
        program: Compiled for `group`.
        batches: Trees of arrays with at most `program.batch_size` rows per device. A shorter
            batch is padded, so that the program compiles once.
        group: The devices.
    """
    # This setting is thread-local.
    precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    has_compiled, padded_count = threading.Event(), program.batch_size * group.device_count

    def pad_rows(array: Any) -> Any:
        padding = [(0, padded_count - len(array))] + [(0, 0)] * (array.ndim - 1)
        return (jnp if isinstance(array, jax.Array) else np).pad(array, padding)

    def run_batch(indexed_batch: tuple[int, Tree]) -> Tree:
        index, batch = indexed_batch
        if index:
            has_compiled.wait()  # Otherwise two threads would compile the same program.
        try:
            if (row_count := len(jax.tree.leaves(batch)[0])) < padded_count:
                batch = jax.tree.map(pad_rows, batch)
            with jax.default_matmul_precision(precision):
                outputs = program.apply(program.params, group.shard(batch))
        finally:
            has_compiled.set()
        return select_rows(group.unshard(outputs), slice(row_count))

    return parallel.map_in_threads(run_batch, enumerate(batches), _CONCURRENT_BATCHES)


def map_rows(program: Program, rows: Any, execution: ExecutionConfig) -> Tree:
    """Run `program` on every row, split across processes and devices.

    Args:
        program: Compiled with `execution`.
        rows: An array or an image stream.
        execution: The execution configuration.

    Returns:
        The program's outputs as host arrays, with one row per input row.
    """
    group = execution.device_group

    def run_local_rows(local_rows: Any) -> Tree:
        batch_size = program.batch_size
        # An accelerator selects kernels by batch size, and their rounding differs. A CPU does not.
        if execution.optimize_for_cpu:
            # A power of two, so that few shapes compile and one image is not padded to a batch.
            rows_per_device = (len(local_rows) - 1) // group.device_count
            batch_size = min(batch_size, 1 << rows_per_device.bit_length())
        indices = split_batches(np.arange(len(local_rows)), batch_size * group.device_count)
        batches, results = streams.load_batches(local_rows, indices), []
        with progress.create_progress_bar("scoring", len(local_rows), "image") as bar:
            for result in map_batches(program._replace(batch_size=batch_size), batches, group):
                results.append(result)
                bar.update(len(jax.tree.leaves(result)[0]))
        return concatenate_rows(results)

    return processes.map_across_processes(run_local_rows, rows)

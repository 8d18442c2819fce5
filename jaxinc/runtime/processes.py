"""Multi-process execution on one or more machines, through `jax.distributed`.

After `join_processes`, all processes must make the same calls with the same arguments.
"""

import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxinc.utils import hashing
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Tree

# Not derived from `jax.process_count()`: a distributed application may call jaxinc in one process.
_has_joined = False


def join_processes(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Connect to the other processes, and block until all have connected.

    Call it before any JAX computation. Without arguments, JAX detects them from Slurm, Open MPI
    or Kubernetes.

    Args:
        coordinator: The HOST:PORT on which process 0 listens.
        processes: The total number of processes.
        process_id: The index of this process, from 0.

    Raises:
        InputError: If an argument is invalid, the connection fails, or the processes have
            different device counts.
    """
    global _has_joined
    if not jax.distributed.is_initialized():
        if coordinator is not None and not re.fullmatch(r".+:\d+", coordinator):
            raise InputError(f"coordinator must be HOST:PORT; got {coordinator!r}.")
        # The preemption service catches SIGTERM, which would then not terminate the process.
        jax.config.update("jax_enable_preemption_service", False)
        # By default, JAX listens on every interface, even for a loopback coordinator.
        is_loopback = coordinator and coordinator.rpartition(":")[0] in ("localhost", "127.0.0.1")
        try:
            jax.distributed.initialize(
                coordinator,
                processes,
                process_id,
                coordinator_bind_address=coordinator if is_loopback else None,
            )
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"Cannot join the other processes ({str(error).splitlines()[0]}). Pass the same "
                "coordinator and processes to each, and a distinct process_id from 0."
            ) from error
    device_counts = [len(jax.local_devices(index)) for index in range(jax.process_count())]
    if len(set(device_counts)) > 1:
        raise InputError(
            f"The processes must have equal numbers of devices; got {device_counts}. Set "
            "CUDA_VISIBLE_DEVICES or JAX_NUM_CPU_DEVICES."
        )
    _has_joined = True


def get_process_count() -> int:
    """Return the number of joined processes, or 1 before `join_processes`."""
    return jax.process_count() if _has_joined else 1


def get_process_index() -> int:
    """Return the index of this process, or 0 before `join_processes`."""
    return jax.process_index() if _has_joined else 0


def is_primary() -> bool:
    """Return whether this is process 0, the only one that writes files and prints."""
    return get_process_index() == 0


def map_across_processes(function: Callable[[Any], Tree], rows: Any) -> Tree:
    """Compute `function(rows)` with one contiguous shard of `rows` per process.

    Args:
        function: Maps rows to a tree of arrays, and treats each row independently.
        rows: A sliceable sequence, equal in all processes.

    Returns:
        The concatenated results, in every process.
    """
    if get_process_count() == 1:
        return function(rows)
    if len(rows) < get_process_count():
        return broadcast_from_primary(function(rows))
    bounds = np.arange(get_process_count() + 1) * len(rows) // get_process_count()
    shard_sizes = np.diff(bounds)

    def gather_shards(local_shard: np.ndarray) -> np.ndarray:
        padding = [(0, int(shard_sizes.max()) - len(local_shard))] + [(0, 0)] * (
            local_shard.ndim - 1
        )
        shards = multihost_utils.process_allgather(np.pad(local_shard, padding))
        return np.concatenate(
            [shard[:size] for shard, size in zip(shards, shard_sizes, strict=True)]
        )

    index = get_process_index()
    return jax.tree.map(gather_shards, function(rows[bounds[index] : bounds[index + 1]]))


def broadcast_from_primary(tree: Tree) -> Tree:
    """Return the primary process's `tree` in every process."""
    return tree if get_process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


def run_on_primary(action: Callable[[], Any]) -> None:
    """Call `action` in the primary process, while the other processes wait at a barrier."""
    if is_primary():
        action()
    if get_process_count() > 1:
        multihost_utils.sync_global_devices("run_on_primary")


def require_equal_across_processes(value: Tree, description: str) -> None:
    """Wait for all processes, and raise `InputError` with `description` if `value` differs."""
    if get_process_count() == 1:
        return
    digests = multihost_utils.process_allgather(
        np.frombuffer(hashing.hash_tree(value).encode(), "u1")
    )
    if (digests != digests[0]).any():
        raise InputError(
            f"The processes do not have the same {description}. Use the same settings, data "
            "and weights in all, and a work directory (--workdir) on a shared file system."
        )

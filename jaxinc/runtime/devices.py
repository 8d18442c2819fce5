"""Device discovery, and data parallelism. No other module calls `pmap` or replicates arrays."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import psutil
from flax import jax_utils
from jax.flatten_util import ravel_pytree

from jaxinc.runtime import processes
from jaxinc.utils.types import Tree

_AXIS_NAME = "devices"
CPU_COMPILER_OPTIONS = {
    # At its highest level, LLVM runs loops over 16 channels at a third of the speed.
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


def is_cpu_backend() -> bool:
    """Return whether JAX's default backend is the CPU."""
    return jax.default_backend() == "cpu"


def count_local_devices() -> int:
    """Return the number of devices that this process uses by default."""
    return jax.local_device_count()


def get_compute_capability() -> float:
    """Return an NVIDIA GPU's compute capability, or 0 for any other device."""
    capability = str(getattr(jax.local_devices()[0], "compute_capability", 0))
    return float(capability) if capability[0].isdigit() else 0


def describe_devices() -> dict[str, Any]:
    """Return the platform, the device kind, and the device and process counts."""
    device = jax.local_devices()[0]
    return {
        "platform": device.platform,
        "kind": device.device_kind,
        "count": count_local_devices() * processes.get_process_count(),
        "processes": processes.get_process_count(),
    }


def get_peak_device_bytes() -> int | None:
    """Return the accelerator's peak memory use so far, or None on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def get_device_capacity_bytes() -> float:
    """Return the accelerator's memory limit, or infinity if it reports none."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)


def configure_cpu_for_small_networks() -> None:
    """Split the CPU into two devices, since XLA barely parallelizes a narrow convolution.

    It has no effect once JAX has started. Only the commands call it, never the library.
    """
    cores = getattr(psutil.Process(), "cpu_affinity", lambda: range(psutil.cpu_count() or 1))()
    if len(cores) > 1 and jax.config.jax_num_cpu_devices < 1:  # type: ignore[attr-defined]
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", 2)
            # `pmap` takes no compiler options. The user's flags come last, so they take precedence.
            name, user_flags = "xla_backend_optimization_level", os.environ.get("XLA_FLAGS", "")
            os.environ["XLA_FLAGS"] = f"--{name}={CPU_COMPILER_OPTIONS[name]} {user_flags}"


@dataclasses.dataclass(frozen=True)
class DeviceGroup:
    """The first `device_count` devices of each of `process_count` processes.

    With several devices, arrays have a leading device axis: see `replicate` and `shard`.
    """

    device_count: int
    process_count: int = 1

    @property
    def axis_name(self) -> str | None:
        """The name for collectives such as `pmean`, or None on a single device."""
        return _AXIS_NAME if self.device_count * self.process_count > 1 else None

    def compile(self, function: Callable[..., Tree], donate_argnums: tuple[int, ...] = ()) -> Any:
        """Apply `jit`, or `pmap` on several devices, to a function of one device's shard.

        Args:
            function: A pure function.
            donate_argnums: As for `jax.jit`.

        Returns:
            A function that takes the results of `replicate` and `shard`, or its own outputs.
        """
        if not self.axis_name:
            options = _get_compiler_options()
            return jax.jit(function, donate_argnums=donate_argnums, compiler_options=options)
        process_indices = range(self.process_count) if self.process_count > 1 else [None]
        devices = [
            device
            for index in process_indices
            for device in jax.local_devices(index)[: self.device_count]
        ]
        return jax.pmap(function, _AXIS_NAME, devices=devices, donate_argnums=donate_argnums)

    def replicate(self, tree: Tree) -> Tree:
        """Copy `tree` to every device."""
        if not self.axis_name:
            return jax.device_put(tree)
        devices = jax.local_devices()[: self.device_count]
        return jax_utils.replicate(tree, devices, axis_name=_AXIS_NAME)

    def unreplicate(self, tree: Tree) -> Tree:
        """Return the first device's copy of `tree`, on the host."""
        tree = jax.device_get(tree)
        return jax.tree.map(lambda x: x[0].copy(), tree) if self.axis_name else tree

    def select_local_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return this process's part of [steps, batch, ...], flattened in `shard`'s order."""
        by_process = np.split(rows, self.process_count, axis=1)
        local = by_process[processes.get_process_index() % self.process_count]
        return np.reshape(np.split(local, self.device_count, axis=1), (-1, *rows.shape[2:]))

    def shard(self, batch: Tree) -> Tree:
        """Split the first axis of each array evenly over the devices."""
        if not self.axis_name:
            return batch
        return jax.tree.map(lambda x: x.reshape(self.device_count, -1, *x.shape[1:]), batch)

    def unshard(self, batch: Tree) -> Tree:
        """Invert `shard`, and return host arrays."""
        batch = jax.device_get(batch)
        return jax.tree.map(np.concatenate, batch) if self.axis_name else batch


def select_device_group(batch_size: int, max_device_count: int) -> DeviceGroup:
    """Return the largest group that divides a training batch evenly.

    The global batch size never changes, so results do not depend on the hardware.

    Args:
        batch_size: The examples per step, over all devices and processes. If the process count
            does not divide it, every process trains on the whole batch.
        max_device_count: The devices available in each process.
    """
    process_count = processes.get_process_count()
    process_count = 1 if batch_size % process_count else process_count
    counts = range(1, max_device_count + 1)
    device_count = max(count for count in counts if batch_size % (count * process_count) == 0)
    return DeviceGroup(device_count, process_count)


def average_across_devices(tree: Tree, axis_name: str | None) -> Tree:
    """Return the mean of `tree` over the devices of `axis_name`, inside a compiled function."""
    if axis_name is None:
        return tree
    # One flat array needs one synchronization.
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.lax.pmean(flat, axis_name))


def _get_compiler_options() -> dict[str, Any]:
    user_flags = os.environ.get("XLA_FLAGS", "")
    options = CPU_COMPILER_OPTIONS.items() if is_cpu_backend() else ()
    return _drop_if_unsupported(tuple(item for item in options if item[0] not in user_flags))


@functools.cache
def _drop_if_unsupported(options: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    """XLA renames options between releases, which may cost speed but must not raise an error."""
    try:
        jax.jit(lambda: 0, compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return dict(options)

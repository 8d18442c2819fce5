"""The precision and device choices, which an entry point resolves once and passes down."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
from jax.extend.core import get_opaque_trace_state

from jaxinc.runtime import devices, precision
from jaxinc.runtime.devices import DeviceGroup
from jaxinc.utils.errors import InputError, require_integer
from jaxinc.utils.types import Tree

_MAX_CACHED_FUNCTIONS = 256


@dataclasses.dataclass(frozen=True)
class ExecutionConfig:
    """How computations run. It changes speed and rounding, and is never stored.

    The defaults are portable: standard XLA operations in float32, on one device of any platform.
    `resolve_execution_config` returns the fastest configuration for this machine.

    Attributes:
        optimize_for_cpu: Whether to use the CPU kernels, and batch sizes that fit a CPU's cache.
        matmul_dtype: "float32" or "bfloat16", for the operands of large matrix products.
        device_count: The number of local devices over which each batch is split.
    """

    optimize_for_cpu: bool = False
    matmul_dtype: str = "float32"
    device_count: int = 1

    def __post_init__(self) -> None:
        require_integer("device_count", self.device_count, 1)
        if self.matmul_dtype not in ("float32", "bfloat16"):
            raise InputError(
                f"matmul_dtype must be float32 or bfloat16; got {self.matmul_dtype!r}."
            )

    @property
    def activation_dtype(self) -> str:
        """The dtype between layers. XLA's CPU backend would only convert bfloat16 activations."""
        return "float32" if self.optimize_for_cpu else self.matmul_dtype

    @property
    def device_group(self) -> DeviceGroup:
        """The local devices that run inference."""
        return DeviceGroup(self.device_count)

    @property
    def single_device(self) -> "ExecutionConfig":
        """The same configuration on one device."""
        return dataclasses.replace(self, device_count=1)

    def compile(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """Compile a pure function for `device_group`, once for all equal functions.

        Args:
            function: A hashable function of arrays, such as one from `bind`.

        Returns:
            The compiled function. Inside another JAX transformation it is inlined, so a
            composition of compiled functions is itself a pure function.
        """
        return _compile_composable(function, self.device_group)


class Program(NamedTuple):
    """A pure function of a batch, with its parameters on the devices.

    Attributes:
        params: The first argument of `apply`, as `DeviceGroup.replicate` returns it.
        apply: `apply(params, batch)` treats each example independently. It does all its array
            operations in functions from `ExecutionConfig.compile`.
        batch_size: The largest number of examples per device and call.
    """

    params: Tree
    apply: Callable[[Tree, Tree], Tree]
    batch_size: int


def resolve_execution_config(execution: ExecutionConfig | None = None) -> ExecutionConfig:
    """Return `execution`, or if it is None, the fastest configuration for this process.

    Raises:
        InputError: If `execution` has more devices than this process.
    """
    if execution is None:
        return ExecutionConfig(
            devices.is_cpu_backend(), precision.select_matmul_dtype(), devices.count_local_devices()
        )
    if execution.device_count > jax.local_device_count():
        raise InputError(
            f"device_count must be at most {jax.local_device_count()}, the number of local "
            f"devices; got {execution.device_count}."
        )
    return execution


@functools.lru_cache(_MAX_CACHED_FUNCTIONS)
def _compile_composable(function: Callable[..., Tree], group: DeviceGroup) -> Callable[..., Tree]:
    compiled = group.compile(function)
    with jax.core.eval_context():
        eager_state = get_opaque_trace_state()

    def call(*arguments: Tree) -> Tree:
        # Only a top-level `jit` accepts compiler options.
        is_eager = get_opaque_trace_state() == eager_state
        return (compiled if is_eager else function)(*arguments)

    return call

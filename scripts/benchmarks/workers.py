"""A subprocess for each library and case, so that their peak memory is measured separately."""

import contextlib
import importlib
import multiprocessing
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

import numpy as np

from jaxinc.runtime.allocator import keep_freed_memory
from scripts.benchmarks.processes import get_peak_resident_bytes
from scripts.benchmarks.variants import Variant
from scripts.benchmarks.workload import BenchmarkConfig, CheckOutput, DeviceInfo, Weights

DEFAULT_TIMEOUT_SECONDS = 900
_EXIT_TIMEOUT_SECONDS = 5
_SAMPLED_ROW_COUNT = 16
_MAX_ERROR_LENGTH = 200


class WorkerError(Exception):
    """A worker raised an exception, crashed or timed out. Its process has been terminated."""


class Worker:
    """A subprocess that runs the methods of a `_JobRunner` on request, and is otherwise idle."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(target=_serve_requests, args=(child_connection,))
        self._process.start()
        child_connection.close()

    def call_method(
        self, name: str, *arguments: Any, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> Any:
        """Return the result of the `_JobRunner` method `name`.

        Raises:
            WorkerError: If the method raises, the process exits, or the timeout expires.
        """
        try:
            self._connection.send((name, arguments))
            if self._connection.poll(timeout_seconds):
                error, result = self._connection.recv()
            else:
                error = f"timed out after {timeout_seconds:g} s"
        except (EOFError, OSError):
            self._process.join(_EXIT_TIMEOUT_SECONDS)
            error = f"the worker exited with code {self._process.exitcode}"
        if error:
            self._process.kill()
            raise WorkerError(error)
        return result

    @staticmethod
    def stop_all(workers: Sequence["Worker"]) -> None:
        """Stop `workers` concurrently, since each takes about a second to exit."""
        for worker in workers:
            worker._connection.close()
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        for worker in workers:
            worker._process.join(max(deadline - time.monotonic(), 0))
            worker._process.kill()


def _serve_requests(connection: Connection) -> None:
    runner = _JobRunner()
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            name, arguments = connection.recv()
            try:
                reply = None, getattr(runner, name)(*arguments)
            except Exception as error:
                traceback.print_exc()
                message = " ".join(f"{type(error).__name__}: {error}".split())
                reply = message[:_MAX_ERROR_LENGTH], None
            connection.send(reply)


def _import_jobs(use_pytorch: bool) -> ModuleType:
    """Import only one library, since the other would add to the worker's memory."""
    name = "pytorch.jobs" if use_pytorch else "jaxinc_jobs"
    return importlib.import_module(f"scripts.benchmarks.{name}")


class _JobRunner:
    """The state and operations of a worker process."""

    def get_device_info(self, use_pytorch: bool) -> DeviceInfo:
        return _import_jobs(use_pytorch).get_device_info()

    def prepare_job(
        self,
        config: BenchmarkConfig,
        variant: Variant | None,
        factory_name: str,
        arguments: tuple[Any, ...],
    ) -> tuple[int, float, float | None]:
        """Create a job and run it once. `variant` is None for jaxinc.

        Returns:
            The items per call, the seconds of the first call, and for plain PyTorch only, the
            floating-point operations per item.
        """
        is_plain = variant is not None and not variant.tuned
        if not is_plain:
            keep_freed_memory()
        self._config, self._jobs = config, _import_jobs(use_pytorch=variant is not None)
        if variant:
            self._jobs.execution.configure_process(variant)
            arguments = (variant, *arguments)
        self._job = getattr(self._jobs, factory_name)(config, *arguments)
        start_time, flops_per_item = time.perf_counter(), None
        if is_plain:
            result, flops = self._jobs.count_flops(self._job.run)
            flops_per_item = flops / self._job.item_count
        else:
            result = self._job.run()
        seconds = time.perf_counter() - start_time
        if isinstance(result, np.ndarray):
            rows = np.unique(np.linspace(0, len(result) - 1, _SAMPLED_ROW_COUNT, dtype=int))
            self._sample = CheckOutput(result[rows].astype(np.float32))
        # This fails early on the wrong device, and frees the memory that autotuning reserved.
        self.get_peak_bytes()
        return self._job.item_count, seconds, flops_per_item

    def compute_check_output(self, initial_weights: Weights | None) -> CheckOutput:
        return self._job.check(initial_weights) if self._job.check else self._sample

    def measure_rate(self, min_seconds: float) -> float:
        """Repeat the job for at least `min_seconds`, and return its items per second."""
        start_time, call_count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start_time) < min_seconds:
            self._job.run()
            call_count += 1
        return call_count * self._job.item_count / seconds

    def get_peak_bytes(self) -> int:
        if self._config.use_gpu:
            return self._jobs.get_peak_device_bytes()
        return get_peak_resident_bytes()

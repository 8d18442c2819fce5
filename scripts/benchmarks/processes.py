"""Measuring the wall time and peak memory of complete Python processes."""

import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

_CACHE_VARIABLES = ("JAXINC_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_RESULTS_FILE = "results.json"


class ProcessError(Exception):
    """A measured process exited with a nonzero code."""


class ProcessUsage(NamedTuple):
    """A process's wall time and peak resident memory."""

    seconds: float
    peak_bytes: int


def get_peak_resident_bytes(usage: resource.struct_rusage | None = None) -> int:
    """Return the peak resident memory in `usage`, by default that of this process."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_module(
    arguments: Sequence[object], environment: Mapping[str, str] | None = None, quiet: bool = False
) -> ProcessUsage:
    """Run `python -m ARGUMENTS`, and measure it.

    On Linux a child inherits its parent's peak memory, so the caller must use less than the child.

    Args:
        arguments: The module name, followed by its arguments.
        environment: The environment variables, by default those of this process.
        quiet: Whether to show the output only after a failure. It never goes to stdout.

    Raises:
        ProcessError: If the exit code is nonzero.
    """
    command = [sys.executable, "-m", *map(str, arguments)]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        output, start_time = log if quiet else sys.stderr, time.perf_counter()
        with subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        if exit_code := os.waitstatus_to_exitcode(status):
            log.seek(0)
            sys.stderr.write(log.read())
            raise ProcessError(f"python {shlex.join(command[1:])} exited with code {exit_code}")
    return ProcessUsage(seconds, get_peak_resident_bytes(usage))


def measure_cold_run(
    arguments: Sequence[object], quiet: bool = False
) -> tuple[ProcessUsage, dict[str, Any]]:
    """Measure a module with empty caches and a temporary `--workdir`, as in `measure_module`.

    Returns:
        The usage, and the contents of the results.json that the module wrote.
    """
    with tempfile.TemporaryDirectory() as directory:
        workdir = Path(directory, "run")
        environment = os.environ | {name: str(Path(directory, name)) for name in _CACHE_VARIABLES}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        usage = measure_module([*arguments, f"--workdir={workdir}"], environment, quiet)
        return usage, json.loads((workdir / _RESULTS_FILE).read_bytes())


def write_results(workdir: Path, results: dict[str, Any]) -> None:
    """Write another library's `results`, which use jaxinc's keys, for `measure_cold_run`."""
    workdir.mkdir(parents=True, exist_ok=True)
    (workdir / _RESULTS_FILE).write_text(json.dumps(results))

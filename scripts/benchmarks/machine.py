"""The description of the hardware and package versions that accompanies benchmark results."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any

from scripts.benchmarks.workers import Worker


def describe_machine(use_pytorch: bool) -> dict[str, Any]:
    """Return the "gpu" name or None, the "cpu" name, "cores", "bf16" support and "versions".

    Args:
        use_pytorch: Whether PyTorch detects the device and has its version listed. Otherwise JAX
            detects it, and PyTorch need not be installed.
    """
    # A worker imports the library, so that this process holds no device memory.
    worker = Worker()
    device = worker.call_method("get_device_info", use_pytorch)
    Worker.stop_all([worker])
    packages = ("jax", "torch", "timm") if use_pytorch else ("jax",)
    versions = {name: importlib.metadata.version(name) for name in packages}
    return {
        "gpu": device.gpu_name,
        "cpu": _read_cpu_name(),
        "cores": len(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else os.cpu_count(),
        "bf16": device.has_bf16,
        "versions": {"Python": platform.python_version(), **versions},
    }


def _read_cpu_name() -> str:
    path = Path("/proc/cpuinfo")
    match = path.exists() and re.search(r"model name\s*: (.*)", path.read_text())
    return match[1] if match else platform.processor()

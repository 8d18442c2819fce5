"""The `cold` benchmark: CIFAR-100 in 20 tasks, as complete processes with empty caches."""

import dataclasses
import io
import shlex
import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scripts.benchmarks import markdown, workload
from scripts.benchmarks.processes import ProcessError, measure_cold_run

_READOUTS = ("max_logit", "gaussian")
_COLUMNS = ("Cold run", "Wall, s", "Speedup over tuned", "Resident, MB", "Device, MB", *_READOUTS)


@dataclasses.dataclass
class ColdRunResult:
    """The measurements of one process. `--json` writes the fields.

    Attributes:
        name: The library and its configuration.
        seconds: The wall time.
        peak_bytes: The peak resident memory.
        device_peak_bytes: The peak GPU memory, or None on a CPU.
        accuracy: Each readout's final accuracy, in percent.
        average_accuracy: The first readout's average accuracy, if the process reports it.
        failure: The reason why the process failed, or None.
    """

    name: str
    seconds: float | None = None
    peak_bytes: int | None = None
    device_peak_bytes: int | None = None
    accuracy: dict[str, float] = dataclasses.field(default_factory=dict)
    average_accuracy: float | None = None
    failure: str | None = None


def compare_cold_runs(
    shared_flags: Sequence[str], jaxinc_flags: Sequence[str], variants: Sequence[str]
) -> list[ColdRunResult]:
    """Run PyTorch and then jaxinc, and print a table row after each run.

    Args:
        shared_flags: The flags for every run.
        jaxinc_flags: For each jaxinc run, its additional flags as one string.
        variants: For each PyTorch run, the name of its variant.
    """
    print(markdown.format_header(_COLUMNS), flush=True)
    results = []
    for variant in variants:
        arguments = ["scripts.benchmarks.pytorch.cold_run", *shared_flags, f"--variant={variant}"]
        results.append(_measure_run(f"PyTorch {variant}", arguments))
        _print_result(results[-1], None)
    pytorch_seconds = min((result.seconds for result in results if result.seconds), default=None)
    for flags in jaxinc_flags:
        arguments = ["experiments.cifar100", "--increments=20", *shared_flags, *shlex.split(flags)]
        results.append(_measure_run(f"jaxinc {flags}".strip(), arguments))
        _print_result(results[-1], pytorch_seconds)
    return results


def write_random_archive(path: Path) -> None:
    """Write noise images in the format and size of cifar-100-binary.tar.gz."""
    members = {"fine_label_names.txt": "\n".join(f"class{i:02}" for i in range(100)).encode()}
    for name, image_count in (("train.bin", 50_000), ("test.bin", 10_000)):
        shape = (image_count, workload.CIFAR_RECORD_BYTES)
        # With 7 random bits per byte, it decompresses about as slowly as the real archive.
        records = np.random.default_rng(image_count).integers(0, 128, shape, np.uint8)
        records[:, 1] = np.arange(image_count) % 100
        members[name] = records.tobytes()
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _measure_run(name: str, arguments: Sequence[str]) -> ColdRunResult:
    try:
        usage, results = measure_cold_run(arguments)
    except ProcessError as error:
        return ColdRunResult(name, failure=str(error))
    readouts = results["readouts"]
    return ColdRunResult(
        name,
        usage.seconds,
        usage.peak_bytes,
        results.get("memory", {}).get("device_peak_bytes", [None])[-1],
        {readout: metrics["final_accuracy"] for readout, metrics in readouts.items()},
        next(iter(readouts.values())).get("average_accuracy"),
    )


def _print_result(result: ColdRunResult, pytorch_seconds: float | None) -> None:
    cells = [
        f"{result.name} FAILED ({result.failure})" if result.failure else result.name,
        markdown.format_number(result.seconds, ",.1f"),
        markdown.format_ratio(pytorch_seconds, result.seconds),
        *map(markdown.format_megabytes, (result.peak_bytes, result.device_peak_bytes)),
        *(markdown.format_number(result.accuracy.get(readout), ".2f") for readout in _READOUTS),
    ]
    print(markdown.format_row(cells), flush=True)

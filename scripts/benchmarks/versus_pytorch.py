"""Time jaxinc against tuned and plain PyTorch, and check that their outputs agree.

    pip install torch timm
    python -m scripts.benchmark                       # every row except cold
    python -m scripts.benchmark resnet34 heads_1 --no_compile
    python -m scripts.benchmark --jaxinc_only         # does not require PyTorch
    python -m scripts.benchmark cold --data_dir=cifar-100-binary.tar.gz --flags= --flags=--epochs=1

It uses a GPU if there is one. Only `cold` reads a data set and pretrained weights. The exit code
is 1 if jaxinc or plain PyTorch fails, if they disagree, or if no tuned variant passes.
"""

import argparse
import contextlib
import dataclasses
import importlib.util
import json
import os
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any
from unittest import mock

from scripts.benchmarks import cold_comparison, comparison, markdown
from scripts.benchmarks.cases import CASES, BenchmarkCase, list_default_variants
from scripts.benchmarks.comparison import JAXINC, BenchmarkCandidate, Candidates
from scripts.benchmarks.machine import describe_machine
from scripts.benchmarks.seeded_weights import write_seeded_weights
from scripts.benchmarks.variants import OPTIONS, PLAIN, parse_variant
from scripts.benchmarks.workload import BenchmarkConfig

_COLD = "cold"
_SHARED_COLD_FLAGS = ("data_dir", "weights_dir", "train_per_class", "test_per_class")
_MATMUL_ROUND_COUNT, _MATMUL_ROUND_SECONDS = 2, 0.3
# Dozens of workers share one GPU and its host.
_SHARED_GPU_ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TORCHINDUCTOR_COMPILE_THREADS": "6",
    "CUDNN_CONV_WSCAP_DBG": "1024",  # MiB of workspace for cuDNN's autotuning
}


def main() -> int:
    """Run the benchmarks that the command line selects, and return the exit code."""
    flags, passed = _parse_flags(), True
    cases = {name: CASES[name] for name in flags.rows if name != _COLD}
    record = {"machine": describe_machine(use_pytorch=not flags.jaxinc_only)}
    print(markdown.format_machine(record["machine"]), flush=True)
    with tempfile.TemporaryDirectory() as directory:
        use_gpu = bool(record["machine"]["gpu"])
        config = BenchmarkConfig(use_gpu, Path(directory), flags.pytorch_batch_size)
        networks = {network for case in cases.values() for network in case.networks}
        networks |= {"resnet34"} if flags.seeded else set()
        write_seeded_weights(config.weights_directory, networks)
        if cases:
            environment = _SHARED_GPU_ENVIRONMENT | os.environ if use_gpu else {}
            with mock.patch.dict(os.environ, environment):
                passed = _run_cases(cases, config, flags, record)
        if _COLD in flags.rows:
            passed &= _run_cold_benchmark(config, flags, record)
    return int(not passed)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_flag = parser.add_argument
    add_flag("rows", nargs="*", metavar="ROW", help=", ".join([*CASES, _COLD]))
    add_flag("--rounds", type=int, default=3, help="timing rounds per row (default: 3)")
    add_flag("--json", type=Path, help="also write every measurement to this file")
    add_flag("--jaxinc_only", "--no_peer", action="store_true", help="skip PyTorch")
    add_flag("--no_compile", action="store_true", help="skip the variants that use torch.compile")
    add_flag(
        "--variants",
        nargs="+",
        help=f"PyTorch variants to try; each joins some of {', '.join(OPTIONS[1:])} by +",
    )
    add_flag(
        "--pytorch_batch_size",
        "--peer_batch_size",
        type=int,
        help="override PyTorch's tuned batch size for features and scoring",
    )
    add_flag(
        "--compile_timeout",
        "--patience",
        type=float,
        help="seconds allowed for torch.compile (default: 900, or 150 on a GPU)",
    )
    add_flag(
        "--sequential",
        "--one_by_one",
        action="store_true",
        help="start the workers sequentially on a GPU, as on a CPU",
    )
    add_flag = parser.add_argument_group(
        "cold: CIFAR-100 in 20 tasks, with empty caches"
    ).add_argument
    add_flag("--data_dir", help="the path of cifar-100-binary.tar.gz")
    add_flag("--weights_dir", help="a directory with ResNet-34's model.safetensors")
    add_flag("--seeded", action="store_true", help="use random images and weights instead")
    add_flag("--train_per_class", type=int, help="training images per class (default: all)")
    add_flag("--test_per_class", type=int, help="test images per class (default: all)")
    add_flag("--flags", action="append", help="more flags for jaxinc; each --flags=... is one run")
    return parser


def _parse_flags() -> argparse.Namespace:
    parser = _build_parser()
    flags = parser.parse_args()
    flags.rows = list(dict.fromkeys(flags.rows or CASES))
    if unknown := sorted(set(flags.rows) - {*CASES, _COLD}):
        parser.error(f"ROW must be one of {', '.join([*CASES, _COLD])}; got {', '.join(unknown)}")
    if _COLD in flags.rows and not (flags.data_dir or flags.seeded):
        parser.error("cold requires --data_dir or --seeded")
    if flags.rounds < 1:
        parser.error(f"--rounds must be at least 1; got {flags.rounds}")
    try:
        for name in flags.variants or ():
            parse_variant(name)
    except ValueError as error:
        parser.error(f"--variants: {error}")
    if not flags.jaxinc_only and not all(map(importlib.util.find_spec, ("torch", "timm"))):
        parser.error("the comparison requires `pip install torch timm`; or pass --jaxinc_only")
    return flags


def _create_candidates(
    case: BenchmarkCase, machine: dict[str, Any], flags: argparse.Namespace
) -> Candidates:
    variants = flags.variants or list_default_variants(case, bool(machine["gpu"]), machine["bf16"])
    variants = [name for name in variants if not (flags.no_compile and "compiled" in name)]
    names = [JAXINC] if flags.jaxinc_only else [JAXINC, *variants, PLAIN]
    return {name: BenchmarkCandidate(name, case.job, case.arguments) for name in names}


def _create_matmul_candidates(jaxinc_only: bool) -> Candidates:
    job = "create_matmul_job"
    candidates = {
        "JAX float32": BenchmarkCandidate(JAXINC, job, ("float32",)),
        "JAX bf16": BenchmarkCandidate(JAXINC, job, ("bfloat16",)),
    }
    for variant in () if jaxinc_only else ("float32", "bf16"):
        candidates[f"PyTorch {variant}"] = BenchmarkCandidate(variant, job, ())
    return candidates


def _run_cases(
    cases: dict[str, BenchmarkCase],
    config: BenchmarkConfig,
    flags: argparse.Namespace,
    record: dict[str, Any],
) -> bool:
    """Print the table, add its measurements to `record`, and return whether every case passed."""
    matmuls = _create_matmul_candidates(flags.jaxinc_only)
    table = {
        name: _create_candidates(case, record["machine"], flags) for name, case in cases.items()
    }
    all_candidates = [c for candidates in (*table.values(), matmuls) for c in candidates.values()]
    round_seconds, default_timeout = (0.3, 150) if config.use_gpu else (1.0, 900)
    # Compilation runs on the host, so a sequential start would leave a GPU idle most of the time.
    concurrently = config.use_gpu and not flags.sequential

    def start_workers_if(
        condition: bool, candidates: Collection[BenchmarkCandidate]
    ) -> contextlib.AbstractContextManager[None]:
        if not condition:
            return contextlib.nullcontext()
        timeout_seconds = flags.compile_timeout or default_timeout
        return comparison.start_workers(candidates, config, timeout_seconds, concurrently)

    with start_workers_if(concurrently, all_candidates):
        with start_workers_if(not concurrently, matmuls.values()):
            matmul_flops = _measure_matmul_flops(matmuls, config)
        record |= {"matrix_flops": matmul_flops, "rows": {}}
        print(markdown.format_case_header(matmul_flops, flags.rounds, config.use_gpu), flush=True)
        peak_flops = max(matmul_flops.values(), default=None)
        for name, candidates in table.items():
            with start_workers_if(not concurrently, candidates.values()):
                comparison.compare_outputs(candidates, cases[name].tolerance)
                comparison.measure_rounds(candidates, flags.rounds, round_seconds)
            print(markdown.format_case_row(cases[name].title, candidates, peak_flops), flush=True)
            record["rows"][name] = [candidate.create_record() for candidate in candidates.values()]
            _write_record(record, flags.json)
    details = (markdown.format_candidates(case.title, table[name]) for name, case in cases.items())
    print("", *details, "", sep="\n")
    return all(map(comparison.has_passed, table.values()))


def _measure_matmul_flops(matmuls: Candidates, config: BenchmarkConfig) -> dict[str, float]:
    """Return the best FLOP/s of each candidate that did not fail."""
    for candidate in [*matmuls.values()] * _MATMUL_ROUND_COUNT:
        candidate.measure_round(_MATMUL_ROUND_SECONDS)
    flops_per_matmul = 2 * config.matrix_size**3
    return {name: max(c.rates) * flops_per_matmul for name, c in matmuls.items() if c.rates}


def _run_cold_benchmark(
    config: BenchmarkConfig, flags: argparse.Namespace, record: dict[str, Any]
) -> bool:
    """Print the table, add its measurements to `record`, and return whether every run passed."""
    values = {name: getattr(flags, name) for name in _SHARED_COLD_FLAGS}
    if flags.seeded:
        values["data_dir"] = config.weights_directory / "random.tar.gz"
        values["weights_dir"] = config.get_weights_path("resnet34").parent
        cold_comparison.write_random_archive(values["data_dir"])
    shared_flags = [f"--{name}={value}" for name, value in values.items() if value]
    dtype = "bf16" if record["machine"]["bf16"] else "float32"
    # A GPU processes all images in less time than torch.compile takes.
    default_variant = dtype if flags.no_compile or config.use_gpu else f"{dtype}+compiled"
    variants = [] if flags.jaxinc_only else flags.variants or [default_variant]
    results = cold_comparison.compare_cold_runs(shared_flags, flags.flags or [""], variants)
    record[_COLD] = list(map(dataclasses.asdict, results))
    _write_record(record, flags.json)
    return not any(result.failure for result in results)


def _write_record(record: dict[str, Any], path: Path | None) -> None:
    if path:
        path.write_text(json.dumps(record, indent=1))

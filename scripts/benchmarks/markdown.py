"""Formatting benchmark results as Markdown, row by row, so that each prints when it is ready."""

from collections.abc import Iterable, Sequence
from typing import Any

from scripts.benchmarks import cases, comparison
from scripts.benchmarks.comparison import JAXINC, BenchmarkCandidate, Candidates
from scripts.benchmarks.variants import PLAIN

_CASE_COLUMNS = (
    *("Workload", "jaxinc", "Tuned", "Variant", "Plain", "Speedup over tuned"),
    *("Speedup over plain", "Of peak FLOP/s", "Compile, s", "Peak, MB", "Error"),
)


def format_machine(machine: dict[str, Any]) -> str:
    """Format the result of `describe_machine` as a paragraph."""
    gpu = f"{machine['gpu']}; " if machine["gpu"] else ""
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    bf16 = "with" if machine["bf16"] else "without"
    return f"{gpu}{machine['cpu']}, cores: {machine['cores']}; {bf16} bf16. {versions}.\n"


def format_case_header(matmul_flops: dict[str, float], round_count: int, use_gpu: bool) -> str:
    """Format the matrix product rates, the legend, and the header of the table of cases."""
    rates = ", ".join(f"{name} {flops / 1e9:,.0f}" for name, flops in matmul_flops.items())
    return (
        f"Matrix products, GFLOP/s: {rates}.\n\n"
        f"Rates are images per second: the median of {round_count} alternating rounds, or one "
        f"round if a plain PyTorch call exceeds {comparison.LONG_CALL_SECONDS} s.\n"
        "Pairs are jaxinc / tuned PyTorch. Peak FLOP/s is that of the fastest matrix product, and "
        "convolutions are counted as direct.\n"
        "Compile is the duration of the first call minus that of a later call. "
        f"Peak is {'device' if use_gpu else 'resident'} memory.\n"
        f"Error is the relative L2 error against plain PyTorch. The tolerance is "
        f"{cases.OUTPUT_TOLERANCE} for outputs and {cases.TRAINING_TOLERANCE} for weight updates."
        f"\n\n{format_header(_CASE_COLUMNS)}"
    )


def format_case_row(title: str, candidates: Candidates, peak_flops: float | None) -> str:
    """Format one case, with "-" for each value that was not measured."""
    missing = BenchmarkCandidate("-", "", ())
    jaxinc, plain = candidates[JAXINC], candidates.get(PLAIN, missing)
    tuned = comparison.find_fastest_variant(candidates) or missing
    rate, pair = jaxinc.median_rate, (jaxinc, tuned)
    flops = rate and plain.flops_per_item and rate * plain.flops_per_item
    return format_row(
        [
            title,
            _format_rate(jaxinc),
            _format_rate(tuned),
            tuned.name,
            _format_rate(plain),
            *(format_ratio(rate, baseline.median_rate) for baseline in (tuned, plain)),
            format_ratio(flops, peak_flops, ".0%"),
            " / ".join(format_number(candidate.compile_seconds, ".1f") for candidate in pair),
            " / ".join(format_megabytes(candidate.peak_bytes) for candidate in pair),
            " / ".join(format_number(candidate.error, ".1e") for candidate in pair),
        ]
    )


def format_candidates(title: str, candidates: Candidates) -> str:
    """Format every candidate's rate or failure as one list item."""
    results = (
        f"{name} FAILED ({candidate.failure})"
        if candidate.failure
        else f"{name} {_format_rate(candidate)}"
        for name, candidate in candidates.items()
    )
    return f"- {title}: {', '.join(results)}"


def format_header(columns: Sequence[str]) -> str:
    """Format a table's header row and delimiter row."""
    return f"{format_row(columns)}\n{'|---' * len(columns)}|"


def format_row(cells: Iterable[str]) -> str:
    """Join `cells` with Markdown's column separators."""
    return f"| {' | '.join(cells)} |"


def format_number(value: float | None, format_spec: str) -> str:
    """Format `value`, or return "-" if it is None."""
    return "-" if value is None else format(value, format_spec)


def format_ratio(
    numerator: float | None, denominator: float | None, format_spec: str = ".2f"
) -> str:
    """Format the quotient, or return "-" if either operand is None or zero."""
    return format_number(
        numerator / denominator if numerator and denominator else None, format_spec
    )


def format_megabytes(byte_count: int | None) -> str:
    """Format `byte_count` in units of 10^6 bytes, or return "-" if it is None."""
    return format_ratio(byte_count, 1e6, ",.0f")


def _format_rate(candidate: BenchmarkCandidate) -> str:
    rate = candidate.median_rate
    return format_number(rate, ",.1f" if (rate or 0) < 100 else ",.0f")

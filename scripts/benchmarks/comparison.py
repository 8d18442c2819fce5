"""Timing a case's candidates in alternating rounds, and checking that their outputs agree."""

import contextlib
import dataclasses
import statistics
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from scripts.benchmarks.variants import PLAIN, parse_variant
from scripts.benchmarks.workers import DEFAULT_TIMEOUT_SECONDS, Worker, WorkerError
from scripts.benchmarks.workload import BenchmarkConfig

JAXINC = "jaxinc"
# A variant below this fraction of the fastest variant's rate is excluded from later rounds.
_MIN_RELATIVE_RATE = 0.75
# So is plain PyTorch, if one call takes this long.
LONG_CALL_SECONDS = 3
_JSON_KEYS = {"item_count": "units", "flops_per_item": "flops_per_unit"}


@dataclasses.dataclass
class BenchmarkCandidate:
    """jaxinc or a PyTorch variant on one job, with its measurements.

    Attributes:
        name: `JAXINC`, or the name of a variant.
        job: The name of the function that creates the job.
        arguments: That function's case-specific arguments.
        rates: The items per second in each round.
        item_count: The items that one call processes.
        first_call_seconds: The duration of the first call, including compilation.
        flops_per_item: The floating-point operations per item. Only plain PyTorch counts them.
        peak_bytes: The peak device memory on a GPU, and otherwise the peak resident memory.
        error: The relative L2 error against plain PyTorch.
        failure: The reason why the worker or the comparison failed, or None.
    """

    name: str
    job: str
    arguments: tuple[Any, ...]
    rates: list[float] = dataclasses.field(default_factory=list)
    item_count: int = 0
    first_call_seconds: float | None = None
    flops_per_item: float | None = None
    peak_bytes: int | None = None
    error: float | None = None
    failure: str | None = None

    def __post_init__(self) -> None:
        self.worker: Worker | None = None

    @property
    def median_rate(self) -> float | None:
        return statistics.median(self.rates) if self.rates else None

    @property
    def compile_seconds(self) -> float | None:
        """The duration of the first call minus that of a later call."""
        rate = self.median_rate
        return rate and max(self.first_call_seconds - self.item_count / rate, 0)

    def start_worker(self, config: BenchmarkConfig, compile_timeout_seconds: float) -> None:
        """Start the worker, and run the job once. The timeout applies to `torch.compile`."""
        variant = None if self.name == JAXINC else parse_variant(self.name)
        is_compiled = variant is not None and variant.compiled
        timeout_seconds = compile_timeout_seconds if is_compiled else DEFAULT_TIMEOUT_SECONDS
        self.worker = Worker()
        arguments = config, variant, self.job, self.arguments
        if result := self.call_worker("prepare_job", *arguments, timeout_seconds=timeout_seconds):
            self.item_count, self.first_call_seconds, self.flops_per_item = result

    def measure_round(self, min_seconds: float) -> None:
        """Run the job for at least `min_seconds`, and record its rate and peak memory."""
        if rate := self.call_worker("measure_rate", min_seconds):
            self.rates.append(rate)
            self.peak_bytes = self.call_worker("get_peak_bytes")

    def create_record(self) -> dict[str, Any]:
        """Return the fields under the keys that `--json` writes."""
        fields = dataclasses.asdict(self)
        return {_JSON_KEYS.get(name, name): value for name, value in fields.items()}

    def call_worker(self, name: str, *arguments: Any, **options: Any) -> Any:
        """Return the result of `Worker.call_method`, or None once the worker has failed."""
        try:
            return self.worker.call_method(name, *arguments, **options) if self.worker else None
        except WorkerError as error:
            self.failure, self.worker = str(error), None
            return None


type Candidates = dict[str, BenchmarkCandidate]


@contextlib.contextmanager
def start_workers(
    candidates: Collection[BenchmarkCandidate],
    config: BenchmarkConfig,
    compile_timeout_seconds: float,
    concurrently: bool,
) -> Iterator[None]:
    """Start each candidate's worker, and stop them all when the context exits."""

    def start_worker(candidate: BenchmarkCandidate) -> None:
        candidate.start_worker(config, compile_timeout_seconds)

    try:
        with ThreadPoolExecutor(len(candidates) if concurrently else 1) as pool:
            list(pool.map(start_worker, candidates))
        yield
    finally:
        Worker.stop_all([candidate.worker for candidate in candidates if candidate.worker])


def compare_outputs(candidates: Candidates, tolerance: float) -> None:
    """Record each candidate's error against plain PyTorch, and a failure above `tolerance`."""
    outputs = {JAXINC: candidates[JAXINC].call_worker("compute_check_output", None)}
    initial_weights = outputs[JAXINC] and outputs[JAXINC].initial_weights
    for candidate in _list_pytorch_candidates(candidates):
        outputs[candidate.name] = candidate.call_worker("compute_check_output", initial_weights)
    if (expected := outputs.pop(PLAIN, None)) is None:
        return
    for name, output in outputs.items():
        if output is not None:
            error = candidates[name].error = _compute_relative_error(output.values, expected.values)
            if not error <= tolerance:  # NaN fails too.
                candidates[name].failure = f"relative error {error:.2g} exceeds {tolerance}"


def measure_rounds(candidates: Candidates, round_count: int, min_seconds: float) -> None:
    """Time the candidates in alternation, so that changes in machine load affect all of them."""
    active = list(candidates.values())
    for _ in range(round_count):
        for candidate in active:
            candidate.measure_round(min_seconds)
        fastest = find_fastest_variant(candidates)
        active = [candidate for candidate in active if _is_worth_timing(candidate, fastest)]


def find_fastest_variant(candidates: Candidates) -> BenchmarkCandidate | None:
    """Return the fastest PyTorch variant that has not failed, or None."""
    passed = (variant for variant in _list_pytorch_candidates(candidates) if not variant.failure)
    return max(passed, key=lambda candidate: candidate.median_rate, default=None)


def has_passed(candidates: Candidates) -> bool:
    """Return whether every candidate passed, or else jaxinc, plain PyTorch and another variant."""
    passed = {name for name, candidate in candidates.items() if not candidate.failure}
    return passed > {JAXINC, PLAIN} or passed == candidates.keys()


def _list_pytorch_candidates(candidates: Candidates) -> list[BenchmarkCandidate]:
    return [candidate for name, candidate in candidates.items() if name != JAXINC]


def _is_worth_timing(candidate: BenchmarkCandidate, fastest: BenchmarkCandidate | None) -> bool:
    if candidate.name == JAXINC:
        return True
    if candidate.failure:
        return False
    if candidate.name == PLAIN and candidate is not fastest:
        return candidate.item_count / candidate.median_rate < LONG_CALL_SECONDS
    return candidate.median_rate >= _MIN_RELATIVE_RATE * fastest.median_rate


def _compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))

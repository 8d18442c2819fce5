"""The benchmark cases, one per table row, and the PyTorch variants to try for each."""

from typing import Any, NamedTuple

from scripts.benchmarks import workload

# Limits on the relative L2 error against plain PyTorch. Rounding to bf16 changes which value a
# maximum or a ReLU selects, so gradients differ far more than outputs do.
OUTPUT_TOLERANCE, TRAINING_TOLERANCE = 0.03, 0.3


class BenchmarkCase(NamedTuple):
    """One row of the table.

    Attributes:
        title: The row's label.
        job: The name of a function in both `jaxinc_jobs` and `pytorch.jobs` that returns a `Job`.
        arguments: That function's case-specific arguments.
        networks: The backbones, "head" or "column", whose seeded weights the job reads.
        tolerance: The maximum relative error against plain PyTorch.
    """

    title: str
    job: str
    arguments: tuple[Any, ...]
    networks: tuple[str, ...]
    tolerance: float = OUTPUT_TOLERANCE


_BACKBONES = {"resnet34": "ResNet-34", "densenet201": "DenseNet-201", "dinov2_small": "DINOv2-S"}
CASES = {
    **{
        name: BenchmarkCase(f"Features, {title}", "create_features_job", (name,), (name,))
        for name, title in _BACKBONES.items()
    },
    "train_head": BenchmarkCase(
        "Training a head", "create_head_training_job", (), ("resnet34",), TRAINING_TOLERANCE
    ),
    "train_column": BenchmarkCase(
        "Training a column", "create_column_training_job", (), ("column",), TRAINING_TOLERANCE
    ),
    **{
        f"{kind}_{batch_size}": BenchmarkCase(
            f"{count} {kind}, batch {batch_size}", job, (batch_size,), networks
        )
        for kind, count, job, networks in (
            ("heads", workload.HEAD_COUNT, "create_head_scoring_job", ("resnet34", "head")),
            ("columns", workload.COLUMN_COUNT, "create_column_scoring_job", ("column",)),
        )
        for batch_size in (1, 256)
    },
}


def list_default_variants(case: BenchmarkCase, use_gpu: bool, has_bf16: bool) -> list[str]:
    """Return the names of the PyTorch variants that can be the fastest for `case`."""
    dtype = "bf16" if has_bf16 else "float32"
    bases = [dtype]
    if case.job.endswith("scoring_job"):
        # Stacking reduces the number of calls, but is slower for a large batch on a CPU.
        if case.arguments == (1,):
            bases = [f"{dtype}+stacked"]
        elif use_gpu:
            bases.append(f"{dtype}+stacked")
    suffix = "+graphed" if use_gpu else ""
    return [base + compiled + suffix for base in bases for compiled in ("", "+compiled")]

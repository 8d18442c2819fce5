"""The content of `results.json` and of the TensorBoard log."""

import importlib.metadata
import os
import platform
from collections.abc import Mapping
from typing import Any

from jaxinc.core.state import State
from jaxinc.evaluation import metrics
from jaxinc.evaluation.protocol import StageResult
from jaxinc.nn.backbones.catalog import BACKBONES
from jaxinc.runner import method_flags
from jaxinc.runner.definition import Experiment, PublishedResult
from jaxinc.runner.run_record import Run
from jaxinc.runner.settings import create_run_context
from jaxinc.runtime import devices
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.storage import json_io

_PACKAGES = ("jaxinc", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_DIAGNOSTICS = ("confidence", "confusion")
_TIMES = ("learn_seconds", "train_seconds", "evaluate_seconds")
_PEAK_MEMORY = ("peak_bytes", "device_peak_bytes")


def collect_results(
    experiment: Experiment, run: Run, state: State, execution: ExecutionConfig
) -> dict[str, Any]:
    """Return the content of `results.json` for a finished run and its final state."""
    content = json_io.to_json(run)
    stages = content["stages"]
    context = create_run_context(experiment, run.settings, sum(run.settings.task_sizes or ()))
    option_values = method_flags.collect_option_values(context, run.settings.get_method_overrides())

    def collect_by_stage(keys: tuple[str, ...]) -> dict[str, list[Any]]:
        return {key: [stage[key] for stage in stages] for key in keys}

    return {
        **{key: content[key] for key in ("experiment", "settings", "method", "data", "source")},
        **{key: content[key] for key in ("image_digest", "test_overlap", "method_versions")},
        "option_values": option_values,
        "pretraining": _describe_pretraining(run, state),
        "tasks": [list(task.class_names) for task in state.tasks],
        "exemplars": state.count_exemplars(),
        "parameters": state.count_parameters(),
        "stored_bytes": state.count_stored_bytes(),
        "versions": {
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in _PACKAGES},
        },
        "hardware": {
            "system": platform.platform(),
            "cpu_cores": os.cpu_count(),
            "devices": devices.describe_devices(),
            "precision": execution.matmul_dtype,
        },
        "times": {
            "total_seconds": run.seconds,
            "cpu_seconds": run.cpu_seconds,
            **collect_by_stage(_TIMES),
        },
        "memory": collect_by_stage(_PEAK_MEMORY),
        "readouts": {
            name: metrics.summarize_stages([stage.accuracy[name] for stage in run.stages])
            for name in run.stages[0].accuracy
        },
        **{key: stage[key] for key in _DIAGNOSTICS for stage in stages if stage[key]},
    }


def collect_scalars(stage: StageResult) -> dict[str, float]:
    """Return a stage's TensorBoard scalars by tag. TensorBoard groups the tags by prefix."""
    scalars = {f"cost/{name}": getattr(stage, name) for name in (*_TIMES, *_PEAK_MEMORY)}
    for name, accuracy in stage.accuracy.items():
        suffix = "_told_the_task" if name == "task_given" else ""
        scalars[f"accuracy{suffix}/{name}"] = accuracy.overall
        scalars[f"top5{suffix}/{name}"] = accuracy.top5
    default_readout, accuracy = next(iter(stage.accuracy.items()))
    for task_number, value in enumerate(accuracy.by_task, 1):
        scalars[f"{default_readout}_by_task/{task_number}"] = value
    return {tag: value for tag, value in scalars.items() if value is not None}


def find_published_results(
    results: Mapping[str, Any], experiment: Experiment
) -> dict[str, PublishedResult]:
    """Return the published results whose conditions this run meets, by readout."""
    values = {**results["settings"], **results["data"]}
    return {
        result.readout: result
        for result in experiment.published
        if result.conditions.items() <= values.items()
    }


def _describe_pretraining(run: Run, state: State) -> dict[str, str | None]:
    if state.backbone is None:
        return {"data": "none", "weights": None, "digest": None}
    spec = BACKBONES[state.backbone.config.name]
    return {
        "data": spec.pretraining if run.weights_dir is None else "as in --weights_dir",
        "weights": run.weights_dir or spec.repository,
        "digest": state.backbone.digest,
    }

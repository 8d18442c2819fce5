"""Starting or resuming one run, or printing its stored result."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxinc.core.method import require_registered
from jaxinc.data.task import Task
from jaxinc.evaluation import protocol
from jaxinc.runner import (
    console,
    inputs,
    provenance,
    recording,
    results,
    resume,
    run_record,
    workdir,
)
from jaxinc.runner.definition import Experiment
from jaxinc.runner.run_record import Run
from jaxinc.runner.settings import Settings
from jaxinc.runtime import processes
from jaxinc.runtime.execution import ExecutionConfig, resolve_execution_config
from jaxinc.storage import json_io
from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.storage.paths import RESULTS_FILE
from jaxinc.training.snapshots import Snapshots
from jaxinc.utils.errors import InputError


def run_experiment(
    experiment: Experiment,
    settings: Settings,
    environment: inputs.RunEnvironment,
    execution: ExecutionConfig | None = None,
) -> dict[str, Any]:
    """Train and evaluate the remaining tasks of a run, and write its results and report.

    Args:
        experiment: The data set and its defaults.
        settings: The requested settings.
        environment: The directories, logging and checks.
        execution: By default, the fastest configuration for this process.

    Returns:
        The content of `results.json`.

    Raises:
        InputError: If a setting is invalid, or the work directory contains a different run.
        CheckpointError: If the work directory is damaged.
    """
    stopwatch, execution = recording.Stopwatch(), resolve_execution_config(execution)
    directory, requested, tasks, test = _prepare_run(experiment, settings, environment)
    with workdir.lock_directory(directory):
        run, state = resume.open_run(directory, requested, tasks)
        is_finished = len(state.tasks) == len(tasks)
        run = resume.record_method_version(
            directory, run, environment.allow_code_change, is_finished
        )
        # This is also a barrier: the primary process writes only after all processes have read.
        progress = [run_record.hash_run(run), state.backbone_digest, len(state.tasks)]
        processes.require_equal_across_processes(progress, "run, or finished tasks")
        snapshots = Snapshots(directory / workdir.SNAPSHOT_DIRECTORY)
        if environment.tensorboard:
            recording.write_tensorboard_log(directory, run)
        if is_finished:
            print(
                f"Stored result: the run in {directory} was already complete, and nothing was "
                "trained. To train again, choose a new --workdir."
            )
        else:
            print(console.format_heading(directory, run), flush=True)
            seed, cache = run.settings.seed, FeatureCache()
            stages = protocol.run_protocol(
                run.method, state, tasks, test, seed, cache, snapshots, execution
            )
            run, state = recording.record_task_results(
                directory, run, stages, stopwatch, snapshots, environment.tensorboard
            )
        snapshots.clear()
        summary = results.collect_results(experiment, run, state, execution)
        return _write_results(directory, summary, experiment)


def write_run_report(directory: Path, summary: dict[str, Any]) -> None:
    """Write a run's HTML report and figures from the content of its `results.json`."""
    from jaxinc.report import page  # Imported here, since matplotlib is slow to import.

    figures_directory = directory / workdir.FIGURES_DIRECTORY
    page.write_run_page(summary, directory / workdir.REPORT_FILE, figures_directory)


def _prepare_run(
    experiment: Experiment, settings: Settings, environment: inputs.RunEnvironment
) -> tuple[Path, Run, list[Task], Task]:
    """Load and check the data before anything is written. The rest of the data set is released."""
    run, tasks, test, data = inputs.load_inputs(experiment, settings, environment)
    require_registered(run.method)
    _require_divisible_batch(run)
    directory = workdir.select_directory(run, environment.workdir, environment.sweep_directory)
    if stored := workdir.read_stored_run(directory):
        run_record.require_same_run(directory, stored, run)
    if not stored or stored.test_overlap is None:
        *tasks, test = provenance.attach_hashes([*tasks, test])
        hashes = provenance.hash_pixels_by_class(tasks), provenance.hash_pixels_by_class([test])
        # A stored run resumes regardless of its overlap.
        max_percent = 100 if stored else environment.max_test_overlap
        run = dataclasses.replace(
            run,
            test_overlap=provenance.count_test_overlap(*hashes, max_percent),
            image_digest=provenance.hash_dataset(data, run.settings, *hashes),
        )
    return directory, run, tasks, test


def _require_divisible_batch(run: Run) -> None:
    recipe = getattr(run.method.learner, "recipe", None)
    process_count = processes.get_process_count()
    if recipe and recipe.batch_size % process_count:
        raise InputError(
            f"--batch_size must be a multiple of the process count, {process_count}; got "
            f"{recipe.batch_size}."
        )


def _write_results(
    directory: Path, summary: dict[str, Any], experiment: Experiment
) -> dict[str, Any]:
    """Write and print the results. An existing file keeps its original versions and hardware."""
    file, report_file = directory / RESULTS_FILE, directory / workdir.REPORT_FILE
    stored = _read_matching_results(file, summary)
    if processes.is_primary() and not stored:
        json_io.write_json(file, summary)
    print(f"\n{console.format_final_table(summary, experiment)}\nResults: {file}", flush=True)
    if processes.is_primary() and not (stored and report_file.exists()):
        write_run_report(directory, stored or summary)
    print(f"Figures: {report_file}")
    return stored or summary


def _read_matching_results(file: Path, summary: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the content of `file` if it has the accuracies of `summary`, and otherwise None."""
    try:
        stored = json.loads(file.read_bytes())
        return stored if stored["readouts"] == summary["readouts"] else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None

"""Saving, logging and printing each stage of a run as it finishes."""

import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from jaxinc.checkpoint import saving
from jaxinc.core.state import State
from jaxinc.evaluation.protocol import StageResult
from jaxinc.report.tensorboard import write_scalars
from jaxinc.runner import console, results, workdir
from jaxinc.runner.run_record import Run
from jaxinc.runtime import processes
from jaxinc.storage import json_io
from jaxinc.storage.paths import CHECKPOINT_DIRECTORY, RUN_FILE
from jaxinc.training.snapshots import Snapshots

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {n}/{total} tasks, {elapsed} spent, {remaining} left"


class Stopwatch:
    """Measures wall time and CPU time from its creation."""

    def __init__(self) -> None:
        self._wall_start, self._cpu_start = time.perf_counter(), time.process_time()

    def get_elapsed_seconds(self) -> tuple[float, float]:
        """Return the wall time and the CPU time."""
        return time.perf_counter() - self._wall_start, time.process_time() - self._cpu_start


def record_task_results(
    directory: Path,
    run: Run,
    stages: Iterator[tuple[State, StageResult]],
    stopwatch: Stopwatch,
    snapshots: Snapshots,
    tensorboard: bool,
) -> tuple[Run, State]:
    """Consume the non-empty `stages`, and write `run.json` and the checkpoint after each.

    Returns:
        The finished run and its final state.
    """
    previous_seconds, previous_cpu_seconds = run.seconds, run.cpu_seconds
    with tqdm(
        total=run.settings.increments,
        initial=len(run.stages),
        bar_format=_BAR_FORMAT,
        leave=False,
        mininterval=0,
        disable=not processes.is_primary(),
    ) as progress_bar:
        for state, stage in stages:
            seconds, cpu_seconds = stopwatch.get_elapsed_seconds()
            run = dataclasses.replace(
                run,
                stages=(*run.stages, stage),
                seconds=previous_seconds + seconds,
                cpu_seconds=previous_cpu_seconds + cpu_seconds,
            )
            if processes.is_primary():
                json_io.write_record(directory / RUN_FILE, run)
            replace = not run.method.keeps_history
            saving.save(directory / CHECKPOINT_DIRECTORY, run.method, state, replace=replace)
            snapshots.clear()
            if tensorboard:  # After the checkpoint, since a stage without one is trained again.
                write_tensorboard_log(directory, run)
            progress_bar.update()
            with progress_bar.external_write_mode():
                print(console.format_task_line(run, state), flush=True)
    return run, state


def write_tensorboard_log(directory: Path, run: Run) -> None:
    """Write the scalars of all finished stages, in the primary process only."""
    if processes.is_primary():
        scalars = list(map(results.collect_scalars, run.stages))
        write_scalars(directory / workdir.TENSORBOARD_DIRECTORY, scalars)

"""Opening a work directory's run and checkpoint, and checking that they can continue."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from jaxinc.checkpoint import saving
from jaxinc.core.method import init
from jaxinc.core.state import State
from jaxinc.data.task import Task
from jaxinc.runner import run_record, versions, workdir
from jaxinc.runner.run_record import Run
from jaxinc.storage import json_io
from jaxinc.storage.paths import CHECKPOINT_DIRECTORY, RUN_FILE
from jaxinc.utils.errors import CheckpointError, InputError


def open_run(directory: Path, requested: Run, tasks: Sequence[Task]) -> tuple[Run, State]:
    """Return the stored run and its latest state, or `requested` and its initial state.

    Raises:
        InputError: If `directory` contains a different run.
        CheckpointError: If the checkpoint does not match the run's record.
    """
    run = workdir.read_stored_run(directory) or requested
    run_record.require_same_run(directory, run, requested)
    checkpoint = directory / CHECKPOINT_DIRECTORY
    if json_io.contains_visible_files(checkpoint):
        _, state = saving.restore(checkpoint, weights_dir=requested.weights_dir)
    else:
        state = init(run.method, weights_dir=requested.weights_dir)
    state = dataclasses.replace(state, bit_depth=run.settings.bit_depth)
    expected = [task.class_names for task in tasks[: len(state.tasks)]]
    # `forget` makes the lineage longer than the list of tasks.
    if len(state.lineage) > len(expected) or [t.class_names for t in state.tasks] != expected:
        raise CheckpointError(
            f"{checkpoint} has learned or forgotten classes outside this run, so the run cannot "
            "resume. Choose a new --workdir."
        )
    # A stage is recorded just before its checkpoint, so a crash can leave one extra stage.
    if len(run.stages) - len(state.tasks) not in (0, 1):
        raise CheckpointError(
            f"{directory} is damaged: {RUN_FILE} lists {len(run.stages)} tasks, but {checkpoint} "
            f"has {len(state.tasks)}. Restore the missing files, or choose a new --workdir."
        )
    refreshed = ["data_dir", "weights_dir", "source"]
    if run.test_overlap is None:
        refreshed += ["test_overlap", "image_digest"]
    values = {name: getattr(requested, name) for name in refreshed}
    return dataclasses.replace(run, stages=run.stages[: len(state.tasks)], **values), state


def record_method_version(
    directory: Path, run: Run, allow_code_change: bool, is_finished: bool
) -> Run:
    """Return `run` with the method's current source version, unless it is finished.

    Raises:
        InputError: If the version has changed, and `allow_code_change` is false.
    """
    version = versions.compute_method_version(run.method)
    if run.method_versions[-1:] == (version,):
        return run
    if run.method_versions and not allow_code_change:
        action = "print the stored result" if is_finished else "resume it with the current code"
        raise InputError(
            f"The source code of {run.settings.method} has changed since the run in {directory} "
            f"(version {run.method_versions[-1]}, now {version}). To train again, choose a new "
            f"--workdir, or delete that directory. To {action}, add --allow_code_change."
        )
    if is_finished:
        return run
    return dataclasses.replace(run, method_versions=(*run.method_versions, version))

"""Evaluating and classifying with a run's checkpoint. The work directory is only read."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxinc.checkpoint import saving
from jaxinc.core.inference import predict
from jaxinc.core.state import State
from jaxinc.data.images.file_options import use_file_options
from jaxinc.data.images.listing import find_images
from jaxinc.data.images.loading import read_images
from jaxinc.evaluation.accuracy import evaluate
from jaxinc.runner import console, inputs, run_record, workdir
from jaxinc.runner.definition import Experiment
from jaxinc.runner.overrides import is_method_key
from jaxinc.runner.run_record import Run
from jaxinc.runner.settings import Settings, resolve_settings
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.storage.paths import CHECKPOINT_DIRECTORY, get_existing_path
from jaxinc.utils.errors import InputError

_FILES_PER_BATCH = 512


def restore_task(
    experiment: Experiment,
    overrides: Mapping[str, Any],
    environment: inputs.RunEnvironment,
    task_number: int,
    image_paths: Sequence[str] = (),
    readout: str | None = None,
    execution: ExecutionConfig | None = None,
) -> None:
    """Print the accuracy of a stored model, or its predictions for image files.

    Args:
        experiment: The run's experiment.
        overrides: As for `Settings.apply_overrides`. They must agree with the stored settings, and
            they identify the run if `environment` has no work directory.
        environment: The directories. The data and weights default to their stored locations.
        task_number: The task after which the model was saved, from 1.
        image_paths: Files and directories to classify. If empty, the model is evaluated.
        readout: The readout that classifies them. By default, the run's first.
        execution: By default, the fastest configuration for this process.

    Raises:
        InputError: If there is no such run, or `overrides` or the data differ from it.
        CheckpointError: If the task is not stored, or the run needs a plugin that is not loaded.
    """
    directory = environment.workdir
    if directory is None:
        settings = Settings().apply_overrides(overrides)
        directory = workdir.select_directory(
            inputs.load_inputs(experiment, settings, environment).run
        )
    run = workdir.read_stored_run(directory)
    if run is None:
        raise InputError(f"{directory} contains no run. Pass the --workdir of the run to restore.")
    _require_matching_overrides(directory, run, experiment, overrides)
    weights_dir = environment.weights_dir or get_existing_path(run.weights_dir)
    checkpoint = directory / CHECKPOINT_DIRECTORY
    _, state = saving.restore(checkpoint, task_number, weights_dir=weights_dir)
    if image_paths:
        _classify_files(run, state, image_paths, readout, execution)
        return

    environment = environment._replace(
        data_dir=environment.data_dir or get_existing_path(run.data_dir)
    )
    loaded = inputs.load_with_decoder(experiment, run.settings, environment, legacy=run.legacy)
    run_record.require_same_run(directory, run, dataclasses.replace(run, data=loaded.run.data))
    accuracy = evaluate(run.method, state, loaded.test, cache=FeatureCache(), execution=execution)
    print(f"After task {task_number}, on {len(state.class_names)} classes:\n")
    print(console.format_accuracy_table(accuracy, experiment.shows_top5))


def _require_matching_overrides(
    directory: Path, run: Run, experiment: Experiment, overrides: Mapping[str, Any]
) -> None:
    settings = run.settings.apply_overrides(overrides)
    flags_only = dataclasses.replace(settings, options=run.settings.options)
    requested = dataclasses.replace(run, experiment=experiment.name, settings=flags_only)
    run_record.require_same_run(directory, run, requested)
    # Only resolution shows whether an override applies, and what the recipe now builds from it.
    if any(key == "--method" or is_method_key(key) for key in overrides):
        settings, method = resolve_settings(experiment, settings, sum(settings.task_sizes or ()))
        requested = dataclasses.replace(run, settings=settings, method=method)
        run_record.require_same_run(directory, run, requested)


def _classify_files(
    run: Run,
    state: State,
    image_paths: Sequence[str],
    readout: str | None,
    execution: ExecutionConfig | None,
) -> None:
    files = [
        file
        for path in map(Path, image_paths)
        for file in (find_images(path) if path.is_dir() else [path])
    ]
    if not files:
        raise InputError(f"There is no image in {', '.join(image_paths)}. Check the paths.")
    for start in range(0, len(files), _FILES_PER_BATCH):
        batch = files[start : start + _FILES_PER_BATCH]
        # Files are read at the data set's size, so that they are treated exactly as test images.
        with use_file_options(inputs.create_file_options(run.settings, run.method, run.legacy)):
            images = read_images(batch, run.data.image_shape)
        class_names = predict(run.method, state, images, readout, execution=execution)
        for file, class_name in zip(batch, class_names, strict=True):
            print(f"{file}\t{class_name}")

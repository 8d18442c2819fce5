"""Loading a run's tasks and test images from its settings."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxinc.core.method import Method
from jaxinc.data import splits, streamed_images, streams, tfds
from jaxinc.data.images.file_options import FileOptions, get_file_options, use_file_options
from jaxinc.data.labels.table_options import TableOptions
from jaxinc.data.task import Task
from jaxinc.nn.backbones.catalog import BACKBONES
from jaxinc.runner import provenance, workdir
from jaxinc.runner.definition import Experiment
from jaxinc.runner.run_record import DataSummary, Run, is_same_run
from jaxinc.runner.settings import Settings, resolve_settings
from jaxinc.runtime import processes
from jaxinc.utils import hashing
from jaxinc.utils.errors import InputError

# The legacy decoder implies these values, and its runs store neither.
_LEGACY_DECODER_SETTINGS = {"class_level": "top", "bit_depth": 16}


class RunEnvironment(NamedTuple):
    """The flags that cannot change a run's results: its locations, logging and checks."""

    workdir: Path | None
    data_dir: str | None
    weights_dir: str | None
    tensorboard: bool = False
    allow_code_change: bool = False
    max_test_overlap: float = provenance.DEFAULT_MAX_OVERLAP_PERCENT
    sweep_directory: Path | None = None  # in a sweep, the parent of `workdir`


class RunData(NamedTuple):
    """A run's loaded data.

    Attributes:
        run: The run's record, with no finished task.
        tasks: The training tasks, in order.
        test: The test images of their classes.
        data: The entire data set.
    """

    run: Run
    tasks: list[Task]
    test: Task
    data: splits.Dataset


def is_class_count_known(
    experiment: Experiment, requested: Settings, environment: RunEnvironment
) -> bool:
    """Return whether `experiment.class_count` applies, so that settings resolve without data."""
    return bool(experiment.class_count and not environment.data_dir and not requested.dataset)


def resolve_placeholder_settings(
    experiment: Experiment, requested: Settings, environment: RunEnvironment
) -> tuple[Settings, int]:
    """Return settings and a class count for use before the data is read.

    If the class count depends on the data, they describe a single task with a single class.
    """
    if experiment.class_count and is_class_count_known(experiment, requested, environment):
        return requested, experiment.class_count
    return dataclasses.replace(requested, increments=1, initial_classes=None, task_sizes=None), 1


def validate_settings(
    experiment: Experiment, requested: Settings, environment: RunEnvironment
) -> Method:
    """Validate what does not depend on the data, and return the provisional method."""
    placeholder, class_count = resolve_placeholder_settings(experiment, requested, environment)
    return resolve_settings(experiment, placeholder, class_count)[1]


def load_inputs(
    experiment: Experiment, requested: Settings, environment: RunEnvironment
) -> RunData:
    """Load a run's data. A stored run of format 3 or older gets that format's image decoder."""
    implied: dict[str, Any] = {
        flag: None
        for flag, value in _LEGACY_DECODER_SETTINGS.items()
        if getattr(requested, flag) == value
    }
    legacy_settings = dataclasses.replace(requested, **implied)
    method_name = requested.method or experiment.method
    if environment.workdir and not environment.sweep_directory:
        if (stored := workdir.read_stored_run(environment.workdir)) and stored.legacy:
            return load_with_decoder(experiment, legacy_settings, environment, legacy=True)
    elif candidates := [
        run
        for _, run in workdir.find_stored_runs(
            experiment.name, method_name, environment.sweep_directory
        )
        if run.legacy and _has_settings(run, experiment, legacy_settings)
    ]:
        with contextlib.suppress(InputError):  # The current decoder reports the problem.
            inputs = load_with_decoder(experiment, legacy_settings, environment, legacy=True)
            if any(is_same_run(run, inputs.run) for run in candidates):
                return inputs
    return load_with_decoder(experiment, requested, environment, legacy=False)


def load_with_decoder(
    experiment: Experiment, requested: Settings, environment: RunEnvironment, *, legacy: bool
) -> RunData:
    """Load a run's data with the current image decoder, or with that of formats 1 to 3."""
    method = validate_settings(experiment, requested, environment)
    with use_file_options(create_file_options(requested, method, legacy)):
        data = _load_dataset(experiment, requested, environment, method.learner.backbone.image_size)
    settings, method = resolve_settings(experiment, requested, len(data.train.class_names))

    assert settings.task_sizes is not None
    tasks = splits.split_tasks(
        data.train, settings.task_sizes, settings.class_order_seed, settings.train_per_class
    )
    subsets = [*tasks, splits.select_test_classes(data.test, tasks, settings.test_per_class)]
    with streamed_images.report_all_unreadable([subset.images for subset in subsets]):
        decoded_bytes = sum(math.prod(subset.images.shape) for subset in subsets)
        if decoded_bytes <= experiment.max_in_memory_bytes:
            subsets = [
                dataclasses.replace(subset, images=streams.load_images(subset.images))
                for subset in subsets
            ]
        digest = _hash_tasks(subsets)
    *tasks, test = subsets
    summary = DataSummary(
        train_image_count=sum(len(task.labels) for task in tasks),
        test_image_count=len(test.labels),
        image_shape=(test.images.shape[1], test.images.shape[2]),
        digest=digest,
    )
    run = Run(
        experiment.name, settings, method, summary, environment.data_dir, environment.weights_dir
    )
    source = hashing.hash_tree([(split.class_names, np.bincount(split.labels)) for split in data])
    return RunData(dataclasses.replace(run, source=source, legacy=legacy), tasks, test, data)


def create_file_options(settings: Settings, method: Method, legacy: bool) -> FileOptions:
    """Return the options with which the run decodes image files."""
    spec = BACKBONES.get(method.learner.backbone.name)
    uses_lanczos = bool(spec and spec.preprocessing.uses_lanczos)
    table = TableOptions(settings.path_column, settings.label_column, settings.image_directory)
    return FileOptions(settings.class_level, settings.bit_depth, uses_lanczos, legacy, table)


def _load_dataset(
    experiment: Experiment, settings: Settings, environment: RunEnvironment, image_size: int
) -> splits.Dataset:
    table_options = get_file_options().table.list_layout_options()
    if table_options and (settings.dataset or not environment.data_dir):
        raise InputError(f"{table_options[0]} requires a label table in --data_dir.")
    if not settings.dataset:
        return experiment.load(environment.data_dir, image_size)
    prepare = functools.partial(tfds.prepare_dataset, settings.dataset, environment.data_dir)
    processes.run_on_primary(prepare)
    return tfds.load(prepare(), image_size)


def _hash_tasks(tasks: Sequence[Task]) -> str:
    # These keys are part of the stored digest, so they must not change.
    content = [
        {"class_names": task.class_names, "images": task.images, "labels": task.labels}
        for task in tasks
    ]
    return hashing.hash_tree(streams.replace_streams_with_samples(content))


def _has_settings(run: Run, experiment: Experiment, requested: Settings) -> bool:
    try:
        settings, method = resolve_settings(
            experiment, requested, sum(run.settings.task_sizes or ())
        )
    except InputError:
        return False
    return is_same_run(run, dataclasses.replace(run, settings=settings, method=method))

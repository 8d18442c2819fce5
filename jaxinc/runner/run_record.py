"""`Run`, which is the content of `run.json`, and the comparison of runs."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Any

from jaxinc.core.method import Method
from jaxinc.evaluation.protocol import StageResult
from jaxinc.runner.method_flags import DISABLED_FLAG_VALUES
from jaxinc.runner.settings import Settings
from jaxinc.storage import json_io
from jaxinc.utils import hashing
from jaxinc.utils.config import config_class, stored_as
from jaxinc.utils.errors import InputError

_FIRST_CURRENT_DECODER_FORMAT = 4


@config_class
class DataSummary:
    """The size and content hash of the images that a run uses."""

    train_image_count: Annotated[int, stored_as("train_images")]
    test_image_count: Annotated[int, stored_as("test_images")]
    image_shape: tuple[int, int]
    digest: str


@dataclasses.dataclass(frozen=True)
class Run:
    """A run's definition and progress. The field names are stored keys.

    Formats 1 to 3 lack `image_digest` and the fields after it.

    Attributes:
        experiment: The experiment's name.
        settings: The resolved settings.
        method: The method, with the readouts that the run started with.
        data: The summary of the selected images.
        data_dir: The data's last location. It may change, since only content is compared.
        weights_dir: The weights' last location. It may change too.
        stages: The measurements after each finished task.
        seconds: The wall time so far.
        cpu_seconds: The CPU time over all cores, which excludes the time of other programs.
        source: A hash of the data set's class names and sizes, independent of the class order.
        image_digest: The result of `provenance.hash_dataset`.
        test_overlap: The number of test images that are also training images.
        method_versions: The source versions in order of use; several after --allow_code_change.
        legacy: Whether it started in format 3 or older, and so uses that format's image decoder.
    """

    experiment: str
    settings: Settings
    method: Method
    data: DataSummary
    data_dir: str | None
    weights_dir: str | None
    stages: tuple[StageResult, ...] = ()
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    source: str | None = None
    image_digest: str | None = None
    test_overlap: int | None = None
    method_versions: tuple[str, ...] = ()
    legacy: bool = False


def read_run(file: Path) -> Run:
    """Read a `run.json` of any format.

    Raises:
        CheckpointError: If it is damaged, or needs a plugin or a newer version.
    """

    def upgrade(content: dict[str, Any]) -> dict[str, Any]:
        return {"legacy": content["format_version"] < _FIRST_CURRENT_DECODER_FORMAT, **content}

    run = json_io.read_record(file, Run, upgrade)
    if run.legacy:  # Its format may predate these flags.
        absent = {f: v for f, v in DISABLED_FLAG_VALUES.items() if getattr(run.settings, f) is None}
        run = dataclasses.replace(run, settings=dataclasses.replace(run.settings, **absent))
    named_method = dataclasses.replace(run.method, name=run.settings.method)
    return dataclasses.replace(run, method=named_method)


def is_same_run(stored: Run, requested: Run) -> bool:
    """Return whether `requested` would resume `stored`."""
    return not _describe_differences(stored, requested)


def hash_run(run: Run) -> str:
    """Hash the values that `is_same_run` compares."""
    return hashing.hash_tree(json.dumps(_get_identity(run)))


def require_same_run(directory: Path, stored: Run, requested: Run) -> None:
    """Raise `InputError`, with the differences, unless `requested` would resume `stored`."""
    if lines := _describe_differences(stored, requested):
        raise InputError(
            f"{directory} contains a different run: {'; '.join(lines)}. Repeat that run's "
            "settings and data, or choose a new --workdir."
        )


def _describe_differences(stored: Run, requested: Run) -> list[str]:
    old, new = _get_identity(stored), _get_identity(requested)
    # A run keeps its original readouts when its recipe gains one. A legacy run has those of a
    # built-in recipe, whose defaults may have changed since.
    new["readouts"] = {name: new["readouts"].get(name) for name in old["readouts"]}
    if stored.legacy:
        del old["readouts"]
    # Each section depends on those before it, so only the first that differs is reported.
    for section in old:
        if section == "settings":
            lines = json_io.describe_differences(old[section], new[section])
            lines = [f"--{line}" for line in lines]
        else:
            lines = json_io.describe_differences(old[section], new[section], section)
        if lines:
            return lines
    return []


def _get_identity(run: Run) -> dict[str, Any]:
    """Return the JSON values that identify a run."""
    content = json_io.to_json(dataclasses.replace(run, stages=()))
    settings = content["settings"]
    readout_names = [readout.name for readout in run.method.readouts]
    content["readouts"] = dict(zip(readout_names, content["method"].pop("readouts"), strict=True))
    # The stored learner and memory determine these, regardless of how they were specified.
    for flag in ("batch_size", "learning_rate", "optimizer", "pretrained"):
        del settings[flag]
    for name, value in settings.pop("options").items():
        prefix, separator, _ = name.partition(".")
        if not separator or prefix in readout_names:
            settings[f"set {name}"] = value
    # Omitted if unset, so that a run that predates them keeps its hash.
    for flag in ("path_column", "label_column", "image_directory"):
        if settings[flag] is None:
            del settings[flag]
    sections = ("experiment", "settings", "method", "readouts", "data")
    return {section: content[section] for section in sections}

"""Finding, reading and validating the results of finished runs."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from jaxinc.storage.paths import CHECKPOINT_DIRECTORY, RESULTS_FILE, RUN_FILE, resolve_path
from jaxinc.utils.errors import InputError

type Results = dict[str, Any]  # the content of a results.json

_IDENTIFYING_KEYS = {"experiment", "settings", "readouts"}
_PATH_HINT = f"Specify a work directory or a {RESULTS_FILE}."
_Counts = Annotated[str, pydantic.Field(pattern=r"^[0-9]{1,15}( [0-9]{1,15})*$")]


def load(paths: Iterable[str | os.PathLike[str]]) -> list[Results]:
    """Load the results of finished runs.

    Args:
        paths: Results files, or directories to search recursively, such as work directories.

    Returns:
        The content of each results file, without duplicates.

    Raises:
        InputError: If a path has no finished run, or a results file is damaged.
    """
    results_list: list[Results] = []
    for path in map(resolve_path, paths):
        for results in _load_directory(path) if path.is_dir() else [_load_file(path)]:
            if results not in results_list:
                results_list.append(results)
    return results_list


def _load_file(file: Path) -> Results:
    if not file.is_file():
        raise InputError(f"There is no run at {file}. {_PATH_HINT}")
    if (results := _read_results(file)) is None:
        raise InputError(f"{file} contains no run's results. {_PATH_HINT}")
    return results


def _load_directory(directory: Path) -> list[Results]:
    if results_list := list(filter(None, map(_read_results, _find_json_files(directory)))):
        return results_list
    if (directory / RUN_FILE).exists():
        raise InputError(f"The run in {directory} is not finished. Rerun its command to resume it.")
    raise InputError(f"{directory} contains no finished run. {_PATH_HINT}")


def _find_json_files(directory: Path) -> Iterator[Path]:
    for parent, subdirectories, file_names in os.walk(directory):
        excluded_name = CHECKPOINT_DIRECTORY if RUN_FILE in file_names else None
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and name != excluded_name
        )
        files = (Path(parent, name) for name in sorted(file_names) if name.endswith(".json"))
        yield from filter(Path.is_file, files)


def _read_results(file: Path) -> Results | None:
    """Return the validated results, or None if `file` is not a results file."""
    content = file.read_bytes()
    try:
        results = json.loads(content)
        if not isinstance(results, dict) or not results.keys() >= _IDENTIFYING_KEYS:
            return None
        _Results.model_validate(results)
        return results
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        reason = f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}".removeprefix(": ")
    except (ValueError, RecursionError):
        if b'"experiment"' not in content[:100]:
            return None
        reason = "it is not valid JSON"
    raise InputError(f"{file} is damaged ({reason}). Rerun its experiment to write it again.")


class _Schema(pydantic.BaseModel, strict=True, allow_inf_nan=False):
    """The keys that reports read. Keys that older versions did not record have defaults."""


class _Settings(_Schema):
    method: str
    backbone: str
    task_sizes: list[pydantic.PositiveInt] = pydantic.Field(min_length=1)
    seed: int
    class_order_seed: int
    options: dict[str, pydantic.JsonValue] | None = None  # the --set overrides


class _Data(_Schema):
    train_images: int
    test_images: int
    digest: str


class _Times(_Schema):
    total_seconds: float
    cpu_seconds: float | None = None
    learn_seconds: list[float]
    evaluate_seconds: list[float]


class _Readout(_Schema):
    final_accuracy: float
    average_accuracy: float
    forgetting: float
    stage_accuracy: list[float]
    accuracy_matrix: list[list[float | None]]


class _Confusion(_Schema):
    readout: str
    classes_per_cell: pydantic.PositiveInt
    rows: list[_Counts] = pydantic.Field(min_length=1)


class _Confidence(_Schema):
    after_task: int
    histograms: dict[str, dict[str, _Counts]] = pydantic.Field(min_length=1)


class _Results(_Schema):
    experiment: str
    settings: _Settings
    method: dict[str, Any]
    option_values: dict[str, pydantic.JsonValue] = {}
    data: _Data
    pretraining: dict[str, str | None]
    tasks: list[list[str]]
    exemplars: int
    stored_bytes: dict[str, int]
    times: _Times
    memory: dict[str, list[int | None]] = {}
    readouts: dict[str, _Readout] = pydantic.Field(min_length=1)
    image_digest: str | None = None
    method_versions: list[str] = []
    confusion: _Confusion | None = None
    confidence: _Confidence | None = None

    @pydantic.model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        task_lists: list[Any] = [self.times.learn_seconds, self.times.evaluate_seconds]
        task_lists += self.memory.values()
        for readout in self.readouts.values():
            task_lists += [
                readout.stage_accuracy,
                readout.accuracy_matrix,
                *readout.accuracy_matrix,
            ]
        sizes = list(map(len, self.tasks))
        if sizes != self.settings.task_sizes or set(map(len, task_lists)) != {len(sizes)}:
            raise ValueError("its lists disagree on the tasks")
        if self.confusion:
            cell_count = -(-sum(sizes) // self.confusion.classes_per_cell)
            if [len(row.split()) for row in self.confusion.rows] != [cell_count] * cell_count:
                raise ValueError("its confusion matrix does not match its class count")
        if "total" not in self.stored_bytes or "data" not in self.pretraining:
            raise ValueError("it lacks stored_bytes.total or pretraining.data")
        return self

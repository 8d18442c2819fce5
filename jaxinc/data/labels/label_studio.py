"""The structure of Label Studio's exports: JSON, JSON-MIN, CSV and TSV."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxinc.data.labels.table_rows import Table
from jaxinc.utils.errors import InputError

type _NumberedRecords = list[tuple[int, dict[str, Any]]]

_SIGNATURE_COLUMN_NAMES = ("annotationid", "annotator")
_METADATA_COLUMN_NAMES = (
    *_SIGNATURE_COLUMN_NAMES,
    *("id", "createdat", "updatedat", "leadtime", "agreement"),
)


def mark_metadata_columns(table: Table) -> Table:
    """Set `metadata_columns` if `table` is a flat export, which has one row per annotation."""
    if len(table.find_columns(_SIGNATURE_COLUMN_NAMES)) < len(_SIGNATURE_COLUMN_NAMES):
        return table
    return table._replace(metadata_columns=frozenset(table.find_columns(_METADATA_COLUMN_NAMES)))


def is_task(record: dict[str, Any]) -> bool:
    """Return whether `record` is a task of the full JSON export."""
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def flatten_tasks(file: Path, tasks: _NumberedRecords) -> tuple[_NumberedRecords, set[str]]:
    """Convert tasks to one record per annotation. Predictions and drafts are ignored.

    Returns:
        The records, which have the task's data and the choices of each control; and the data keys.

    Raises:
        InputError: If a task is malformed.
    """
    annotations = []
    for number, task in tasks:
        try:
            data = dict(task["data"])
            annotations += [(number, data, choices) for choices in _list_choices(task)]
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(
                f"Record {number} of {file} is not a valid Label Studio task. Export it again."
            ) from None
    controls = {name for _, _, choices in annotations for name in choices}
    records = [
        (number, {f"data.{k}" if k in controls else k: v for k, v in data.items()} | choices)
        for number, data, choices in annotations
    ]
    return records, {key for _, record in records for key in record} - controls


def _list_choices(task: dict[str, Any]) -> Iterator[dict[str, list[Any]]]:
    """Yield the choices by control of each annotation, or one empty dict if there is none."""
    annotations = [item for item in task["annotations"] if not item.get("was_cancelled")]
    ground_truth = [item for item in annotations if item.get("ground_truth")]
    for annotation in ground_truth or annotations or [{"result": []}]:
        choices: dict[str, list[Any]] = {}
        for result in annotation["result"]:
            # The value of a per-region choice also has coordinates.
            if list(value := result.get("value", {})) == ["choices"]:
                choices.setdefault(str(result["from_name"]), []).extend(value["choices"])
        yield choices

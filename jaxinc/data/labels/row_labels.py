"""Reading the label of a row: from one column, from one-hot columns, or from its path."""

import contextlib
import json
import re
from collections.abc import Sequence

from jaxinc.data.labels.table_columns import ONE_HOT_VALUES
from jaxinc.data.labels.table_detection import CONTAINER_NAME
from jaxinc.data.labels.table_options import LABEL_COLUMN_OPTION
from jaxinc.data.labels.table_rows import MissingLabelsError, Table, TableRow
from jaxinc.utils.errors import InputError


def read_one_hot_label(table: Table, row: TableRow, columns: Sequence[int]) -> str:
    """Return the name of the only one of `columns` that is 1 in `row`.

    Raises:
        InputError: If none or several are 1, or one has another value than 0 or 1.
    """
    positive_columns = []
    for column in columns:
        if (value := ONE_HOT_VALUES.get(row.get_cell(column).lower() or "0")) is None:
            raise InputError(
                f"{table.format_location(row)} must have 0 or 1 in each one-hot column of "
                f"{LABEL_COLUMN_OPTION}; got {row.get_cell(column)!r:.80}."
            )
        if value:
            positive_columns.append(column)
    if len(positive_columns) != 1:
        names = f" ({table.format_columns(positive_columns)})" if positive_columns else ""
        raise InputError(
            f"{table.format_location(row)} has {len(positive_columns)} positive one-hot columns"
            f"{names}, but an image has one class. Correct the row, or pass one column, or the "
            f"class columns separated by commas, as {LABEL_COLUMN_OPTION}."
        )
    return table.get_column_name(positive_columns[0])


def require_single_label(table: Table, row: TableRow, label: str) -> None:
    """Raise `InputError` if `label` is a JSON array or object: several labels, or regions."""
    is_container = False
    if label.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            is_container = isinstance(json.loads(label), list | dict)
    if is_container:
        raise InputError(
            f"{table.format_location(row)} must have one class name; got {label:.80}. Correct the "
            f"row, or pass another column as {LABEL_COLUMN_OPTION}."
        )


def read_directory_labels(table: Table, path_column: int) -> list[str]:
    """Return each path's directory name, for a list such as Food-101's "apple_pie/1005649".

    Raises:
        MissingLabelsError: Unless the paths are in several class directories of one parent.
    """
    directories = [re.split(r"[/\\]", row.get_cell(path_column))[:-1] for row in table.rows]
    labels = [parts[-1] if parts else "" for parts in directories]
    has_one_parent = len({tuple(parts[:-1]) for parts in directories}) == 1
    names = set(labels)
    has_class_names = "" not in names and not all(map(CONTAINER_NAME.fullmatch, names))
    if not (has_one_parent and has_class_names and len(names) > 1):
        raise MissingLabelsError(
            f"{table.file} has no labels. It must have a label column, or paths of the form "
            "CLASS/IMAGE with at least two classes."
        )
    return labels

"""Reading image paths and labels from a table in any supported format."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxinc.data.images.listing import has_image_suffix
from jaxinc.data.labels import json_tables, label_studio, row_labels, table_columns
from jaxinc.data.labels.image_lookup import ImageLookup
from jaxinc.data.labels.research_lists import parse_research_list
from jaxinc.data.labels.table_encoding import read_table_text
from jaxinc.data.labels.table_layout import DELIMITERS, infer_layout
from jaxinc.data.labels.table_options import TableOptions
from jaxinc.data.labels.table_rows import MissingLabelsError, Table, TableRow
from jaxinc.utils import text
from jaxinc.utils.errors import InputError

_FALSE_VALUES = ("false", "no", "0", "0.0")
_SPLIT_COLUMN_NAMES = ("split", "set", "subset", "dataset", "partition")
# Roboflow's one-hot column for the images that have no annotation.
_ROBOFLOW_UNLABELED = "Unlabeled"


class LabelTable(NamedTuple):
    """The result of `read_table`.

    Attributes:
        pairs: The path and the label of each row.
        rejected_count: The number of rows that were skipped because `predict` wrote known=false
            and the label was not edited.
        splits: For each pair, the value of the split column. It is empty without such a column.
        warnings: Messages for the user about rows that were skipped.
        label_names: The names of the label columns. It is empty without a header.
        other_names: The names of the remaining columns.
    """

    pairs: list[tuple[str, str]]
    rejected_count: int
    splits: Sequence[str] = ()
    warnings: Sequence[str] = ()
    label_names: frozenset[str] = frozenset()
    other_names: frozenset[str] = frozenset()


class _LabeledRow(NamedTuple):
    row: TableRow
    path: str
    label: str  # empty for an image that the annotation tool marks as not annotated


def read_table(file: Path, options: TableOptions | None = None) -> LabelTable:
    """Read a table of images and labels, inferring its format, its columns and its directory.

    Args:
        file: A CSV file, a JSON or JSON Lines file, or a plain list.
        options: Overrides of what is inferred.

    Returns:
        The labeled rows. An image that does not exist is included, and is reported when read.

    Raises:
        InputError: If the encoding, a column, an image or a label is ambiguous, or a row is
            malformed. It is a `MissingLabelsError` if the table has no labels.
    """
    options = options or TableOptions()
    table, lookup = _parse_table(file, options)
    path_column = table_columns.select_path_column(table, options, lookup)
    is_literal_csv = table.is_delimited and any(
        lookup.is_literal_path(text.unescape_csv_cell(row.get_cell(path_column)))
        for row in table.rows
    )
    label_columns = table_columns.select_label_columns(table, options, path_column, is_literal_csv)
    rows = list(_label_rows(table, path_column, label_columns, is_literal_csv))
    labeled = [row for row in rows if row.label]
    kept = _exclude_rejected_predictions(table, labeled)
    paths = lookup.resolve_cells([row.path for row in kept])
    pairs = [(path, row.label) for path, row in zip(paths, kept, strict=True)]
    # For a CSV of literal paths, `learn` warns about an image that has two labels.
    if not is_literal_csv:
        require_consistent_labels(file, pairs)
    split_columns = [c for c in table.find_columns(_SPLIT_COLUMN_NAMES) if c not in label_columns]
    splits = [row.row.get_cell(column) for column in split_columns[:1] for row in kept]
    warnings = []
    if unlabeled_count := len(rows) - len(labeled):
        count = text.format_count(unlabeled_count, "row")
        warnings.append(f"Left out {count} of {file} without an annotation.")
    names = table.header.cells if table.header else []
    label_names = frozenset(name for column, name in enumerate(names) if column in label_columns)
    other_names = frozenset(names) - label_names
    return LabelTable(pairs, len(labeled) - len(kept), splits, warnings, label_names, other_names)


def require_consistent_labels(file: Path, pairs: Sequence[tuple[str, str]]) -> None:
    """Raise `InputError` if the table `file` gives one path two labels."""
    label_by_path: dict[str, str] = {}
    for path, label in pairs:
        if (first_label := label_by_path.setdefault(path, label)) != label:
            raise InputError(
                f"{file} labels {path} as both {first_label!r} and {label!r}, but an image has one "
                "class. Delete one of the annotations."
            )


def _parse_table(file: Path, options: TableOptions) -> tuple[Table, ImageLookup]:
    content = read_table_text(file, options.encoding)
    lookup = ImageLookup(file, options.image_directory)
    if json_tables.is_json(file, content):
        table = json_tables.parse_json_table(file, content)
    else:
        research_list = parse_research_list(file, content, options.encoding)
        table = research_list or infer_layout(file, content, options, lookup)
    if table.image_directory and options.image_directory is None:
        lookup = ImageLookup(file, table.image_directory)
    return label_studio.mark_metadata_columns(table), lookup


def _label_rows(
    table: Table, path_column: int, label_columns: list[int], is_literal_csv: bool
) -> Iterator[_LabeledRow]:
    error_columns = table.find_columns(("error",))
    is_roboflow = table_columns.is_roboflow_table(table, path_column)
    if label_columns:
        labels = [row.get_cell(label_columns[0]) for row in table.rows]
    elif table.find_columns(table_columns.LABEL_COLUMN_NAMES) or table.metadata_columns:
        raise MissingLabelsError(f"{table.file} has no labels. Annotate its images.")
    else:
        labels = row_labels.read_directory_labels(table, path_column)
    for row, label in zip(table.rows, labels, strict=True):
        path = row.get_cell(path_column)
        if table.header and row.cells == table.header.cells:
            continue  # Concatenated tables repeat the header.
        if len(label_columns) > 1 or (is_roboflow and len(row.cells) == 2):
            label = row_labels.read_one_hot_label(table, row, label_columns)
            if is_roboflow and label == _ROBOFLOW_UNLABELED:
                yield _LabeledRow(row, path, "")
                continue
        if not label and any(map(row.get_cell, error_columns)):
            continue  # `predict` writes such a row for an unreadable image.
        if not label and table.metadata_columns is not None:
            yield _LabeledRow(row, path, "")
            continue
        if problem := _describe_malformed_row(table, row, path, label):
            error_type = InputError if any(labels) else MissingLabelsError
            raise error_type(f"{table.format_location(row)} {problem}.")
        if not is_literal_csv or table.metadata_columns is not None:
            row_labels.require_single_label(table, row, label)
        yield _LabeledRow(row, text.unescape_csv_cell(path), text.unescape_csv_cell(label))


def _describe_malformed_row(table: Table, row: TableRow, path: str, label: str) -> str | None:
    column_count = len((table.header or table.rows[0]).cells)
    if not path or not label:
        return f"has no {'label' if path else 'path'}. Add one, or delete the row"
    if any(row.cells[column_count:]):
        return "has more cells than the first row. Quote any cell that contains the delimiter"
    if table.is_delimited and _has_unclosed_quote(row):
        return "ends a quoted cell that contains other rows. Close the quote that begins it"
    if re.search(r"[\0-\x1f]", path + label):
        return "has a line break or a control character in its path or label. Check its quotes"
    return None


def _has_unclosed_quote(row: TableRow) -> bool:
    """Return whether a cell's continuation lines name images. Other multiline cells are valid."""
    lines = (line for cell in row.cells for line in cell.splitlines()[1:])
    fields = (field for line in lines for field in re.split(f"[{DELIMITERS}]", line))
    return any(map(has_image_suffix, fields))


def _exclude_rejected_predictions(table: Table, rows: list[_LabeledRow]) -> list[_LabeledRow]:
    columns = [table.find_columns((name,)) for name in ("known", "probability", "top")]

    def is_rejected(row: _LabeledRow) -> bool:
        known, probability, top = ("".join(map(row.row.get_cell, column)) for column in columns)
        false_values = _FALSE_VALUES if probability or top else ("false",)
        return known.lower() in false_values and not _is_edited_prediction(row.label, top)

    return [row for row in rows if not is_rejected(row)] if columns[0] else rows


def _is_edited_prediction(label: str, top: str) -> bool:
    """Return whether `label` differs from the first label in the `top` cell of `predict`."""
    try:
        predicted_label = text.escape_unprintable(json.loads(top)[0]["label"])
    except (ValueError, LookupError, TypeError):
        return False
    # A spreadsheet rewrites 007 as 7, and true as TRUE.
    return text.normalize_label(label) != text.normalize_label(predicted_label)

"""Inferring the delimiter and the header row of a CSV file or a plain list."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

from jaxinc.data.images.listing import has_image_suffix
from jaxinc.data.labels.image_lookup import ImageLookup
from jaxinc.data.labels.table_columns import (
    IMAGE_COLUMN_NAMES,
    LABEL_COLUMN_NAMES,
    PATH_COLUMN_NAMES,
    SAMPLE_ROW_COUNT,
)
from jaxinc.data.labels.table_options import IMAGE_DIRECTORY_OPTION, TableOptions
from jaxinc.data.labels.table_rows import Table, TableRow, normalize_column_name, parse_rows
from jaxinc.utils.errors import InputError

# Returns the index of the first data row of a sample, or None if it recognizes none.
type _StartFinder = Callable[[list[TableRow]], int | None]

DELIMITERS = ",;\t|"
_EXPECTED_FORMAT = 'It must have one row per image, with the columns "path" and "label".'


def infer_layout(file: Path, content: str, options: TableOptions, lookup: ImageLookup) -> Table:
    """Parse a table with the first delimiter that yields a known header, or rows of images.

    Args:
        file: The table's path.
        content: The table's text.
        options: Its column names identify the header.
        lookup: Recognizes the cells that denote images.

    Raises:
        InputError: If no delimiter yields such rows.
    """
    find_named_start = functools.partial(_find_start_by_options, options)
    find_searched_start = functools.partial(_find_start_by_search, lookup)
    strategies: list[tuple[str, _StartFinder]] = [
        (DELIMITERS, find_named_start),
        (DELIMITERS, _find_start_by_header),
        (DELIMITERS, functools.partial(_find_start_by_literal_path, lookup)),
        (DELIMITERS, find_searched_start),
        ("\t", functools.partial(_find_start_of_single_column, lookup)),
        (" ", find_named_start),
        (" ", find_searched_start),
    ]
    for delimiters, find_start in strategies:
        for delimiter in delimiters:
            sample = []
            with contextlib.suppress(InputError):
                sample = _parse_rows(file, content, delimiter, SAMPLE_ROW_COUNT)
            if sample and (start := find_start(sample)) is not None:
                if find_start not in (find_named_start, _find_start_by_header):
                    _reject_skipped_paths(file, sample[:start], lookup)
                return _create_table(file, _parse_rows(file, content, delimiter), start, delimiter)
    raise InputError(
        f"{file} is not a table of existing image files. {_EXPECTED_FORMAT} If the images are in "
        f"another directory, pass it as {IMAGE_DIRECTORY_OPTION}."
    )


def _create_table(file: Path, rows: list[TableRow], start: int, delimiter: str) -> Table:
    header = rows[start - 1] if start and sum(map(bool, rows[start - 1].cells)) > 1 else None
    if not (rows := rows[start:]):
        raise InputError(f"{file} has a header but no data rows. {_EXPECTED_FORMAT}")
    if delimiter == " ":
        for row in rows:
            if len(row.cells) != len((header or rows[0]).cells):
                raise InputError(
                    f"Line {row.line_number} of {file} has {len(row.cells)} values, unlike line "
                    f"{(header or rows[0]).line_number}. Each image must have one label. Quote any "
                    "value that contains a space."
                )
    return Table(file, header, rows, is_delimited=delimiter != " ")


def _parse_rows(
    file: Path, content: str, delimiter: str, max_count: int | None = None
) -> list[TableRow]:
    rows = parse_rows(file, content, delimiter, max_count)
    if delimiter != " ":
        return rows
    rows = [TableRow(row.line_number, list(filter(None, row.cells))) for row in rows]
    rows = [row for row in rows if row.cells[0] != "#"]
    has_spaces_in_paths = len({len(row.cells) for row in rows}) > 1 and all(
        len(row.cells) > 1 and has_image_suffix(row.cells[-2]) for row in rows
    )
    if has_spaces_in_paths:
        return [TableRow(number, [" ".join(cells[:-1]), cells[-1]]) for number, cells in rows]
    return rows


def _reject_skipped_paths(file: Path, rows: list[TableRow], lookup: ImageLookup) -> None:
    """Raise for a row that contains a path: it is a malformed data row, not a title or header."""
    for row in rows:
        is_header = len(row.cells) > 1 and row.find_columns(IMAGE_COLUMN_NAMES)
        has_path = any(
            ("/" in cell and not is_header) or lookup.is_literal_path(cell) for cell in row.cells
        )
        if has_path:
            raise InputError(
                f"Line {row.line_number} of {file} must have an image path and a label; got "
                f"{row.cells!r:.200}."
            )


def _find_start_by_options(options: TableOptions, rows: list[TableRow]) -> int | None:
    values = (str(value) for value in (options.path_column, options.label_column) if value)
    names = tuple(normalize_column_name(value) for value in values if not value.isdecimal())
    for index, row in enumerate(rows if names else []):
        if len(row.cells) > 1 and len(row.find_columns(names)) == len(names):
            return index + 1
    return None


def _find_start_by_header(rows: list[TableRow]) -> int | None:
    for index, row in enumerate(rows):
        if all(map(row.find_columns, (PATH_COLUMN_NAMES, LABEL_COLUMN_NAMES))):
            return index + 1
        if len(row.cells) > 1 and any(map(has_image_suffix, row.cells)):
            break
    return None


def _find_start_by_literal_path(lookup: ImageLookup, rows: list[TableRow]) -> int | None:
    if not any(lookup.is_literal_path(cell) for row in rows for cell in row.cells):
        return None
    for index, row in enumerate(rows):
        if len(row.cells) > 1 and any(
            has_image_suffix(cell) or lookup.is_literal_path(cell) for cell in row.cells
        ):
            return index
    return None


def _find_start_by_search(lookup: ImageLookup, rows: list[TableRow]) -> int | None:
    for index, row in enumerate(rows):
        if len(row.cells) < 2:
            continue
        is_as_wide_as_data = len(row.cells) >= len(rows[-1].cells)
        image_columns = row.find_columns(IMAGE_COLUMN_NAMES)
        # In the row "a.jpg photo", "photo" is a label rather than a column name.
        is_data = any(map(has_image_suffix, row.cells)) or (
            0 not in image_columns and lookup.has_match(row.cells[0])
        )
        if is_as_wide_as_data and image_columns and not is_data:
            return index + 1
        if any(has_image_suffix(cell) or lookup.has_match(cell) for cell in row.cells):
            # The first ids may be those of missing images.
            while index and _resembles_data(rows[index - 1], rows[index:]):
                index -= 1
            return index
    return None


def _resembles_data(row: TableRow, data_rows: list[TableRow]) -> bool:
    """Return whether `row` shares a value with the data, or has digits in its first cell."""
    if len(row.cells) != len(data_rows[0].cells) or not all(row.cells):
        return False
    return any(map(str.isdecimal, row.cells[0].removeprefix("Unnamed: 0"))) or any(
        cell == other.get_cell(column)
        for other in data_rows
        for column, cell in enumerate(row.cells)
    )


def _find_start_of_single_column(lookup: ImageLookup, rows: list[TableRow]) -> int | None:
    if any(len(row.cells) > 1 for row in rows):
        return None
    if rows[0].find_columns(IMAGE_COLUMN_NAMES):
        return 1
    cells = (row.cells[0] for row in rows)
    has_image = any(lookup.is_literal_path(cell) or lookup.has_match(cell) for cell in cells)
    return 0 if has_image else None

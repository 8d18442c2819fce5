"""Selecting the column of a table that denotes the images, and the columns that label them."""

import re

from jaxinc.data.images.listing import has_image_suffix
from jaxinc.data.labels.image_lookup import ImageLookup
from jaxinc.data.labels.table_options import (
    IMAGE_DIRECTORY_OPTION,
    LABEL_COLUMN_OPTION,
    PATH_COLUMN_OPTION,
    TableOptions,
)
from jaxinc.data.labels.table_rows import MissingLabelsError, Table, normalize_column_name
from jaxinc.utils.errors import InputError

# Normalized column names, in order of preference.
PATH_COLUMN_NAMES = ("path", "filepath", "imagepath", "file", "filename", "image", "photo")
LABEL_COLUMN_NAMES = ("label", "class", "classname", "category", "labels")
_IMAGE_ID_COLUMN_NAMES = ("imageid", "imagename", "img", "imgid", "imgname", "photoid", "idcode")
IMAGE_COLUMN_NAMES = (*PATH_COLUMN_NAMES, *_IMAGE_ID_COLUMN_NAMES, "id")
SAMPLE_ROW_COUNT = 20
ONE_HOT_VALUES = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
_MAX_ID_SAMPLE_COUNT = 1000
# The names that pandas gives to a saved index.
_INDEX_COLUMN_NAME = re.compile(r"|Unnamed: \d+")
_MASK_COLUMN_NAME = re.compile(r".*mask.*|seg.*")
_ROBOFLOW_FILE_NAME = "_classes.csv"
_NON_LABEL_COLUMN_NAME = re.compile(
    r"(text|caption|prompt|description|split|fold|width|height|url|date|mask.*|.*filename)s?"
)


def select_path_column(table: Table, options: TableOptions, lookup: ImageLookup) -> int:
    """Return the index of the column of image paths or ids.

    Raises:
        InputError: If no column or several columns match the images.
    """
    if options.path_column is not None:
        if (column := _find_column(table, str(options.path_column))) is None:
            raise InputError(_describe_unknown(table, PATH_COLUMN_OPTION, options.path_column))
        return column
    sample, named_columns = table.rows[:SAMPLE_ROW_COUNT], table.find_columns(PATH_COLUMN_NAMES)
    all_columns = list(range(len((table.header or table.rows[0]).cells)))
    mask_columns = [c for c in all_columns if _has_name(table, c, _MASK_COLUMN_NAME)]
    image_cells = (
        row.get_cell(c) for c in table.find_columns(IMAGE_COLUMN_NAMES) for row in sample
    )
    if mask_columns and any(map(lookup.has_match, image_cells)):
        all_columns = [column for column in all_columns if column not in mask_columns]
    # Another column may contain directories or bare file names, so prefer one of existing files.
    for column in (*named_columns, *all_columns):
        if any(lookup.is_literal_path(row.get_cell(column)) for row in sample):
            return column

    def list_ids(column: int) -> list[str]:
        return [row.get_cell(column) for row in table.rows[:_MAX_ID_SAMPLE_COUNT]]

    def has_unique_matches(column: int) -> bool:
        cells = list_ids(column)
        return 2 * sum(map(lookup.has_match, set(cells))) > len(cells)

    excluded = {*table.find_columns(LABEL_COLUMN_NAMES), *_list_index_columns(table)}
    label_column = _find_column(table, str(options.label_column)) if options.label_column else None
    columns = [c for c in all_columns if c not in excluded and c != label_column]
    # The integers of any column may match numbered files, so names and extensions come first.
    candidates = (
        [c for c in columns if any(has_image_suffix(row.get_cell(c)) for row in sample)]
        or named_columns
        or table.find_columns(_IMAGE_ID_COLUMN_NAMES)
        or (columns if len(columns) == 1 else list(filter(has_unique_matches, columns)))
        or table.find_columns(("id",))
    )
    if len(candidates) > 1:
        matching = [c for c in candidates if any(map(lookup.has_match, list_ids(c)))]
        candidates = matching or candidates
    if len(candidates) != 1:
        raise InputError(
            f"Cannot determine which column of {table.file} denotes the images. Pass one of "
            f"{table.format_columns(candidates or all_columns)} as {PATH_COLUMN_OPTION}, or their "
            f"directory as {IMAGE_DIRECTORY_OPTION}."
        )
    return candidates[0]


def select_label_columns(
    table: Table, options: TableOptions, path_column: int, is_literal_csv: bool
) -> list[int]:
    """Return the index of the label column, or the indices of several one-hot columns.

    Args:
        table: The table.
        options: Its `label_column` takes precedence.
        path_column: The index of the path column.
        is_literal_csv: Whether it is a CSV of literal paths, which takes the first of
            `LABEL_COLUMN_NAMES` even if it has several.

    Returns:
        The indices. They are empty if the table has only paths.

    Raises:
        InputError: If several columns may contain the labels.
    """
    if options.label_column is not None:
        return _parse_label_option(table, str(options.label_column), path_column)
    if is_roboflow_table(table, path_column):
        return _list_other_columns(table, path_column)
    named_columns = table.find_columns(LABEL_COLUMN_NAMES)
    if named_columns and is_literal_csv:
        return named_columns[:1]
    columns = _list_other_columns(table, path_column)
    is_metadata = all(_has_name(table, column, _NON_LABEL_COLUMN_NAME) for column in columns)
    if len(columns) == 1 and is_literal_csv and not is_metadata:
        return columns
    excluded = {*(table.metadata_columns or ()), *_list_index_columns(table)}
    columns = [column for column in columns if column not in excluded]
    # In a table of only 0 and 1, "label" may be the labels, or the name of a one-hot class.
    is_binary = len(columns) > 1 and _is_one_hot(table, columns)
    if is_binary and not named_columns:
        return columns
    if named_columns and table.metadata_columns is None and not is_binary:
        # A repeated name is ambiguous too.
        names = (normalize_column_name(table.get_column_name(column)) for column in columns)
        columns = [c for c, name in zip(columns, names, strict=True) if name in LABEL_COLUMN_NAMES]
    if not columns:
        return []
    problem = (
        f"Cannot determine which column of {table.file} has the labels. Pass one of "
        f"{table.format_columns(columns)} as {LABEL_COLUMN_OPTION} or, for one-hot columns, all of "
        "their names separated by commas."
    )
    if all(_has_name(table, column, _NON_LABEL_COLUMN_NAME) for column in columns):
        raise MissingLabelsError(problem)
    if len(columns) > 1:
        raise InputError(problem)
    return columns


def is_roboflow_table(table: Table, path_column: int) -> bool:
    """Return whether `table` is Roboflow's export, which has a one-hot column for each class."""
    return table.file.name == _ROBOFLOW_FILE_NAME and _is_one_hot(
        table, _list_other_columns(table, path_column)
    )


def _list_other_columns(table: Table, path_column: int) -> list[int]:
    used_columns = {column for row in table.rows for column, cell in enumerate(row.cells) if cell}
    return sorted(used_columns - {path_column})


def _has_name(table: Table, column: int, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.fullmatch(normalize_column_name(table.get_column_name(column))))


def _is_one_hot(table: Table, columns: list[int]) -> bool:
    """Return whether the columns have names, and contain only 0 and 1."""
    if table.header is None or table.metadata_columns is not None or not columns:
        return False
    rows = (row for row in table.rows if row.cells != table.header.cells)
    cells = (row.get_cell(column).lower() for row in rows for column in columns)
    return all(not cell or cell in ONE_HOT_VALUES for cell in cells)


def _list_index_columns(table: Table) -> list[int]:
    return [0] if _INDEX_COLUMN_NAME.fullmatch(table.get_column_name(0)) else []


def _parse_label_option(table: Table, value: str, path_column: int) -> list[int]:
    is_list = "," in value and value not in (table.header.cells if table.header else [])
    columns = []
    for name in value.split(",") if is_list else [value]:
        if (column := _find_column(table, name.strip())) is None:
            raise MissingLabelsError(_describe_unknown(table, LABEL_COLUMN_OPTION, name))
        columns.append(column)
    if path_column in columns:
        raise InputError(
            f"{LABEL_COLUMN_OPTION} must differ from the path column of {table.file}; got "
            f"{value!r}. Pass another column, or {PATH_COLUMN_OPTION}."
        )
    return columns


def _find_column(table: Table, name: str) -> int | None:
    """Return the index of the only column with an exact name, a normalized name, or a number."""
    names = table.header.cells if table.header else []
    key = normalize_column_name(name)
    columns = [column for column, cell in enumerate(names) if cell == name] or [
        column for column, cell in enumerate(names) if key and normalize_column_name(cell) == key
    ]
    if len(columns) > 1:
        raise InputError(
            f"{table.file} has {len(columns)} columns named {name!r}. Pass the number of one, such "
            f"as {columns[0] + 1}."
        )
    if not columns and name.isdecimal() and 1 <= int(name) <= len(names or table.rows[0].cells):
        return int(name) - 1
    return columns[0] if columns else None


def _describe_unknown(table: Table, option: str, value: str | int) -> str:
    columns = list(range(len((table.header or table.rows[0]).cells)))
    return (
        f"{option} must be a column of {table.file}: one of {table.format_columns(columns)}; got "
        f"{value!r}."
    )

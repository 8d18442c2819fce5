"""Detecting a table that labels a directory's images differently from its subdirectories."""

import collections
import contextlib
import csv
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from jaxinc.data.images import listing
from jaxinc.utils import text

_TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".txt", ".json")
_BINARY_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".mat")
_SAMPLE_BYTES, _MAX_COLUMNS, _MAX_TABLES_PER_DIRECTORY = 2**20, 30, 20
_LABEL_NAME = re.compile(
    r"label|annotations|class|categor|truth|target|choice|species|breed|diagnos", re.IGNORECASE
)
_DATASET_FILE_NAME = re.compile(rf"{_LABEL_NAME.pattern}|train|test|val|meta", re.IGNORECASE)
_NON_LABEL_COLUMN_NAME = re.compile(
    r"(.*[\W_])?(licen[cs]e|author|photographer|credit|copyright|source|url|width|height|size"
    r"|split|date|time|camera|rating|format|note|comment|caption)s?",
    re.IGNORECASE,
)
# Directory names that denote storage rather than a class, such as images/ or batch_2/.
CONTAINER_NAME = re.compile(
    r"(.*[\W_])?(images?|imgs?|photos?|pictures?|pics|jpe?gs?|data|files|all|unsorted|train|test"
    r"|val|batch|part|fold|set|shard|chunk|session|day)[\W_]*\d*",
    re.IGNORECASE,
)
_PREDICTION_COLUMN_NAMES = {"probability", "known", "top"}


class _DirectoryLookup(NamedTuple):
    # Maps an image's name, stem and parent/name to the top-level directories that contain it.
    directories: dict[str, set[str]]
    image_count: int

    def find_directories(self, cell: str) -> set[str]:
        """Return the names of the directories that contain the image that `cell` denotes."""
        parts = cell.replace("\\", "/").split("/")
        return self.directories.get("/".join(parts[-2:])) or self.directories.get(parts[-1], set())


def find_label_table(root: Path, directories: Sequence[Path]) -> Path | None:
    """Return a table whose labels contradict the names of `directories`, or None.

    Args:
        root: The parent of `directories`. It, its parent and `directories` are searched.
        directories: The presumed class directories.
    """
    tables = _list_tables(root)
    # A class directory may contain a text file per image, so its tables are filtered by name.
    for directory in directories:
        tables += _list_tables(directory, _DATASET_FILE_NAME)
    with contextlib.suppress(OSError):
        parent_tables = _list_tables(root.absolute().parent, _DATASET_FILE_NAME)
        tables += [table for table in parent_tables if table.suffix.lower() in _TEXT_SUFFIXES]
    if not tables:
        return None
    lookup = _build_directory_lookup(directories)
    has_containers = all(CONTAINER_NAME.fullmatch(directory.name) for directory in directories)
    for table in tables:
        # If this is false, only a column with a name such as "label" is considered.
        expects_labels = has_containers or bool(_LABEL_NAME.search(table.stem))
        if table.suffix.lower() in _BINARY_SUFFIXES:
            if expects_labels:
                return table
        elif _has_conflicting_labels(table, lookup, expects_labels):
            return table
    return None


def _list_tables(directory: Path, name_pattern: re.Pattern[str] | None = None) -> list[Path]:
    tables = [
        path
        for path in (listing.list_entries(directory) if directory.is_dir() else [])
        if path.name.lower().endswith(_TEXT_SUFFIXES + _BINARY_SUFFIXES)
        and (name_pattern is None or name_pattern.search(path.stem))
        and path.is_file()
    ]
    return tables[:_MAX_TABLES_PER_DIRECTORY]


def _build_directory_lookup(directories: Sequence[Path]) -> _DirectoryLookup:
    names_by_key, image_count = collections.defaultdict(set), 0
    for directory in filter(Path.is_dir, directories):
        for file in listing.find_images(directory):
            image_count += 1
            for key in (file.name, file.stem, "/".join(file.parts[-2:])):
                names_by_key[key].add(directory.name)
    return _DirectoryLookup(names_by_key, image_count)


def _has_conflicting_labels(table: Path, lookup: _DirectoryLookup, expects_labels: bool) -> bool:
    try:
        with table.open("rb") as stream:
            sample = str(charset_normalizer.from_bytes(stream.read(_SAMPLE_BYTES)).best() or "")
    except OSError:
        return False
    rows = [row[:_MAX_COLUMNS] for row in _parse_rows(sample, table.suffix.lower()) if row]
    if not rows:  # JSON of another structure, such as COCO's.
        names = set(re.findall(r'"([^"]+\.\w+)"', sample))
        return expects_labels and sum(bool(lookup.find_directories(name)) for name in names) > 1
    if _PREDICTION_COLUMN_NAMES.issubset(rows[0]):
        return False

    columns = list(itertools.zip_longest(*rows, fillvalue=""))
    matches = [list(map(lookup.find_directories, column)) for column in columns]
    # Small integers in any column match the stems of numbered files, so count distinct matches.
    image_column = max(
        range(len(columns)),
        key=lambda column: len(set(itertools.compress(columns[column], matches[column]))),
    )
    directories = list(filter(None, matches[image_column]))
    if len(directories) < max(2, min(len(rows) / 10, lookup.image_count / 2)):
        return False
    del columns[image_column]
    cells_by_name = {
        column[0]: list(itertools.compress(column, matches[image_column])) for column in columns
    }
    candidates = [
        labels for column_name, labels in cells_by_name.items() if _LABEL_NAME.search(column_name)
    ]
    if not candidates and expects_labels:
        categorical = (
            labels
            for column_name, labels in cells_by_name.items()
            if len(set(labels)) <= (len(labels) + 1) / 2
            and not _NON_LABEL_COLUMN_NAME.fullmatch(column_name)
        )
        candidates = [labels for labels in categorical if len(set(labels)) > 1]
        return not all(
            _is_consistent_with_directories(labels, directories) for labels in candidates
        )
    return bool(candidates) and not any(
        _is_consistent_with_directories(labels, directories) for labels in candidates
    )


def _is_consistent_with_directories(labels: Sequence[str], directories: Sequence[set[str]]) -> bool:
    """Return whether most labels are the directory names, or each directory has one number."""
    pairs = list(zip(labels, directories, strict=True))
    matching_count = sum(
        text.normalize_label(label) in map(text.normalize_label, names) for label, names in pairs
    )
    if matching_count > len(labels) / 2:
        return True
    # A file name that occurs in several directories is ambiguous, so it is ignored.
    distinct_pairs = {(label, min(names)) for label, names in pairs if len(names) == 1}
    is_constant_by_directory = len({name for _, name in distinct_pairs}) == len(distinct_pairs)
    has_containers = all(CONTAINER_NAME.fullmatch(name) for names in directories for name in names)
    return is_constant_by_directory and all(map(str.isdecimal, labels)) and not has_containers


def _parse_rows(sample: str, suffix: str) -> Iterator[list[str]]:
    """Yield the header, if there is one, and then the rows. `sample` may end within a row."""
    with contextlib.suppress(ValueError, csv.Error, RecursionError):
        if suffix in (".json", ".jsonl"):
            lines = sample.splitlines()
            records: Any = json.loads(sample) if suffix == ".json" else map(json.loads, lines)
            if isinstance(records, dict):  # A mapping from file name to label.
                is_flat = all(isinstance(value, str | int) for value in records.values())
                records = [
                    {"file": key, "value": value} for key, value in records.items() if is_flat
                ]
            for index, record in enumerate(records if isinstance(records, list | map) else []):
                if isinstance(record, dict):
                    yield from [list(record)] if index == 0 else []
                    yield list(map(str, record.values()))
            return
        delimiter = max(",;\t|", key=sample.count)
        delimiter = delimiter if 2 * sample.count(delimiter) >= sample.count("\n") else " "
        rows = csv.reader(sample.splitlines(), delimiter=delimiter, skipinitialspace=True)
        yield from ([cell.strip() for cell in row] for row in rows if any(row))

"""`Table`: the rows and columns to which every label file format is converted."""

import csv
import io
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from jaxinc.utils.errors import InputError


class MissingLabelsError(InputError):
    """A table lists images but has no labels, like the test table of a competition."""


class TableRow(NamedTuple):
    """A non-empty row, with the number of its last line in the file and its stripped cells."""

    line_number: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        """Return the cell at the index `column`, or an empty string if the row is shorter."""
        return self.cells[column] if column < len(self.cells) else ""

    def find_columns(self, names: tuple[str, ...]) -> list[int]:
        """Return the index of each of `names` in a header, ignoring case and punctuation."""
        normalized = list(map(normalize_column_name, self.cells))
        return [normalized.index(name) for name in names if name in normalized]


class Table(NamedTuple):
    """A parsed label file.

    Attributes:
        file: The file's path.
        header: The column names, if there are any.
        rows: The data rows, of which there is at least one.
        is_delimited: Whether it is CSV, with any delimiter other than a space.
        row_noun: What `TableRow.line_number` counts, for error messages.
        metadata_columns: In a Label Studio export, the columns that are not annotations.
        image_directory: The directory of the images, if the format defines it.
    """

    file: Path
    header: TableRow | None
    rows: list[TableRow]
    is_delimited: bool = False
    row_noun: str = "Line"
    metadata_columns: frozenset[int] | None = None
    image_directory: Path | None = None

    def find_columns(self, names: tuple[str, ...]) -> list[int]:
        """Return the index of each of the normalized `names` that the header has."""
        return self.header.find_columns(names) if self.header else []

    def get_column_name(self, column: int) -> str:
        """Return the name of the column at an index or, without a header, its number from 1."""
        return self.header.get_cell(column) if self.header else str(column + 1)

    def format_columns(self, columns: list[int]) -> str:
        """Return the names of `columns`, truncated for an error message."""
        return f"{', '.join(repr(self.get_column_name(column)) for column in columns):.200}"

    def format_location(self, row: TableRow) -> str:
        """Return the start of an error message about `row`, such as "Line 2 of labels.csv"."""
        return f"{self.row_noun} {row.line_number} of {self.file}"


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.lower())


def parse_rows(
    file: Path, content: str, delimiter: str, max_count: int | None = None
) -> list[TableRow]:
    """Parse the first `max_count` non-empty rows of `content`, which is the text of `file`."""
    lines = io.StringIO(content, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = (TableRow(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    try:
        return list(itertools.islice((row for row in rows if any(row.cells)), max_count))
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} of {file} is not valid CSV ({error}).") from None


def list_lines(content: str) -> list[tuple[int, str]]:
    """Return the number and the stripped text of each non-empty line."""
    lines = enumerate(map(str.strip, io.StringIO(content, newline=None)), 1)
    return [(number, line) for number, line in lines if line]

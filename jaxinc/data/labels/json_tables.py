"""Converting JSON and JSON Lines to a `Table`."""

import json
from pathlib import Path
from typing import Any

from jaxinc.data.labels import label_studio
from jaxinc.data.labels.table_rows import Table, TableRow, list_lines
from jaxinc.utils.errors import InputError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MAX_KEY_COUNT = 2000
_EXPECTED_FORMAT = 'It must have one object per image, such as {"path": "1.jpg", "label": "cat"}.'
# Numbers keep their spelling, as in CSV.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def is_json(file: Path, content: str) -> bool:
    """Return whether `content`, which is the text of `file`, is to be parsed as JSON."""
    return file.suffix.lower() in JSON_SUFFIXES and content.lstrip().startswith(("{", "["))


def parse_json_table(file: Path, content: str) -> Table:
    """Parse JSON Lines, an array of objects, or one object that maps between images and labels.

    Raises:
        InputError: If `content` is invalid, or has another structure.
    """
    records, row_noun = _parse_records(file, content)
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{row_noun} {number} of {file} is not an object. {_EXPECTED_FORMAT}")
    data_keys = None
    if records and label_studio.is_task(records[0][1]):
        records, data_keys = label_studio.flatten_tasks(file, records)
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    if not 0 < len(keys) <= _MAX_KEY_COUNT:
        raise InputError(f"{file} has {len(keys):,} distinct keys. {_EXPECTED_FORMAT}")
    rows = [
        TableRow(number, [_format_value(record.get(key)) for key in keys])
        for number, record in records
    ]
    table = Table(file, TableRow(0, keys), rows, row_noun=row_noun)
    if data_keys is None:
        return table
    columns = frozenset(column for column, key in enumerate(keys) if key in data_keys)
    return table._replace(metadata_columns=columns)


def _parse_records(file: Path, content: str) -> tuple[list[tuple[int, Any]], str]:
    """Return the numbered records, and the noun for what their numbers count."""
    if content.lstrip().startswith("["):
        return list(enumerate(_parse_value(file, content), 1)), "Record"
    lines = list_lines(content)
    has_object_per_line = len(lines) > 1 and lines[0][1].endswith("}") and lines[1][1][0] == "{"
    if file.suffix.lower() != ".json" or has_object_per_line:
        return [(number, _parse_value(file, line, number)) for number, line in lines], "Line"
    mapping = _parse_value(file, content)
    if label_studio.is_task(mapping):
        return [(1, mapping)], "Record"
    records = [
        {"key": key, "value": value}
        for key, values in mapping.items()
        for value in (values if isinstance(values, list) else [values])
    ]
    if any(isinstance(record["value"], dict | list) for record in records):
        raise InputError(f"{file} has nested objects, such as COCO's. {_EXPECTED_FORMAT}")
    return list(enumerate(records, 1)), "Entry"


def _parse_value(file: Path, content: str, first_line_number: int = 1) -> Any:
    try:
        return _DECODER.decode(content)
    except json.JSONDecodeError as error:
        line_number = first_line_number + error.lineno - 1
        raise InputError(f"Line {line_number} of {file} is not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise InputError(f"{file} is nested too deeply. {_EXPECTED_FORMAT}") from None


def _format_value(value: Any) -> str:
    """Return a cell. A list of one string is that string, and other containers remain JSON."""
    if isinstance(value, list) and len(value) <= 1 and all(isinstance(v, str) for v in value):
        value = "".join(value)
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return json.dumps(value, ensure_ascii=False)

"""Parsing overrides from `name=value` assignments and from TOML files."""

import collections.abc
import contextlib
import dataclasses
import datetime
import os
import re
import tomllib
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import charset_normalizer

from jaxinc.core.learner import LEARNERS
from jaxinc.core.readout import READOUTS
from jaxinc.recipes import annotations
from jaxinc.recipes.registry import RECIPES
from jaxinc.utils.errors import InputError

_NAME_PATTERN = re.compile(r"[A-Za-z_][\w-]*(\.[\w-]+)*")
_TOKEN_PATTERN = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", re.DOTALL)
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_MAX_CONFIG_BYTES = 10**6


def parse_assignments(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """Parse the values of `--set`.

    Args:
        assignments: Strings of the form `name=value`. A value has TOML syntax, except that a bare
            word is a string and `none` is None. Values separated by commas are a sweep.

    Returns:
        The list of values for each name. If a name is repeated, the last assignment applies.

    Raises:
        InputError: If an assignment is malformed.

    Example:
        >>> parse_assignments(["temperature=1,2", "decay_boundaries=[0.5,0.8]", "optimizer=adam"])
        {'temperature': [1, 2], 'decay_boundaries': [[0.5, 0.8]], 'optimizer': ['adam']}
    """
    result = {}
    for assignment in assignments:
        name, separator, text = (part.strip() for part in assignment.partition("="))
        if not separator or not _NAME_PATTERN.fullmatch(name):
            raise InputError(f"An override must have the form name=value; got {assignment!r}.")
        try:
            result[name] = [_parse_value(item) for item in _split_items(text)]
        except ValueError:
            raise InputError(
                f"{name} must be a value such as 0.5, true, adam or [1,2], or several values "
                f"separated by commas; got {text!r}."
            ) from None
    return result


def read_config(
    path: str | os.PathLike[str], list_valued_names: Collection[str] = ("task_sizes",)
) -> dict[str, list[Any]]:
    """Read overrides from a TOML file.

    Nested tables give dotted names, and the string "none" is None. An array is a sweep, except
    that a flat array is one value for a name that takes a list.

    Args:
        path: The file, in UTF-8, UTF-16 or UTF-32.
        list_valued_names: The names that take a list, besides the options of registered methods.

    Returns:
        The list of values for each name, as from `parse_assignments`.

    Raises:
        InputError: If the file cannot be read, is not valid TOML, or has an empty sweep.
    """
    file = Path(path).expanduser()
    try:
        document = tomllib.loads(_read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not valid TOML: {error}.") from None
    list_names, result = {*list_valued_names, *_find_list_valued_names()}, {}
    for name, value in _flatten_tables(document):
        is_sweep = isinstance(value, list)
        if is_sweep and name.rpartition(".")[2] in list_names:
            is_sweep = any(isinstance(element, list) for element in value)
        if is_sweep and not value:
            raise InputError(f"{name} in {file} must have at least one value; got [].")
        values = value if is_sweep else [value]
        result[name] = [None if _is_none(element) else element for element in values]
    return result


def _is_none(value: Any) -> bool:
    return isinstance(value, str) and value.lower() == "none"


def _split_items(text: str) -> list[str]:
    """Split at the commas that are outside quotes, brackets and braces."""
    items, depth = [""], 0
    for token in _TOKEN_PATTERN.findall(text):
        depth += (token in "[{") - (token in "]}")
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items]


def _parse_value(text: str) -> Any:
    """Parse one value, or raise `ValueError`."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        document = tomllib.loads(f"value = [{text}]")  # The brackets rule out a comment.
        if len(document) == len(document["value"]) == 1:
            (value,) = document["value"]
            return text if isinstance(value, datetime.date | datetime.time) else value
    if text.startswith("[") and text.endswith("]"):
        return [_parse_value(item) for item in _split_items(text[1:-1])]
    if text.startswith("{") and text.endswith("}"):
        pairs = (item.split("=", 1) for item in _split_items(text[1:-1]))
        return {key.strip(): _parse_value(value.strip()) for key, value in pairs}
    if not text or re.search(r"""[][{}"'\n]""", text):
        raise ValueError(text)
    return None if _is_none(text) else text


def _read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the config file {file} ({error.strerror}).") from None
    if len(content) > _MAX_CONFIG_BYTES:
        raise InputError(f"The config file {file} must be at most {_MAX_CONFIG_BYTES:,} bytes.")
    encodings = _WIDE_ENCODINGS if b"\0" in content else ["utf_8"]
    match = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1).best()
    if match is None:
        raise InputError(f"The config file {file} is not Unicode text. Save it as UTF-8.")
    return str(match).removeprefix("\ufeff")


def _flatten_tables(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_tables(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _find_list_valued_names() -> set[str]:
    """Return the names of the sequence fields of all registered options classes and parts."""
    pending: list[type] = [recipe.options_class for recipe in RECIPES.values()]
    pending += [*LEARNERS.values(), *READOUTS.values()]
    names, visited = set(), set(pending)
    while pending:
        for name, annotation in annotations.get_field_annotations(pending.pop()).items():
            members = annotations.list_union_members(annotation)
            if any(map(_is_sequence_type, members)):
                names.add(name)
            arguments = [argument for member in members for argument in typing.get_args(member)]
            members += [m for x in arguments for m in annotations.list_union_members(x)]
            parts = {m for m in members if isinstance(m, type) and dataclasses.is_dataclass(m)}
            pending += parts - visited
            visited |= parts
    return names


def _is_sequence_type(annotation: Any) -> bool:
    origin = typing.get_origin(annotation) or annotation
    return origin in (tuple, list, set, frozenset, collections.abc.Sequence)

"""Writing report files. An existing file is replaced only if an earlier report wrote it."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from jaxinc.storage import json_io
from jaxinc.storage.paths import resolve_path
from jaxinc.utils.errors import InputError

# Identifies the files of earlier reports, so it must not change.
GENERATED_MARKER = "Written by jaxinc's reports"
# CSV has no comment syntax, so those files are identified by their header.
_CSV_HEADER_PREFIX = b"data,protocol,method,backbone,readout,"
_MARKER_SEARCH_BYTES = 1024


def resolve_page_path(path: str | os.PathLike[str], sibling_suffixes: Iterable[str] = ()) -> Path:
    """Return the absolute path of a page, after checking that it can be written.

    Args:
        path: The page's path.
        sibling_suffixes: The suffixes of other files to check, with the same stem.

    Raises:
        InputError: If `path` does not end in .html, or any file is unwritable or not from an
            earlier report.
    """
    file = resolve_path(path)
    if file.suffix.lower() not in (".html", ".htm") or os.fspath(path).endswith(os.sep):
        raise InputError(f"A report needs a path that ends in .html; got {os.fspath(path)!r}.")
    _require_writable([file, *map(file.with_suffix, sibling_suffixes)])
    return file


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write each file atomically, in order, after checking all of them.

    Raises:
        InputError: If any file is unwritable, or exists and is not from an earlier report.
    """
    _require_writable(contents)
    for file, content in contents.items():
        json_io.write_bytes(file, content.encode() if isinstance(content, str) else content)


def _require_writable(files: Iterable[Path]) -> None:
    for file in files:
        if not file.parent.is_dir():
            raise InputError(f"There is no directory {file.parent}. Create it, or choose another.")
        if not os.access(file.parent, os.W_OK):
            raise InputError(f"Cannot write in {file.parent}. Choose another directory.")
        if os.path.lexists(file) and not (file.is_file() and _is_replaceable(file)):
            raise InputError(
                f"{file} exists, and is not from an earlier report. Move it, or use another path."
            )


def _is_replaceable(file: Path) -> bool:
    with file.open("rb") as stream:
        prefix = stream.read(_MARKER_SEARCH_BYTES)
    return (
        not prefix or GENERATED_MARKER.encode() in prefix or prefix.startswith(_CSV_HEADER_PREFIX)
    )

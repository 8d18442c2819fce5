"""Atomic file writes, and JSON records with a format version and a checksum.

A record is a dataclass, stored under its JSON keys (see `jaxinc.utils.config.stored_as`). Only
typed reads and writes import pydantic, so `read_json` starts quickly.
"""

import collections
import contextlib
import errno
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from jaxinc.utils import hashing
from jaxinc.utils.errors import CheckpointError, InputError, UnregisteredNameError

FORMAT_VERSION = 4
_TEMPORARY_SUFFIX = ".unfinished"
_UNKNOWN_KEY_ERRORS = ("unexpected_keyword_argument", "extra_forbidden")


def get_temporary_path(file: Path) -> Path:
    """Return the path that `write_bytes` writes before it renames that to `file`."""
    return file.with_name(file.name + _TEMPORARY_SUFFIX)


def write_bytes(file: Path, content: bytes | bytearray) -> None:
    """Replace `file` atomically, after verifying the written bytes.

    Raises:
        OSError: If the write or the verification fails. `file` is then unchanged.
    """
    temporary_file = get_temporary_path(file)
    try:
        with temporary_file.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if temporary_file.read_bytes() != content:
            raise OSError(errno.EIO, "The bytes read back differ from those written", str(file))
        temporary_file.replace(file)
    finally:
        temporary_file.unlink(missing_ok=True)


def write_json(file: Path, content: Any) -> None:
    """Replace `file` atomically with plain JSON, without a version or a checksum."""
    write_bytes(file, f"{json.dumps(content, indent=1, allow_nan=False)}\n".encode())


def to_json(record: Any) -> dict[str, Any]:
    """Convert a dataclass to JSON values, under its stored keys."""
    from jaxinc.utils.config import dump_config

    return dump_config(record)


def write_record(file: Path, record: Any) -> None:
    """Replace `file` atomically with a dataclass, the format version and a checksum."""
    content = {"format_version": FORMAT_VERSION, **to_json(record)}
    write_json(file, {**content, "checksum": _compute_checksum(content)})


def read_record[Record](
    file: Path,
    record_type: type[Record],
    upgrade: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> Record:
    """Read and validate a file that `write_record` wrote.

    Each `kind` is resolved through a registry, so the content never selects a module to import.

    Args:
        file: The JSON file.
        record_type: The dataclass to return. Unknown keys are rejected at every depth.
        upgrade: Converts the content, which includes "format_version", to the current keys. It
            must drop or translate every other obsolete key.

    Raises:
        CheckpointError: If the file is damaged, requires a plugin that is not loaded, or was
            written by a newer version.
    """
    import pydantic

    from jaxinc.utils.config import get_type_adapter

    content, adapter = read_json(file), get_type_adapter(cast(Any, record_type))
    with translate_schema_errors(file):
        content = upgrade(content)
        fields = {key: value for key, value in content.items() if key != "format_version"}
        try:
            return adapter.validate_python(fields, extra="forbid")
        except pydantic.ValidationError as error:
            raise _create_validation_error(file, error.errors()) from error


def read_json(file: Path) -> dict[str, Any]:
    """Return a record's JSON content without its checksum, after verifying that checksum.

    Raises:
        CheckpointError: If the file is damaged, or its format is newer than `FORMAT_VERSION`.
    """
    try:
        content = dict(json.loads(file.read_bytes()))
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise CheckpointError(
                f"{file} was written by a newer jaxinc: its format_version is {version}, and the "
                f"maximum supported is {FORMAT_VERSION}. Upgrade jaxinc to open it."
            )
        if content.pop("checksum") != _compute_checksum(content):
            raise ValueError("its checksum does not match")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise CheckpointError(
            f"{file} is damaged ({_describe_exception(error)}). Restore it from a backup, or start "
            "again in a new directory."
        ) from error
    return content


@contextlib.contextmanager
def translate_schema_errors(file: Path) -> Iterator[None]:
    """Report a failure to interpret a verified record as a version mismatch, not as damage."""
    try:
        yield
    except UnregisteredNameError as error:
        raise _create_plugin_error(file, error) from error
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise _create_version_error(file, _describe_exception(error)) from error


def contains_visible_files(directory: Path) -> bool:
    """Return whether `directory` has entries other than hidden files and interrupted writes."""
    names = [path.name for path in directory.iterdir()] if directory.exists() else []
    return any(not name.startswith(".") and not name.endswith(_TEMPORARY_SUFFIX) for name in names)


def describe_differences(old: Any, new: Any, name: str = "") -> list[str]:
    """Describe each difference between two JSON values, with `name` as the prefix of the keys.

    Example:
        >>> describe_differences({"recipe": {"epochs": 2}}, {"recipe": {"epochs": 5}})
        ['recipe.epochs was 2 and is now 5']
    """
    if isinstance(old, dict) and isinstance(new, dict):
        return [
            difference
            for key in {**old, **new}
            for difference in describe_differences(
                old.get(key), new.get(key), f"{name}.{key}".lstrip(".")
            )
        ]
    return [] if old == new else [f"{name} was {json.dumps(old)} and is now {json.dumps(new)}"]


def _compute_checksum(content: Any) -> str:
    return hashing.hash_leaves([("", json.dumps(content, sort_keys=True))])


def _describe_exception(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"missing key {error}"
    return str(error).partition("\n")[0].removesuffix(".")


def _create_validation_error(file: Path, details: Sequence[Mapping[str, Any]]) -> CheckpointError:
    causes = [detail.get("ctx", {}).get("error") for detail in details]
    for cause in causes:
        if isinstance(cause, UnregisteredNameError):
            return _create_plugin_error(file, cause)
    for cause in causes:
        if isinstance(cause, InputError):
            return _create_version_error(file, _describe_exception(cause))
    # A union reports the errors of every member. The member with the fewest is the closest match.
    error_counts = collections.Counter(detail["loc"][:-1] for detail in details)
    detail = min(details, key=lambda detail: error_counts[detail["loc"][:-1]])
    # Parts with brackets are pydantic's labels of validators, not keys.
    key = ".".join(str(part) for part in detail["loc"] if "[" not in str(part))
    if detail["type"] in _UNKNOWN_KEY_ERRORS:
        return _create_version_error(file, f"unknown key {key!r}")
    if detail["type"] == "missing":
        return _create_version_error(file, f"missing key {key!r}")
    value = repr(detail["input"])[:80]
    return _create_version_error(file, f"unsupported value {value} of {key!r}: {detail['msg']}")


def _create_plugin_error(file: Path, cause: UnregisteredNameError) -> CheckpointError:
    return CheckpointError(
        f"{file} requires the {cause.category} {cause.name!r}, which is not registered. Load its "
        "plugin with --plugin or jaxinc.load_plugin, or upgrade jaxinc."
    )


def _create_version_error(file: Path, reason: str) -> CheckpointError:
    return CheckpointError(
        f"Cannot read {file} ({reason}). Its checksum is valid, so it was probably written by a "
        "newer jaxinc or plugin version. Upgrade, or install the version that wrote it."
    )

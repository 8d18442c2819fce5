"""Path resolution, and the file names in model and run directories."""

import contextlib
import os
import re
from pathlib import Path

from jaxinc.utils.errors import InputError

MANIFEST_FILE = "manifest.json"
# The entries of an experiment's work directory. Its model is in CHECKPOINT_DIRECTORY.
RUN_FILE, CHECKPOINT_DIRECTORY, RESULTS_FILE = "run.json", "checkpoint", "results.json"
# The relative path of a part (an Orbax directory in a checkpoint), or of an interrupted write.
PART_PATH_PATTERN = re.compile(r"(tasks|shared|adapter)/\d+(-\d+)?(\.orbax-checkpoint-tmp.*)?")


def resolve_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` as an absolute path, with `~` expanded. Symbolic links are not followed.

    Raises:
        InputError: If `path` is empty, so that an unset shell variable never means ".".
    """
    if not os.fspath(path):
        raise InputError("A path is empty. Specify a file or directory.")
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (it never raises)


def get_existing_path(path: str | None) -> str | None:
    """Return `path` if it exists, otherwise None. A stored path may be from another machine."""
    return path if path and Path(path).exists() else None


def is_run_checkpoint(directory: Path) -> bool:
    """Return whether `directory` is, or links to, the checkpoint in a work directory."""
    paths = directory, Path(os.path.realpath(directory))
    return any(
        path.name == CHECKPOINT_DIRECTORY and (path.parent / RUN_FILE).is_file() for path in paths
    )


def list_part_paths(checkpoint_directory: Path) -> list[str]:
    """Return the relative paths of the parts on disk, including any that no manifest lists."""
    directories = checkpoint_directory.glob("*/*/")
    relative_paths = (path.relative_to(checkpoint_directory).as_posix() for path in directories)
    return list(filter(PART_PATH_PATTERN.fullmatch, relative_paths))


def measure_directory_bytes(directory: Path) -> int:
    """Sum the sizes of the files at any depth. Concurrently deleted files count as 0."""
    total_bytes = 0
    for parent, _, file_names in directory.walk():
        for name in file_names:
            with contextlib.suppress(FileNotFoundError):
                total_bytes += (parent / name).stat().st_size
    return total_bytes


def measure_array_bytes(part_directory: Path) -> int:
    """Return the size of a part without its top-level metadata, which contains timestamps."""
    return sum(map(measure_directory_bytes, part_directory.glob("*/")))

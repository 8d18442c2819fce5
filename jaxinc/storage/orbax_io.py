"""Writing and reading a tree of host arrays as an Orbax directory, verified by its hash."""

import contextlib
import errno
import functools
import logging
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl.logging import get_absl_logger

from jaxinc.utils import hashing
from jaxinc.utils.errors import CheckpointError
from jaxinc.utils.types import Tree

_SPACE_AND_PERMISSION_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)
_TEMPORARY_SUFFIX = ".orbax-checkpoint-tmp"
# Legal in a POSIX path, but Orbax or TensorStore rejects or reinterprets them: a backslash, bytes
# that are not UTF-8, a URL scheme such as gs:/, and TensorStore's lock suffix.
_UNSUPPORTED_IN_PATH = re.compile(r"[\\\ud800-\udfff]|/.*:/|\.__lock/")
_CLEANUP_POLL_SECONDS, _CLEANUP_ATTEMPTS = 0.1, 50


@functools.cache
def hide_duplicate_errors() -> None:
    """Suppress the tracebacks that Orbax's threads log for errors that this module raises."""
    get_absl_logger().addFilter(
        lambda record: (
            record.levelno < logging.ERROR or "raised an exception" not in str(record.msg)
        )
    )
    # After one read has failed, the other reads complete on a closed event loop.
    previous_hook = sys.unraisablehook
    sys.unraisablehook = lambda unraisable: (
        None if "loop is closed" in str(unraisable.exc_value) else previous_hook(unraisable)
    )


def write_tree(directory: Path, tree: Tree) -> None:
    """Replace `directory` with `tree`, and read it back to verify it.

    Raises:
        CheckpointError: If the write or the verification fails.
    """
    tree = jax.tree.map(np.asarray, tree)  # Orbax would restore a NumPy scalar as a Python one.
    # A temporary filter per call, so that the application's direct use of Orbax is unaffected.
    get_absl_logger().addFilter(log_filter := functools.partial(_is_not_ocdbt_warning))
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with _alias_path(directory) as alias, _create_checkpointer() as checkpointer:
            checkpointer.save(alias, tree, force=True)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        _delete_failed_write(directory.with_name(directory.name + _TEMPORARY_SUFFIX))
        known_causes = map(os.strerror, _SPACE_AND_PERMISSION_ERRORS)
        causes = (cause for cause in known_causes if cause in str(error))
        raise _create_write_error(directory, next(causes, str(error).splitlines()[0])) from error
    finally:
        get_absl_logger().removeFilter(log_filter)
    if not is_intact(directory, hashing.hash_tree(tree)):
        raise _create_write_error(directory, "the arrays read back differ from those written")


def read_tree(directory: Path, digest: str) -> Tree:
    """Read the tree in `directory`.

    Raises:
        CheckpointError: If it is unreadable, or its hash is not `digest`.
    """
    try:
        with _alias_path(directory) as alias, _merge_ocdbt(alias) as merged:
            with _create_checkpointer() as checkpointer:
                tree = jax.tree.map(np.asarray, checkpointer.restore(merged))
            # Orbax restores a flipped bit without an error.
            if hashing.hash_tree(tree) != digest:
                raise ValueError(f"The hash of the arrays is not {digest}.")
    except Exception as error:  # Orbax and TensorStore raise many types for a corrupt file.
        raise CheckpointError(
            f"{directory} is damaged or missing. Restore it from a backup, load an earlier task, "
            "or start again in a new directory."
        ) from error
    return tree


def is_intact(directory: Path, digest: str) -> bool:
    """Return whether `directory` contains a readable tree whose hash is `digest`."""
    try:
        read_tree(directory, digest)
    except CheckpointError:
        return False
    return True


def _create_write_error(directory: Path, cause: str) -> CheckpointError:
    return CheckpointError(
        f"Cannot write {directory} ({cause}). Previously saved states are unchanged. Check the "
        "free space and permissions, and try again."
    )


def _delete_failed_write(directory: Path) -> None:
    """Delete `directory` repeatedly, since TensorStore's pending writes recreate it."""
    for _ in range(_CLEANUP_ATTEMPTS):
        shutil.rmtree(directory, ignore_errors=True)
        time.sleep(_CLEANUP_POLL_SECONDS)
        if not directory.exists():
            return


@contextlib.contextmanager
def _alias_path(directory: Path) -> Iterator[Path]:
    """Yield a path to `directory` that Orbax accepts: through a symbolic link, if necessary."""
    if not _UNSUPPORTED_IN_PATH.search(directory.as_posix()):
        yield directory
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        link = Path(temporary_directory, "parent")
        link.symlink_to(directory.parent)
        yield link / directory.name


@contextlib.contextmanager
def _merge_ocdbt(directory: Path) -> Iterator[Path]:
    """Yield `directory`, or a repaired copy if it is an OCDBT part whose merge step was skipped.

    Formats 1 to 3 use OCDBT, and Orbax skipped that step under a path with square brackets.
    """
    unmerged = directory / "ocdbt.process_0"
    if not unmerged.is_dir() or (directory / "manifest.ocdbt").exists():
        yield directory
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        merged = shutil.copytree(unmerged, Path(temporary_directory, "part"))
        merged.chmod(0o700)
        shutil.copy(directory / "_METADATA", merged)
        shutil.copy(directory / "_CHECKPOINT_METADATA", merged)
        yield merged


def _is_not_ocdbt_warning(record: logging.LogRecord) -> bool:
    """Return False for the OCDBT merge warning, which Orbax logs even when OCDBT is disabled."""
    return "Skipping merge of OCDBT" not in str(record.msg)


def _create_checkpointer() -> Any:
    import orbax.checkpoint as ocp

    # Orbax would otherwise wait for every other process to make the same call.
    process_index = jax.process_index()
    single_process = ocp.options.MultiprocessingOptions(
        process_index, {process_index}, barrier_sync_key_prefix=f"process{process_index}"
    )
    # OCDBT's merge step globs the unescaped path. Zarr 2 has hidden files, which copies may omit.
    handler = ocp.PyTreeCheckpointHandler(
        use_ocdbt=False, use_zarr3=True, multiprocessing_options=single_process
    )
    return ocp.Checkpointer(handler, multiprocessing_options=single_process)

"""JAX's persistent compilation cache, with a size limit and removal of damaged entries."""

import contextlib
import glob
import re
import warnings
from pathlib import Path
from typing import Any

import jax

from jaxinc.storage import feature_cache

MAX_BYTES = 10**9
_ENTRY_ERROR_PATTERN = re.compile(
    r"Error (?:reading|writing) persistent compilation cache entry for '(.*?)'"
)


def enable_compilation_cache() -> None:
    """Enable the cache for this process, unless a cache directory is already configured."""
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    directory = feature_cache.get_cache_directory() / "compiled"
    if not str(directory).isprintable():  # XLA rejects a path that is not valid UTF-8.
        return
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_compilation_cache_max_size", MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    _delete_entries_on_error(directory)


def _delete_entries_on_error(directory: Path) -> None:
    """Install a warning handler that deletes the entries of a program whose entry is corrupt.

    JAX writes entries non-atomically and never replaces them. For a truncated entry, it only emits
    a warning that names the program. After the deletion, JAX stores the program again.
    """
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if not (match := _ENTRY_ERROR_PATTERN.match(str(message))):
            show_warning(message, *arguments, **keywords)
            return
        for entry in directory.glob(f"{glob.escape(match[1])}-*"):
            with contextlib.suppress(OSError):
                entry.unlink()

    warnings.filterwarnings("always", _ENTRY_ERROR_PATTERN.pattern)
    warnings.showwarning = handle_warning

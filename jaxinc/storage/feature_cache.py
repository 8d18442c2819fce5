"""The cache directory, and the SQLite cache of backbone features."""

import contextlib
import dataclasses
import math
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import platformdirs

from jaxinc.utils import hashing
from jaxinc.utils.errors import InputError, JaxincError

_DEFAULT_LIMIT_GB = "30"
# Access times are in a separate table, since updating a row rewrites its entire value.
_SCHEMA = """
PRAGMA page_size = 8192;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, checksum TEXT, value BLOB);
CREATE TABLE IF NOT EXISTS uses (key TEXT PRIMARY KEY, time INTEGER);
CREATE INDEX IF NOT EXISTS oldest_first ON uses (time);
"""


def get_cache_directory() -> Path:
    """Return `$JAXINC_CACHE`, or the platform's user cache directory for jaxinc."""
    return Path(
        os.environ.get("JAXINC_CACHE") or platformdirs.user_cache_dir("jaxinc")
    ).expanduser()


def _read_limit_bytes() -> int:
    text = os.environ.get("JAXINC_CACHE_GB") or _DEFAULT_LIMIT_GB
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 1e9)
    raise InputError(f"JAXINC_CACHE_GB must be a finite number of at least 0; got {text!r}.")


@dataclasses.dataclass(frozen=True)
class FeatureCache:
    """A least-recently-used cache of backbone features. It is process-safe and crash-safe.

    Attributes:
        directory: The location of its SQLite file. The default is `get_cache_directory()`.
        limit_bytes: The size above which entries are evicted. The default is `$JAXINC_CACHE_GB`,
            or 30 GB. With 0, feature extraction bypasses the cache and does not modify the file.

    Raises:
        InputError: If `$JAXINC_CACHE_GB` is invalid.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     cache = FeatureCache(directory)
        ...     cache.put({"present": b"features"})
        ...     cache.get(["present", "absent"])
        {'present': b'features'}
    """

    directory: str | os.PathLike[str] = dataclasses.field(default_factory=get_cache_directory)
    limit_bytes: int = dataclasses.field(default_factory=_read_limit_bytes)

    @property
    def file(self) -> Path:
        """The path of the SQLite database."""
        return Path(self.directory).expanduser() / "features.sqlite"

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Return the entries of `keys` that are present and have a valid checksum.

        Raises:
            JaxincError: If the database is unusable.
        """
        entries = {}
        with self._open_transaction() as database:
            for key in keys:
                query = "SELECT checksum, value FROM entries WHERE key = ?"
                row = database.execute(query, (key,)).fetchone()
                if row and row[0] == hashing.hash_tree([key, row[1]]):
                    entries[key] = row[1]
            self._record_access(database, list(entries))
        return entries

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Insert or replace `entries`, then evict entries until the size is within the limit.

        Raises:
            JaxincError: If the database is unusable.
        """
        rows = [(key, hashing.hash_tree([key, value]), value) for key, value in entries.items()]
        with self._open_transaction() as database:
            database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", rows)
            self._record_access(database, list(entries))

    @staticmethod
    def _record_access(database: sqlite3.Connection, keys: Sequence[str]) -> None:
        rows = [(key, time.time_ns()) for key in keys]
        database.executemany("REPLACE INTO uses VALUES (?, ?)", rows)

    def _evict_entries(self, database: sqlite3.Connection) -> None:
        size_query = """SELECT (page_count - freelist_count) * page_size
                        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        while database.execute(size_query).fetchone()[0] > self.limit_bytes:
            oldest = database.execute("SELECT key FROM uses ORDER BY time LIMIT 1").fetchone()
            if oldest is None:
                return
            database.execute("DELETE FROM entries WHERE key = ?", oldest)
            database.execute("DELETE FROM uses WHERE key = ?", oldest)

    @contextlib.contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self.file, timeout=600)) as database, database:
                database.executescript(_SCHEMA + "BEGIN IMMEDIATE;")
                yield database
                self._evict_entries(database)
        except (sqlite3.Error, OSError) as error:
            raise JaxincError(
                f"Cannot use the feature cache {self.file} ({error}). Deleting that file is safe. "
                "JAXINC_CACHE moves the cache, and JAXINC_CACHE_GB limits its size."
            ) from error

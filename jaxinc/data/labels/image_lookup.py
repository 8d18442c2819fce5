"""Resolving the paths, ids and URLs in a table to local image files. No URL is fetched."""

import collections
import functools
import os
import re
import unicodedata
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxinc.data.images import listing, sources
from jaxinc.data.images.formats import has_raw_suffix
from jaxinc.data.labels import split_names
from jaxinc.data.labels.table_options import IMAGE_DIRECTORY_OPTION, PATH_COLUMN_OPTION
from jaxinc.data.labels.table_search import ANNOTATION_DIRECTORY_NAME
from jaxinc.utils.errors import InputError

type _Parts = tuple[str, ...]

# The number of directory levels that may precede a cell's path, as in images/train/cat/.
_MAX_PREFIX_DEPTH = 3
_MAX_PATH_DEPTH = 16
# A validation table often lists a subset of train/.
_OPPOSITE_SPLITS = {"train": ("test", "val"), "test": ("train",)}
_URL = re.compile(r"[a-z][a-z\d+]+://[^/]*", re.IGNORECASE)
# Label Studio serves files under these paths, and prefixes 8 random digits to an upload's name.
_UPLOAD_PATH = re.compile(r"/data/upload/(?:\d+/)?([^/]+)")
_LOCAL_FILE_PATH = re.compile(r"/data/local-files/?\?d=(.+)")
_UPLOAD_PREFIX = re.compile(r"[\da-f]{8}-")


class _Match(NamedTuple):
    prefix: _Parts  # the directories between the search root and the cell's path
    file: str


class _Reference(NamedTuple):
    parts: _Parts
    is_remote: bool  # whether its leading directories may be those of a server
    is_upload: bool = False


class ImageLookup:
    """Finds the images of one table.

    A literal path is relative to the table's directory or to the working directory. Any other cell
    is searched for under the table's directory, or under its parent if it is named like
    annotations/.

    Args:
        table_file: The table's path.
        image_directory: If set, the only directory that is searched.

    Raises:
        InputError: If `image_directory` does not exist, or denotes two directories.
    """

    def __init__(self, table_file: Path, image_directory: str | os.PathLike[str] | None) -> None:
        self._table_file, self._is_explicit = table_file, image_directory is not None
        self._literal_bases: tuple[Path, ...]
        if image_directory is None:
            self._literal_bases, self._root = (table_file.parent, Path()), table_file.parent
            if ANNOTATION_DIRECTORY_NAME.fullmatch(self._root.absolute().name):
                self._root = self._root.parent if self._root.name else Path("..")
        else:
            self._root = _resolve_image_directory(table_file, image_directory)
            self._literal_bases = (self._root,)
        self._list_directory = functools.cache(_list_directory)
        self._get_index = functools.cache(self._build_index)

    def is_literal_path(self, cell: str) -> bool:
        """Return whether `cell` is the path of an existing file, without any search."""
        paths = (_find_existing_path(directory, cell) for directory in self._literal_bases)
        return any(map(sources.is_file, filter(None, paths)))

    def has_match(self, cell: str) -> bool:
        """Return whether the search finds any image for `cell`."""
        reference = self._parse_reference(cell)
        skip_counts = range(len(reference.parts) if reference.is_remote else 1)
        return any(self._find_matches(reference, count) for count in skip_counts)

    def resolve_cells(self, cells: Sequence[str]) -> list[str]:
        """Return the path of each cell's image. A missing image is reported when it is read.

        Raises:
            InputError: If no image exists, a cell matches several, or two cells match the same.
        """
        if any(map(self.is_literal_path, cells)):
            return self._resolve_literal_paths(cells)
        if file_by_cell := self._search_cells(cells):
            return [file_by_cell.get(cell) or str(self._root / cell) for cell in cells]
        if self._resolve_literal_paths(cells):
            is_url = bool(_URL.match(cells[0]))
            raise InputError(
                f"No image of {self._table_file}, such as {cells[0]!r:.200}, is in {self._root}. "
                f"{'URLs are not downloaded. ' if is_url else ''}Pass the directory of the images "
                f"as {IMAGE_DIRECTORY_OPTION}, or another column as {PATH_COLUMN_OPTION}."
            )
        return []

    def _resolve_literal_paths(self, cells: Sequence[str]) -> list[str]:
        relative_paths = [cell for cell in cells if not Path(cell).is_absolute()]
        candidates = (
            directory
            for directory in self._literal_bases
            if any(_find_existing_path(directory, path) for path in relative_paths)
        )
        base = next(candidates, self._literal_bases[0])
        paths = [_find_existing_path(base, cell) or str(base / cell) for cell in cells]
        if directory := next(filter(sources.is_directory, paths), None):
            raise InputError(
                f"Each path in {self._table_file} must be an image file; got the directory "
                f"{directory}. Include the file name in the path column."
            )
        return paths

    def _search_cells(self, cells: Iterable[str]) -> dict[str, str]:
        references = {cell: self._parse_reference(cell) for cell in cells}
        remote_depths = [len(value.parts) for value in references.values() if value.is_remote]
        # All cells skip equally many directories, so a missing cat/1.jpg cannot match dog/1.jpg.
        for skip_count in range(max(remote_depths, default=1)):
            matches = {c: self._find_matches(value, skip_count) for c, value in references.items()}
            if any(matches.values()):
                break
        cell_by_file: dict[str, str] = {}
        file_by_cell = {}
        for cell, candidates in self._narrow_matches(matches).items():
            if len(candidates) > 1:
                raise self._create_ambiguity_error(cell, *candidates[:2])
            for match in candidates:
                other_cell = cell_by_file.setdefault(match.file, cell)
                if references[other_cell] != references[cell]:
                    raise InputError(
                        f"Both {other_cell!r} and {cell!r} in {self._table_file} match "
                        f"{match.file}. Pass a directory that has a file for each of them as "
                        f"{IMAGE_DIRECTORY_OPTION}."
                    )
                file_by_cell[cell] = match.file
        return file_by_cell

    def _narrow_matches(self, matches: dict[str, list[_Match]]) -> dict[str, list[_Match]]:
        """Keep the matches in `image_directory` itself, or in the directories of the split."""
        prefixes = {match.prefix for candidates in matches.values() for match in candidates}
        table_split = split_names.get_split(self._table_file.stem)
        if self._is_explicit and () in prefixes:
            prefixes = {()}
        elif table_split and any(len(candidates) > 1 for candidates in matches.values()):
            splits = {prefix: split_names.get_split("/".join(prefix)) for prefix in prefixes}
            if None not in splits.values() and table_split in splits.values():
                prefixes = {prefix for prefix in prefixes if splits[prefix] == table_split}
        if not self._is_explicit:
            self._require_own_split(table_split, prefixes)
        return {
            cell: [match for match in candidates if match.prefix in prefixes]
            for cell, candidates in matches.items()
        }

    def _require_own_split(self, table_split: str | None, prefixes: set[_Parts]) -> None:
        """Raise if only the opposite split matches, since splits often number their files alike."""
        opposite_splits = _OPPOSITE_SPLITS.get(table_split or "", ())
        if prefixes and all(
            split_names.get_split("/".join(p)) in opposite_splits for p in prefixes
        ):
            raise InputError(
                f"The images of {self._table_file} match only files of another split, in "
                f"{self._root.joinpath(*min(prefixes))}. Extract the {table_split} images, or pass "
                f"that directory as {IMAGE_DIRECTORY_OPTION}."
            )

    def _create_ambiguity_error(self, cell: str, first: _Match, second: _Match) -> InputError:
        fix = (
            "Add the extension in the table, or remove one of the files"
            if first.prefix == second.prefix
            else f"Pass the directory of the images as {IMAGE_DIRECTORY_OPTION}"
        )
        return InputError(
            f"{cell!r} in {self._table_file} matches both {first.file} and {second.file}. {fix}."
        )

    def _parse_reference(self, cell: str) -> _Reference:
        host = _URL.match(cell)
        path = cell[host.end() :] if host else cell
        if upload := _UPLOAD_PATH.fullmatch(path):
            return _Reference(_split_path(urllib.parse.unquote(upload[1])), False, True)
        if local_file := _LOCAL_FILE_PATH.fullmatch(path):
            return _Reference(_split_path(urllib.parse.unquote(local_file[1])), True)
        if host:
            return _Reference(_split_path(urllib.parse.unquote(path.partition("?")[0])), True)
        return _Reference(_split_path(cell), self._is_explicit)

    def _find_matches(self, reference: _Reference, skip_count: int) -> list[_Match]:
        parts = reference.parts
        if reference.is_remote:
            parts = parts[min(skip_count, len(parts) - 1) :]
        if not parts:
            return []
        index = self._get_index(len(parts))
        if reference.is_upload and parts not in index and (match := _UPLOAD_PREFIX.match(parts[0])):
            parts = (parts[0][match.end() :],)
        return index.get(parts, [])

    def _build_index(self, part_count: int) -> dict[_Parts, list[_Match]]:
        """Index the images by the last `part_count` path parts, with and without the extension."""
        index = collections.defaultdict(list)
        max_depth = part_count - 1 + _MAX_PREFIX_DEPTH
        for parts, directory in self._walk_directories((), self._root, max_depth, ()):
            if (prefix_length := len(parts) - part_count + 1) < 0:
                continue
            prefix, parents = parts[:prefix_length], parts[prefix_length:]
            for keys, file in self._list_directory(directory)[1]:
                for key in keys:
                    index[*parents, key].append(_Match(prefix, file))
        return dict(index)

    def _walk_directories(
        self, parts: _Parts, directory: Path, max_depth: int, ancestors: tuple[Path, ...]
    ) -> Iterator[tuple[_Parts, Path]]:
        resolved = directory.resolve()
        if any(ancestor.is_relative_to(resolved) for ancestor in ancestors):
            return  # A symbolic link to an ancestor.
        yield parts, directory
        for child in self._list_directory(directory)[0] if len(parts) < max_depth else []:
            child_parts = (*parts, unicodedata.normalize("NFC", child.name))
            yield from self._walk_directories(child_parts, child, max_depth, (*ancestors, resolved))


def _resolve_image_directory(table_file: Path, image_directory: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(image_directory))  # noqa: PTH111
    candidates = [path, table_file.parent / path]
    existing = [candidate for candidate in candidates if sources.is_directory(str(candidate))]
    if not existing:
        raise InputError(f"{IMAGE_DIRECTORY_OPTION} must be a directory; got {str(path)!r}.")
    if not existing[0].samefile(existing[-1]):
        raise InputError(
            f"{IMAGE_DIRECTORY_OPTION} may denote {path.absolute()} or {existing[1].absolute()}. "
            "Pass an absolute path."
        )
    return existing[0]


def _list_directory(directory: Path) -> tuple[list[Path], list[tuple[_Parts, str]]]:
    """Return the subdirectories, and each image's path with the names that denote it."""
    subdirectories: list[Path] = []
    images: list[tuple[_Parts, str]] = []
    try:
        entries = listing.list_entries(directory)
    except OSError:
        return subdirectories, images
    for path in entries:
        name = unicodedata.normalize("NFC", path.name)
        if sources.is_directory(str(path)):
            subdirectories.append(path)
        elif has_raw_suffix(path):  # The id of a RAW+JPEG pair denotes the JPEG.
            images.append(((name,), str(path)))
        elif listing.has_image_suffix(name):
            images.append(((name, name.rpartition(".")[0]), str(path)))
    return subdirectories, images


def _split_path(path: str) -> _Parts:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path))
    return tuple(part for part in parts if part not in ("", "."))[-_MAX_PATH_DEPTH:]


def _find_existing_path(base_directory: Path, cell: str) -> str | None:
    """Return the existing path that `cell` denotes, relative to `base_directory`, or None.

    A table from Windows has backslashes, and one from macOS has another Unicode normalization.
    """
    variants = (
        variant
        for path in (cell, cell.replace("\\", "/"))
        for variant in (path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD")))
    )
    for variant in dict.fromkeys(variants):
        # Unlike `Path.exists`, this never raises.
        if os.path.exists(candidate := base_directory / variant):  # noqa: PTH110
            return str(candidate)
    return None

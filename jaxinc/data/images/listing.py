"""Finding the image files in a directory tree."""

import mimetypes
import re
from pathlib import Path

from jaxinc.data.images.formats import has_raw_suffix, is_image

# Metadata that operating systems, archivers and NAS software create.
_IGNORED_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"}
_BACKUP_SUFFIXES = ("~", "_original")
# `mimetypes` has these image suffixes on some systems only.
_EXTRA_IMAGE_SUFFIXES = (".avif", ".heic", ".heif", ".jfif", ".webp")
# The formats that a camera writes alongside the raw file of a RAW+JPEG pair.
_PROCESSED_SUFFIXES = (".jpg", ".jpeg", ".heic", ".heif", ".hif")
_FORMAT_DIRECTORY_NAME = re.compile(r"raws?|jpe?gs?", re.IGNORECASE)
# Pixel phones name a RAW+JPEG pair PXL_1.RAW-01.COVER.jpg and PXL_1.RAW-02.ORIGINAL.dng.
_PAIR_INFIX = re.compile(r"\.RAW-\d+\..*")


def list_entries(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, except hidden files and system metadata."""
    return [
        path
        for path in sorted(directory.iterdir())
        if not path.name.startswith(".") and path.name.lower() not in _IGNORED_NAMES
    ]


def find_images(directory: Path, *, legacy: bool = False) -> list[Path]:
    """Return the image files at any depth, including unreadable ones, in sorted order.

    The raw file of a RAW+JPEG pair is omitted. An unpaired raw file is included, so that decoding
    reports it.

    Args:
        directory: The root of the search. Symbolic links are followed, except into a cycle.
        legacy: Whether to list raw files by MIME type alone, as runs of formats 1 to 3 require.
    """
    files = _walk_images(directory, ())
    if legacy:
        return [file for file in files if _has_image_type(file)]
    if not any(map(has_raw_suffix, files)):
        return files
    processed_keys = {
        key
        for file in files
        if file.suffix.lower() in _PROCESSED_SUFFIXES
        for key in _get_pair_keys(file)
    }
    return [
        file
        for file in files
        if not has_raw_suffix(file) or processed_keys.isdisjoint(_get_pair_keys(file))
    ]


def _walk_images(directory: Path, ancestors: tuple[Path, ...]) -> list[Path]:
    files, ancestors = [], (*ancestors, directory.resolve())
    for path in list_entries(directory):
        if path.is_dir():
            # A symbolic link to an ancestor would cause infinite recursion.
            if not any(ancestor.is_relative_to(path.resolve()) for ancestor in ancestors):
                files += _walk_images(path, ancestors)
        elif is_image_candidate(path):
            files.append(path)
    return files


def _get_pair_keys(file: Path) -> set[tuple[Path, str]]:
    """Return keys that intersect for a RAW+JPEG pair, such as a.CR2 with a.jpg or a.CR2.jpg."""
    is_in_format_directory = _FORMAT_DIRECTORY_NAME.fullmatch(file.parent.name)
    directory = file.parent.parent if is_in_format_directory else file.parent
    stem = _PAIR_INFIX.sub("", file.stem).casefold()
    return {(directory, stem), (directory, file.name.casefold())}


def is_image_candidate(file: Path) -> bool:
    """Return whether `file` is to be decoded, or reported as unreadable, rather than ignored."""
    return has_raw_suffix(file) or _has_image_type(file)


def _has_image_type(file: Path) -> bool:
    """Return whether the suffix or, if the suffix is unknown, the header identifies an image."""
    is_image_by_suffix = has_image_suffix(file.name)
    if is_image_by_suffix is None and not file.name.endswith(_BACKUP_SUFFIXES):
        # A dangling symbolic link may have pointed to images, so it is reported.
        return is_image(file) if file.is_file() else not file.exists()
    return bool(is_image_by_suffix)


def has_image_suffix(name: str) -> bool | None:
    """Return whether the suffix of `name` has an image MIME type, or None if it is unknown."""
    if name.lower().endswith(_EXTRA_IMAGE_SUFFIXES):
        return True
    mime_type, _ = mimetypes.guess_type(f"x{Path(name).suffix}")
    return None if mime_type is None else mime_type.startswith("image/")

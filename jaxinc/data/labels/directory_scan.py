"""Reading labels from a directory of class directories, and rejecting other layouts."""

import collections
import os
import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from jaxinc.data.images import listing
from jaxinc.data.labels.class_directories import (
    find_leaf_images,
    list_subdirectories_if_no_images,
    resolve_class_level,
)
from jaxinc.utils import text
from jaxinc.utils.errors import InputError

_TRAIN_SPLIT_NAMES = {"train", "training"}
_TEST_SPLIT_NAMES = {"test", "testing", "val", "valid", "validation", "eval", "dev"}
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")


def scan_directory(
    root: Path,
    *,
    excluded_directory: Path,
    learned_names: Collection[str],
    class_level: str | None,
    prefers_test_split: bool,
) -> tuple[list[tuple[str, Path]], list[str]]:
    """Label the images under `root` by the names of their directories.

    Args:
        root: The parent of the class directories.
        excluded_directory: A directory that is not a class, such as the model's.
        learned_names: The model's class names, which resolve ambiguous layouts.
        class_level: "top" or "leaf", or None to infer it from the layout.
        prefers_test_split: Which split the error suggests if `root` is a directory of splits.

    Returns:
        Pairs of a label and an image file or directory, and warnings for the user.

    Raises:
        InputError: If the layout is not one directory per class, or is ambiguous.
    """
    excluded = os.path.realpath(excluded_directory)
    entries = [path for path in listing.list_entries(root) if os.path.realpath(path) != excluded]
    directories = [path for path in entries if path.is_dir() or _is_dangling_directory_link(path)]
    if problem := (
        _describe_split_layout(directories, prefers_test_split)
        or _describe_unlabeled_images(entries, directories)
        or (None if class_level else _describe_wrapper_directory(directories, learned_names))
    ):
        table = next((path for path in entries if path.suffix.lower() in _TABLE_SUFFIXES), None)
        table_hint = f" If {table.name} contains the labels, pass that file." if table else ""
        raise InputError(f"{root} {problem}{table_hint}")
    if resolve_class_level(root, directories, class_level, learned_names) == "top":
        return [(directory.name, directory) for directory in directories], []
    return _scan_leaf_directories(directories)


def _scan_leaf_directories(directories: Sequence[Path]) -> tuple[list[tuple[str, Path]], list[str]]:
    pairs, paths_by_name = [], collections.defaultdict(set)
    for directory in directories:
        images = find_leaf_images(directory) if directory.is_dir() else []
        pairs += [(leaf.name, file) for leaf, file in images] or [(directory.name, directory)]
        for leaf, _ in images:
            paths_by_name[leaf.name].add(str(leaf))
    warnings = [
        f"{len(paths)} directories are named {name!r}, such as {min(paths)} and {max(paths)}. They "
        "are merged into one class."
        for name, paths in paths_by_name.items()
        if len(paths) > 1
    ]
    return pairs, warnings


def _is_dangling_directory_link(path: Path) -> bool:
    """Return whether `path` is a dangling link that may have pointed to a class directory."""
    return not path.exists() and listing.has_image_suffix(path.name) is None


def _describe_split_layout(directories: Sequence[Path], prefers_test_split: bool) -> str | None:
    """Describe the problem if `directories` are the splits of a dataset."""

    def is_split(directory: Path, split_names: set[str]) -> bool:
        name = directory.name.lower()
        contains_split_name = not split_names.isdisjoint(re.findall("[a-z]+", name))
        return name in split_names or (
            contains_split_name and bool(list_subdirectories_if_no_images(directory))
        )

    train = [path for path in directories if is_split(path, _TRAIN_SPLIT_NAMES)]
    test = [path for path in directories if is_split(path, _TEST_SPLIT_NAMES)]
    if not (train and test):  # Without a test split, "train" may be a class of vehicles.
        return None
    suggestion = (test if prefers_test_split else train)[0]
    return (
        f"contains {' and '.join(f'{path.name}/' for path in directories[:3])}, which appear to be "
        f"dataset splits. You probably meant {shlex.quote(str(suggestion))}."
    )


def _describe_unlabeled_images(entries: Sequence[Path], directories: Sequence[Path]) -> str | None:
    """Describe the problem if there is no class directory, or an image is outside all of them."""
    directory_set = set(directories)
    unlabeled = [
        path for path in entries if path not in directory_set and listing.is_image_candidate(path)
    ]
    if not directories:
        label_hint = ", or pass the class of all images as labels (--label=NAME)"
        return f"has no subdirectories. Create one for each class{label_hint if unlabeled else ''}."
    if unlabeled:
        return (
            f"has {text.format_count(len(unlabeled), 'image')} outside any class directory, such "
            f"as {unlabeled[0].name}. Move each into its class directory, or remove it."
        )
    return None


def _describe_wrapper_directory(
    directories: Sequence[Path], learned_names: Collection[str]
) -> str | None:
    """Describe the problem if the only directory contains the classes, as after unzipping."""
    children = list_subdirectories_if_no_images(directories[0]) if len(directories) == 1 else []
    names = [text.normalize_class_name(path.name) for path in (directories[0], *children)]
    if len(children) < 2 or any(name in learned_names for name in names):
        return None
    return (
        f"contains only {names[0]}/, which contains only directories. You probably meant "
        f"{shlex.quote(str(directories[0]))}, or class_level='leaf' (--class_level=leaf). If it is "
        f"a single class, pass labels={names[0]!r} (--label={shlex.quote(names[0])}) or "
        "class_level='top' (--class_level=top)."
    )

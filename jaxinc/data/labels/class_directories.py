"""Inferring which directory level names the classes: the top level, or the leaves."""

import collections
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from jaxinc.data.images import listing
from jaxinc.data.labels.table_detection import find_label_table
from jaxinc.utils import text
from jaxinc.utils.errors import InputError

CLASS_LEVELS = ("top", "leaf")
# Years, dates and generic names, which subdivide a class rather than name one.
_NON_CLASS_NAME = re.compile(
    r"(19|20)\d\d([-_.]?\d\d([-_.]?\d\d)?([-_. ].*)?)?|images?|imgs?|photos?|pictures?|pics"
    r"|jpe?gs?|pngs?|raws?|dcim|originals?|edited",
    re.IGNORECASE,
)


def require_class_level(class_level: str | None) -> None:
    """Raise `InputError` unless `class_level` is None or in `CLASS_LEVELS`."""
    if class_level not in (None, *CLASS_LEVELS):
        raise InputError(f"class_level must be 'top' or 'leaf'; got {class_level!r}.")


def resolve_class_level(
    root: Path,
    directories: Sequence[Path],
    class_level: str | None,
    learned_names: Collection[str] = (),
) -> str:
    """Return `class_level` if it is set, or else the level that the layout of `root` implies.

    Args:
        root: The parent of the class directories.
        directories: The subdirectories of `root`.
        class_level: "top", "leaf" or None.
        learned_names: The model's class names. A level that matches them is selected.

    Raises:
        InputError: If both levels are plausible, or a table assigns different labels.
    """
    require_class_level(class_level)
    if class_level:
        return class_level
    learned = text.index_by_normalized_name(learned_names).keys()
    if all(text.normalize_class_name(directory.name) in learned for directory in directories):
        return "top"
    if table := find_label_table(root, directories):
        raise InputError(
            f"{table} appears to contain the labels of the images in {root}. Pass that file "
            "instead. If the subdirectories are the classes, pass class_level='top' "
            "(--class_level=top)."
        )

    # A group is a top-level directory that has subdirectories and no images.
    groups = {
        path: children
        for path in directories
        if (children := list_subdirectories_if_no_images(path))
    }
    if any(text.normalize_class_name(group.name) in learned for group in groups):
        return "top"
    if learned:
        leaf_names = {leaf.name for group in groups for leaf, _ in find_leaf_images(group)}
        learned_count = sum(text.normalize_class_name(name) in learned for name in leaf_names)
        if leaf_names and 2 * learned_count >= len(leaf_names):
            return "leaf"

    candidates = _find_class_candidates(groups)
    # If other top-level directories contain images, a single candidate is insufficient evidence.
    if len(candidates) >= (1 if len(groups) == len(directories) else 2):
        group = candidates[0].parent
        raise InputError(
            f"{group} contains only subdirectories, so the class may be {group.name!r} or "
            f"{candidates[0].name!r}. Pass class_level='top' (--class_level=top) for the first, or "
            "class_level='leaf' (--class_level=leaf) for the second."
        )
    return "top"


def _find_class_candidates(groups: dict[Path, list[Path]]) -> list[Path]:
    """Return the groups' subdirectories whose names are unique and not generic, like a class's."""

    def get_key(directory: Path) -> str:
        return text.normalize_class_name(directory.name).casefold()

    key_counts = collections.Counter(
        get_key(child) for children in groups.values() for child in children
    )
    candidates = []
    for group, children in groups.items():
        unique_children = [
            child
            for child in children
            if key_counts[key := get_key(child)] == 1
            and key != get_key(group)
            and not _NON_CLASS_NAME.fullmatch(key)
        ]
        candidates += unique_children if 2 * len(unique_children) >= len(children) else []
    return candidates


def find_leaf_images(top_directory: Path) -> list[tuple[Path, Path]]:
    """Return a (class directory, image file) pair for each image, at the leaf class level.

    The class directory is the image's shallowest ancestor that directly contains images. If its
    name is generic, as in Fruit/Apple/2023, its parent is used instead.
    """
    images = listing.find_images(top_directory)
    parents, leaf_by_parent = {image.parent for image in images}, {}
    for parent in parents:
        ancestors = parents.intersection((parent, *parent.parents))
        leaf = min(ancestors, key=lambda path: len(path.parts))
        while top_directory not in (leaf, leaf.parent) and _NON_CLASS_NAME.fullmatch(leaf.name):
            leaf = leaf.parent
        leaf_by_parent[parent] = leaf
    return [(leaf_by_parent[image.parent], image) for image in images]


def list_subdirectories_if_no_images(directory: Path) -> list[Path]:
    """Return the subdirectories, or an empty list if `directory` directly contains images."""
    entries = listing.list_entries(directory) if directory.is_dir() else []
    has_images = any(not path.is_dir() and listing.is_image_candidate(path) for path in entries)
    return [] if has_images else list(filter(Path.is_dir, entries))

"""Grouping images by class name, from class directories, a table, a mapping or a label list."""

import numbers
import os
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from jaxinc.data.images import listing
from jaxinc.data.images.formats import has_raw_suffix
from jaxinc.data.images.sources import ImageSource, is_directory, list_image_sources
from jaxinc.data.labels import class_directories, directory_scan, split_names, table_search, tables
from jaxinc.data.labels.table_options import TableOptions
from jaxinc.utils import text
from jaxinc.utils.errors import InputError

type SourcesByClass = dict[str, list[ImageSource]]


class LabelScanOptions(NamedTuple):
    """How labels are read from directories and tables.

    Attributes:
        model_directory: The model's directory, which is never treated as a class.
        learned_names: The model's class names, which resolve ambiguous directory layouts.
        prefers_test_split: Whether the error for a directory of splits suggests the test split,
            rather than the training split.
        class_level: "top" or "leaf", or None to infer it from the layout.
        distinct_labels: Whether to allow labels that differ only in case, spacing or number format.
        table: How tables are read.
    """

    model_directory: Path
    learned_names: Collection[str] = ()
    prefers_test_split: bool = False
    class_level: str | None = None
    distinct_labels: bool = False
    table: TableOptions = TableOptions()


class LabeledImages(NamedTuple):
    """The result of `group_by_class`.

    Attributes:
        classes: The image sources of each class, sorted by class name.
        rejected_count: The sum of `LabelTable.rejected_count` over all tables.
        warnings: Messages for the user about the directory layout and the tables.
    """

    classes: SourcesByClass
    rejected_count: int = 0
    warnings: tuple[str, ...] = ()


class _PathScan(NamedTuple):
    pairs: Sequence[tuple[str, Path | str]]  # a label, and an image file or a directory of images
    rejected_count: int = 0
    warnings: Sequence[str] = ()
    is_table: bool = False


def group_by_class(images: Any, labels: Any, options: LabelScanOptions) -> LabeledImages:
    """Assign each image to a class, without decoding it.

    Args:
        images: With `labels`, anything that `list_image_sources` accepts. Without, a mapping from
            class name to images, or one or more paths of tables or of directories of classes.
        labels: None, one label for all images, or one label per image.
        options: How directories and tables are read.

    Returns:
        The image sources by normalized class name.

    Raises:
        InputError: If a label is missing, invalid or ambiguous, or a class has no image.

    Example:
        >>> group_by_class(["a.jpg", "b.jpg"], ["dog", 7], LabelScanOptions(Path("model"))).classes
        {'7': ['b.jpg'], 'dog': ['a.jpg']}
    """
    class_directories.require_class_level(options.class_level)
    if isinstance(labels, Mapping | Set):
        raise InputError(
            "labels must be a single label, or a sequence with one label per image; got "
            f"{type(labels).__name__}."
        )
    scans: list[_PathScan] = []
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(images, Mapping) and labels is None:
        pairs = images.items()
    elif labels is None:
        paths = images if isinstance(images, list | tuple) else [images]
        scans = [_scan_path(path, options) for path in paths]
        pairs = (pair for scan in scans for pair in scan.pairs)
    elif isinstance(labels, str) or not isinstance(labels, Iterable):
        pairs = [(labels, images)]
    else:
        sources, labels = list(list_image_sources(images)), list(labels)
        if len(sources) != len(labels):
            raise InputError(
                f"labels must have one label per image; got {len(sources)} images but "
                f"{len(labels)} labels."
            )
        pairs = zip(labels, sources, strict=True)

    if (names := options.table.list_layout_options()) and not any(s.is_table for s in scans):
        raise InputError(f"{names[0]} applies only to a label table. Pass the table, or omit it.")
    classes = _collect_sources(pairs)
    rejected_count = sum(scan.rejected_count for scan in scans)
    if not classes and not rejected_count:
        raise InputError("images must contain at least one image; got none.")
    if not options.distinct_labels:
        require_distinct_spellings(options.learned_names, classes)
    warnings = tuple(warning for scan in scans for warning in scan.warnings)
    return LabeledImages(dict(sorted(classes.items())), rejected_count, warnings)


def require_distinct_spellings(learned_names: Iterable[str], labels: Iterable[str]) -> None:
    """Reject a new label that differs from another only in case, spacing or number format.

    Args:
        learned_names: The model's class names, which may already differ only in those ways.
        labels: The labels to compare with `learned_names` and with each other.

    Raises:
        InputError: For the first such label.
    """
    learned = text.index_by_normalized_name(learned_names)
    spelling_by_key = {text.normalize_label(name): name for name in learned}
    for label in sorted(set(map(text.normalize_class_name, labels)) - learned.keys()):
        if (existing := spelling_by_key.setdefault(text.normalize_label(label), label)) != label:
            noun = "learned class" if existing in learned else "label"
            raise InputError(
                f"The label {label!r} differs from the {noun} {existing!r} only in case, spacing "
                f"or number format. Spell it {existing!r} or, if they are different classes, pass "
                "distinct_labels=True (--distinct_labels)."
            )


def match_learned_names(learned_names: Iterable[str], classes: SourcesByClass) -> SourcesByClass:
    """Replace each normalized name in `classes` with the model's spelling of it, if it has one."""
    spellings = text.index_by_normalized_name(learned_names)
    return {spellings.get(name, name): sources for name, sources in classes.items()}


def _collect_sources(pairs: Iterable[tuple[Any, Any]]) -> SourcesByClass:
    """Expand (label, images) pairs, and merge those with the same class name."""
    classes: SourcesByClass = {}
    for label, images in pairs:
        name, sources = _convert_to_class_name(label), list(list_image_sources(images))
        empty_directory = next(filter(is_directory, sources), None)
        if empty_directory or not sources:
            location = f" in {empty_directory}" if empty_directory else ""
            raise InputError(
                f"The class {name!r} has no image{location}. Add images, or remove the class."
            )
        classes.setdefault(name, []).extend(sources)
    return classes


def _convert_to_class_name(label: Any) -> str:
    label = label.item() if getattr(label, "shape", None) == () else label
    is_valid_type = isinstance(label, str | numbers.Integral)
    if not is_valid_type or not (name := text.normalize_class_name(str(label))):
        raise InputError(f"Each of labels must be a non-empty string or an integer; got {label!r}.")
    if name != name.encode(errors="replace").decode():
        raise InputError(f"The class name {name!r} is not valid UTF-8. Rename it.")
    return name


def _scan_path(source: Any, options: LabelScanOptions) -> _PathScan:
    """Read the labels in a table, or in a directory of class directories."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "Without labels, images must be a directory, a table, or a dict from class name to "
            f"images; got {type(source).__name__}. Pass labels."
        )
    # `Path.expanduser` raises for an unknown ~user, which may be an ordinary file name.
    path = Path(os.path.expanduser(source))  # noqa: PTH111
    if not os.fspath(source) or not path.exists():
        raise InputError(f"{os.fspath(source)!r} does not exist. Check the path.")
    if path.is_dir():
        # Subdirectories may be classes, so they are read as such unless an option implies a table.
        has_subdirectories = any(map(Path.is_dir, listing.list_entries(path)))
        expects_table = options.table.list_layout_options() or not has_subdirectories
        if expects_table and (table_file := table_search.find_directory_table(path)):
            return _scan_table(table_file, options.table)
        pairs, warnings = directory_scan.scan_directory(
            path,
            excluded_directory=options.model_directory,
            learned_names=options.learned_names,
            class_level=options.class_level,
            prefers_test_split=options.prefers_test_split,
        )
        return _PathScan(pairs, warnings=warnings)
    if listing.has_image_suffix(path.name) or has_raw_suffix(path):
        raise InputError(f"{path} is a single image. Pass its class as labels (--label=NAME).")
    return _scan_table(path, options.table)


def _scan_table(file: Path, options: TableOptions) -> _PathScan:
    table = tables.read_table(file, options)
    warnings = list(table.warnings)
    row_splits = set(map(split_names.get_split, set(table.splits))) - {None} or set(
        split_names.list_directory_splits(file.parent, (path for path, _ in table.pairs))
    )
    if len(splits := sorted(filter(None, row_splits))) > 1:
        warnings.append(f"{file} lists the splits {' and '.join(splits)}. All of them are used.")
    pairs = [(label, path) for path, label in table.pairs]
    return _PathScan(pairs, table.rejected_count, warnings, is_table=True)

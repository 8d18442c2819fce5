"""Listing the files of each class in a dataset's splits, from class directories or tables."""

import collections
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from jaxinc.data.images.file_options import get_file_options
from jaxinc.data.images.listing import find_images, list_entries
from jaxinc.data.labels import split_search, table_search, tables
from jaxinc.data.labels.class_directories import find_leaf_images, resolve_class_level
from jaxinc.data.labels.split_names import (
    TEST_SPLIT_ORDER,
    TRAIN_SPLIT,
    get_split,
    list_directory_splits,
)
from jaxinc.data.labels.table_detection import CONTAINER_NAME
from jaxinc.data.labels.table_options import TableOptions
from jaxinc.data.labels.table_rows import MissingLabelsError
from jaxinc.data.splits import TEST_SPLITS
from jaxinc.utils import hashing, text
from jaxinc.utils.errors import InputError

type FilesByClass = dict[str, list[str]]

_TEST_STRIDE = 5
# The classes of a test table whose labels are withheld, such as Caffe's test.txt for ImageNet.
_PLACEHOLDER_CLASSES = (["0"], ["-1"])


def contains_splits(root: Path) -> bool:
    """Return whether `root` has a train/ directory, and a directory named in `TEST_SPLITS`."""
    return (root / "train").is_dir() and any((root / name).is_dir() for name in TEST_SPLITS)


def list_split_files(path: Path) -> tuple[FilesByClass, FilesByClass]:
    """Return the training files and the test files, with the current `FileOptions`.

    Class directories take precedence over tables, unless an option implies a table.

    Args:
        path: A dataset's directory, or its training table.

    Raises:
        InputError: If the labels are missing or ambiguous, or a test class has no training image.
    """
    options = get_file_options()
    if options.legacy and contains_splits(path):
        return _scan_split_directories(path / "train", _select_test_directory(path))
    if path.is_dir() and not options.table.list_layout_options():
        if contains_splits(path) and _has_class_directories(path / "train"):
            if _has_class_directories(test_directory := _select_test_directory(path)):
                return _scan_split_directories(path / "train", test_directory)
        elif directories := _find_labeled_directories(path):
            return _scan_split_directories(*directories)
    return _search_splits(path, options.table)


def _has_class_directories(directory: Path) -> bool:
    # Tiny ImageNet's unlabeled test images are in test/images/.
    names = (path.name for path in list_entries(directory) if path.is_dir())
    return not all(map(CONTAINER_NAME.fullmatch, names))


def _find_labeled_directories(root: Path) -> tuple[Path, Path] | None:
    """Return the training directory and the test directory, if both have class directories."""
    train_directory = split_search.find_split_directory(root, TRAIN_SPLIT)
    if train_directory and _has_class_directories(train_directory):
        for split in TEST_SPLIT_ORDER:
            directory = split_search.find_split_directory(root, split)
            if directory and _has_class_directories(directory):
                return train_directory, directory
    return None


def _select_test_directory(root: Path) -> Path:
    candidates = [root / name for name in TEST_SPLITS if (root / name).is_dir()]
    # ImageNet's test/ has no class directories, so its val/ is selected.
    labeled = (path for path in candidates if any(map(Path.is_dir, list_entries(path))))
    return next(labeled, candidates[-1])


def _scan_split_directories(
    train_directory: Path, test_directory: Path
) -> tuple[FilesByClass, FilesByClass]:
    train = _scan_class_directories(train_directory)
    test = _scan_class_directories(test_directory, train)
    _require_training_images(train, test, test_directory)
    return train, test


def _search_splits(path: Path, options: TableOptions) -> tuple[FilesByClass, FilesByClass]:
    if path.is_dir():
        root, table_file = path, split_search.find_split_table(path, TRAIN_SPLIT)
        is_train_table = table_file is not None
        table_file = table_file or table_search.select_only_table(
            table_search.find_tables(root, None)
        )
    else:
        root, table_file = split_search.get_dataset_root(path), path
        is_train_table = get_split(path.stem) == TRAIN_SPLIT
    table_splits, metadata_names = {}, frozenset[str]()
    if table_file:
        table = _read_table(table_file, options)
        table_splits = _divide_table(table_file, table, None if is_train_table else root)
        metadata_names = table.other_names
    if not (train := table_splits.get(TRAIN_SPLIT)):
        if not (train_directory := split_search.find_split_directory(root, TRAIN_SPLIT)):
            raise InputError(f"{path} has no training images. Add a train split.")
        train = _scan_class_directories(train_directory)
    for split in TEST_SPLIT_ORDER:
        if table_file and split in table_splits:
            source, test = table_file, table_splits[split]
        else:
            candidates = _read_test_split(root, split, train, options, metadata_names)
            source, test = next(candidates, (root, {}))
        if test:
            if (names := options.list_layout_options()) and not table_file and source.is_dir():
                raise InputError(f"{names[0]} applies only to a label table, but {root} has none.")
            _require_training_images(train, test, source)
            return train, test
    if TRAIN_SPLIT not in table_splits:
        raise InputError(
            f"{root} has no labeled test split. Create a subdirectory for each class in test/ or "
            "val/, or add a label table."
        )
    warnings.warn(
        f"{path} has no labeled test split, so every fifth image of each class is held out.",
        stacklevel=2,
    )
    return _hold_out_test_split(train, path)


def _read_test_split(
    root: Path,
    split: str,
    train: FilesByClass,
    options: TableOptions,
    metadata_names: frozenset[str],
) -> Iterator[tuple[Path, FilesByClass]]:
    """Yield the table and then the directory of `split`, with their files, if they have labels.

    `metadata_names` are the columns of the training table that are not labels.
    """
    if table_file := split_search.find_split_table(root, split):
        try:
            table = _read_table(table_file, options)
            if conflicts := table.label_names & metadata_names:
                raise MissingLabelsError(
                    f"{min(conflicts)!r} is not the training table's label column."
                )
            test = _group_files(table_file, table.pairs)
        except MissingLabelsError as error:
            warnings.warn(f"{table_file} is not used as the test split. {error}", stacklevel=2)
        else:
            if len(train) > 1 and list(test) in _PLACEHOLDER_CLASSES:
                message = f"{table_file} is not used as the test split: every label is {min(test)}."
                warnings.warn(message, stacklevel=2)
            else:
                yield table_file, test
    if directory := split_search.find_split_directory(root, split):
        names = [path.name for path in list_entries(directory) if path.is_dir()]
        if train.keys() & names or _has_class_directories(directory):
            yield directory, _scan_class_directories(directory, train)


def _read_table(file: Path, options: TableOptions) -> tables.LabelTable:
    table = tables.read_table(file, options)
    for message in table.warnings:
        warnings.warn(message, stacklevel=2)
    return table


def _divide_table(
    file: Path, table: tables.LabelTable, root: Path | None
) -> dict[str, FilesByClass]:
    """Divide a table by its split column or, if `root` is set, by its paths' split directories."""
    split_by_value = {value: get_split(value) for value in set(table.splits)}
    splits: list[str | None] = [TRAIN_SPLIT] * len(table.pairs)
    if any(split_by_value.values()):
        if unknown := sorted(value for value, split in split_by_value.items() if not split):
            raise InputError(
                f"Each split in {file} must be train, val or test; got {unknown[0]!r}."
            )
        splits = [split_by_value[value] for value in table.splits]
    elif root:
        path_splits = list_directory_splits(root, (path for path, _ in table.pairs))
        # A missing image has no directory. It is reported as a training image.
        existing = {
            split
            for split, (path, _) in zip(path_splits, table.pairs, strict=True)
            if Path(path).is_file()
        }
        if None in existing and existing & set(TEST_SPLIT_ORDER):
            raise InputError(
                f"Some images of {file} are in a test directory, and others are in no split's "
                "directory. Add a split column, or move those images to train/."
            )
        splits = splits if None in existing else path_splits
    pairs_by_split = collections.defaultdict(list)
    for split, pair in zip(splits, table.pairs, strict=True):
        pairs_by_split[split or TRAIN_SPLIT].append(pair)
    return {split: _group_files(file, pairs) for split, pairs in pairs_by_split.items()}


def _group_files(table_file: Path, pairs: Iterable[tuple[str, str]]) -> FilesByClass:
    """Group a table's paths by class, sorted and without repeated rows."""
    unique_pairs = sorted({(path, text.normalize_class_name(label)) for path, label in pairs})
    tables.require_consistent_labels(table_file, unique_pairs)
    files_by_class: FilesByClass = {}
    for path, class_name in unique_pairs:
        files_by_class.setdefault(class_name, []).append(path)
    spelling_by_key: dict[str, str] = {}
    for name in files_by_class:
        if (existing := spelling_by_key.setdefault(text.normalize_label(name), name)) != name:
            raise InputError(
                f"The labels {existing!r} and {name!r} in {table_file} differ only in case, "
                "spacing or number format. Use one spelling, or rename one of the classes."
            )
    return dict(sorted(files_by_class.items()))


def _hold_out_test_split(files: FilesByClass, source: Path) -> tuple[FilesByClass, FilesByClass]:
    """Move every fifth file of each class, in the order of their names' hashes, to a test split."""
    train, test = {}, {}
    for name, paths in files.items():
        ordered = sorted(paths, key=lambda path: hashing.hash_to_uint64(Path(path).name))
        train[name] = [path for index, path in enumerate(ordered) if index % _TEST_STRIDE != 1]
        if held_out := ordered[1::_TEST_STRIDE]:
            test[name] = held_out
    if not test:
        raise InputError(f"Each class in {source} has only one image, so none can be held out.")
    return train, test


def _require_training_images(train: FilesByClass, test: FilesByClass, test_source: Path) -> None:
    if unmatched_names := sorted(test.keys() - train.keys()):
        raise InputError(
            f"The class {unmatched_names[0]!r} is in {test_source}, but has no training image. Add "
            "it to the training split, or remove it from the test split."
        )


def _scan_class_directories(
    split_directory: Path, train_classes: Collection[str] = ()
) -> FilesByClass:
    options = get_file_options()
    subdirectories = list(filter(Path.is_dir, list_entries(split_directory)))
    if not subdirectories:
        raise InputError(
            f"{split_directory} has no subdirectories. Create one for each class's images."
        )
    class_level = "top" if options.legacy else options.class_level
    class_level = resolve_class_level(split_directory, subdirectories, class_level, train_classes)
    files_by_class: FilesByClass = {}
    for directory in subdirectories:
        if class_level == "leaf":
            images = find_leaf_images(directory)
        else:
            images = [(directory, file) for file in find_images(directory, legacy=options.legacy)]
        if not images:
            raise InputError(f"{directory} contains no image. Add images, or remove the directory.")
        for class_directory, file in images:
            # macOS and Linux encode the same accented name with different code points.
            class_name = unicodedata.normalize("NFC", class_directory.name)
            files_by_class.setdefault(class_name, []).append(str(file))
    return dict(sorted(files_by_class.items()))

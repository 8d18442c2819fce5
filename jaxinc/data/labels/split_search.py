"""Finding the directories and tables that hold the splits of a dataset."""

from pathlib import Path

from jaxinc.data.images.listing import list_entries
from jaxinc.data.labels import split_names, table_search
from jaxinc.data.labels.split_names import TRAIN_SPLIT
from jaxinc.utils.errors import InputError

_PREFERRED_DIRECTORY_NAMES = ("train", "test", "val", "validation", "valid")


def is_table_file(path: Path) -> bool:
    """Return whether `path` is a file with the suffix of a label table."""
    return path.suffix.lower() in table_search.TABLE_SUFFIXES and path.is_file()


def contains_dataset(path: Path) -> bool:
    """Return whether `path` is a table, or has a table or split directories to train on."""
    if not path.is_dir():
        return is_table_file(path)
    has_split_directories = list_split_directories(path, TRAIN_SPLIT) and any(
        list_split_directories(path, split) for split in split_names.TEST_SPLIT_ORDER
    )
    return bool(has_split_directories or find_split_table(path, TRAIN_SPLIT)) or bool(
        table_search.find_tables(path, None)
    )


def get_dataset_root(table_file: Path) -> Path:
    """Return the table's directory, or its parent if that is named like train/ or annotations/."""
    directory = table_file.absolute().parent
    is_nested = split_names.split_words(directory.name) in (["train"], ["training"]) or bool(
        table_search.ANNOTATION_DIRECTORY_NAME.fullmatch(directory.name)
    )
    return directory.parent if is_nested else table_file.parent


def list_split_directories(root: Path, split: str) -> list[Path]:
    """Return the subdirectories that are named after `split`, such as Training/ or seg_train/."""
    directories = [
        path
        for path in list_entries(root)
        if split_names.get_split(path.name) == split and path.is_dir()
    ]
    preferred = [root / name for name in _PREFERRED_DIRECTORY_NAMES if root / name in directories]
    return preferred[:1] or directories


def find_split_directory(root: Path, split: str) -> Path | None:
    """Return the directory of `split`, or None. In seg_train/seg_train/, it is the inner one.

    Raises:
        InputError: If there are several.
    """
    directories = list_split_directories(root, split)
    if len(directories) > 1:
        raise InputError(
            f"Both {directories[0]} and {directories[1]} may be the {split} split. Rename one of "
            f"them to {split}."
        )
    if not directories:
        return None
    inner = directories[0] / directories[0].name
    return inner if list_entries(directories[0]) == [inner] and inner.is_dir() else directories[0]


def find_split_table(root: Path, split: str) -> Path | None:
    """Return the table of `split`, such as train.csv or train/metadata.jsonl, or None.

    Raises:
        InputError: If there are several.
    """
    tables = table_search.find_tables(root, split)
    for directory in list_split_directories(root, split):
        tables += table_search.find_tables(directory, None)
        tables += table_search.find_tables(directory, split)
    return table_search.select_only_table(tables)

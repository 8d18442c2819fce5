"""Recognizing the split that the name of a file or directory denotes."""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

TRAIN_SPLIT = "train"
_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN_SPLIT),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
}
# The first of these splits that has labels is the test set.
TEST_SPLIT_ORDER = ("test", "val")


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a name in snake case, kebab case or camel case."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def get_split(name: str) -> str | None:
    """Return "train", "test" or "val" if the words of `name` denote exactly one of them.

    Example:
        >>> [get_split(name) for name in ("trainLabels", "seg_test", "Valid", "train_test_split")]
        ['train', 'test', 'val', None]
    """
    splits = {_SPLIT_BY_WORD[word] for word in split_words(name) if word in _SPLIT_BY_WORD}
    return splits.pop() if len(splits) == 1 else None


def list_directory_splits(root: Path, paths: Iterable[str]) -> list[str | None]:
    """Return, for each file, the split of its first directory below `root` that has one."""

    @functools.cache
    def get_directory_split(directory: Path) -> str | None:
        names = Path(os.path.relpath(directory, root)).parts
        return next(filter(None, map(get_split, names)), None)

    return [get_directory_split(Path(path).parent) for path in paths]

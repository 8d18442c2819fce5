"""Finding the label tables of a dataset by their conventional file names."""

import re
from pathlib import Path

from jaxinc.data.images import listing
from jaxinc.data.labels import split_names
from jaxinc.data.labels.json_tables import JSON_SUFFIXES
from jaxinc.data.labels.research_lists import CUB_LABEL_FILE
from jaxinc.utils.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES)
# The images of a table in such a directory are under its parent.
ANNOTATION_DIRECTORY_NAME = re.compile(r"annotations?|meta(data)?|labels|lists|splits", re.I)
_TABLE_NAME = re.compile(
    r"(labels|metadata|annotations)\.(csv|tsv|jsonl)|labels\.json|_classes\.csv"
    rf"|{re.escape(CUB_LABEL_FILE)}",
    re.IGNORECASE,
)
# The words that may accompany a split's name, as in train_labels.csv.
_QUALIFIERS = {"label", "labels", "annotations", "metadata", "list", "set", "data", "images"}


def find_tables(directory: Path, split: str | None) -> list[Path]:
    """Return the tables that are named after `split`, or that have a generic name if it is None.

    Args:
        directory: It is searched, and so are its subdirectories such as annotations/.
        split: A result of `split_names.get_split`.
    """
    entries = listing.list_entries(directory)
    for path in list(entries):
        if ANNOTATION_DIRECTORY_NAME.fullmatch(path.name) and path.is_dir():
            entries += listing.list_entries(path)
    tables = [path for path in entries if _has_table_name(path, split) and path.is_file()]
    # Food-101 has each list as .txt and as .json, and trainval.txt is train.txt with val.txt.
    tables = [t for t in tables if t.suffix != ".json" or t.with_suffix(".txt") not in tables]
    return [t for t in tables if t.stem != "trainval" or t.with_stem("train") not in tables]


def find_directory_table(directory: Path) -> Path | None:
    """Return the table that labels the images in `directory`, such as metadata.jsonl, or None.

    Raises:
        InputError: If there are several.
    """
    tables = find_tables(directory, None)
    if split := split_names.get_split(directory.absolute().name):
        tables += find_tables(directory, split)
    return select_only_table(tables)


def select_only_table(tables: list[Path]) -> Path | None:
    """Return the only element of `tables`, or None if it is empty. Several are an error."""
    if len(tables) > 1:
        raise InputError(
            f"Both {tables[0]} and {tables[1]} may contain the labels. Pass one of them instead of "
            "the directory, or rename the other."
        )
    return tables[0] if tables else None


def _has_table_name(path: Path, split: str | None) -> bool:
    if split is None:
        return bool(_TABLE_NAME.fullmatch(path.name))
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return False
    words = [word for word in split_names.split_words(path.stem) if word not in _QUALIFIERS]
    return len(words) == 1 and split_names.get_split(words[0]) == split

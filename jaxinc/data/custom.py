"""Streaming any dataset from disk: class directories, label tables, or TFDS's prepared data."""

import os
from pathlib import Path

from jaxinc.data import directories, split_files, tfds
from jaxinc.data.labels import split_search
from jaxinc.data.splits import Dataset
from jaxinc.utils.errors import InputError

_DATA_DIR_CONSTRAINT = (
    "data_dir (--data_dir) must be a directory with train/<class>/ and either test/<class>/ or "
    "val/<class>/, a label table or its directory, or a directory that TFDS has prepared."
)


def load(data_dir: str | os.PathLike[str] | None, image_size: int = 224) -> Dataset:
    """Open the dataset in `data_dir` as streams.

    Args:
        data_dir: A directory with train/<class>/ and either test/<class>/ or val/<class>/, a label
            table or its directory, or a directory with exactly one dataset that TFDS has prepared.
        image_size: The maximum height and width of the decoded images.

    Raises:
        InputError: If `data_dir` is None, or contains no dataset or several.
    """
    if data_dir is None:
        raise InputError(
            f"This experiment requires --data_dir or --dataset. {_DATA_DIR_CONSTRAINT}"
        )
    directory = Path(data_dir).expanduser()
    if split_files.contains_splits(directory):
        return directories.stream_directory(directory, image_size)
    prepared_directories = tfds.find_prepared_datasets(directory)
    if len(prepared_directories) > 1:
        raise InputError(
            f"{directory} contains {len(prepared_directories)} datasets. Pass one of them as "
            f"data_dir (--data_dir), such as {prepared_directories[0]}."
        )
    if not prepared_directories and split_search.contains_dataset(directory):
        return directories.stream_directory(directory, image_size)
    if not prepared_directories:
        problem = "contains no dataset" if directory.exists() else "does not exist"
        raise InputError(f"{directory} {problem}. {_DATA_DIR_CONSTRAINT}")
    return tfds.load(prepared_directories[0], image_size)

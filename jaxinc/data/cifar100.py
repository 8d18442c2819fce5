"""CIFAR-100 (Krizhevsky, 2009), read from the official binary archive."""

import os
import tarfile
import zlib
from pathlib import Path

import numpy as np
from einops import rearrange

from jaxinc.data import directories, download, split_files
from jaxinc.data.labels import split_search
from jaxinc.data.splits import Dataset
from jaxinc.data.task import Task
from jaxinc.utils.errors import InputError

_ARCHIVE_NAME = "cifar-100-binary.tar.gz"
_URL = f"https://www.cs.toronto.edu/~kriz/{_ARCHIVE_NAME}"
_SHA256 = "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
_MEMBER_NAMES = ("train.bin", "test.bin", "fine_label_names.txt")
# A record is the coarse label, the fine label, and the red, green and blue planes.
_RECORD_BYTES = 2 + 3 * 32 * 32


def load(data_dir: str | os.PathLike[str] | None = None, image_size: int = 224) -> Dataset:
    """Load CIFAR-100 into memory, with its fine labels.

    Args:
        data_dir: The binary archive, its extracted directory, the parent of either, or a directory
            with train/<class>/ and test/<class>/. By default, the archive is downloaded to the
            cache.
        image_size: The maximum height and width of images from class directories.

    Raises:
        InputError: If a file is missing or corrupt, or the download fails.
    """
    if data_dir is None:
        path = download.download_archive(_URL, _SHA256)
    else:
        path = Path(data_dir).expanduser()
    if split_files.contains_splits(path) or split_search.is_table_file(path):
        return directories.load_directory(path, image_size)
    for directory in (path, path / "cifar-100-binary"):
        if all((directory / name).is_file() for name in _MEMBER_NAMES):
            members = {name: (directory / name).read_bytes() for name in _MEMBER_NAMES}
            return _parse_members(members, directory)
    for file in (path, path / _ARCHIVE_NAME):
        if file.is_file():
            return _parse_members(_read_members(file), file)
    if split_search.contains_dataset(path):
        return directories.load_directory(path, image_size)
    problem = "contains no CIFAR-100 in a supported format" if path.exists() else "does not exist"
    raise _create_error(path, problem)


def _read_members(archive_file: Path) -> dict[str, bytes]:
    members = {}
    try:
        with tarfile.open(archive_file) as archive:
            for member in archive:
                name = Path(member.name).name
                if name in _MEMBER_NAMES and (stream := archive.extractfile(member)):
                    members[name] = stream.read()
            # gzip verifies its CRC only at the end of the file.
            archive.fileobj.read(-1)
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise _create_error(archive_file, "is corrupt, or is not a tar archive") from error
    if missing_names := [name for name in _MEMBER_NAMES if name not in members]:
        raise _create_error(archive_file, f"has no {missing_names[0]}")
    return members


def _parse_members(members: dict[str, bytes], source: Path) -> Dataset:
    class_names = members["fine_label_names.txt"].decode("utf-8-sig", errors="replace").split()

    def parse_split(name: str) -> Task:
        if not members[name] or len(members[name]) % _RECORD_BYTES:
            raise _create_error(source, f"has a truncated {name}")
        records = np.frombuffer(members[name], np.uint8).reshape(-1, _RECORD_BYTES)
        if set(records[:, 1].tolist()) != set(range(len(class_names))):
            raise _create_error(source, f"has a {name} that does not match fine_label_names.txt")
        images = rearrange(records[:, 2:], "n (c h w) -> n h w c", c=3, h=32)
        return Task(class_names, np.ascontiguousarray(images), records[:, 1])

    return Dataset(parse_split("train.bin"), parse_split("test.bin"))


def _create_error(path: Path, problem: str) -> InputError:
    return InputError(
        f"{path} {problem}. data_dir (--data_dir) must be {_ARCHIVE_NAME} (the binary version, not "
        "the Python version), its extracted directory, or a directory with train/<class>/ and "
        "test/<class>/."
    )

"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), read from its four IDX files."""

import functools
import gzip
import math
import os
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from jaxinc.data import directories, download, split_files
from jaxinc.data.labels import split_search
from jaxinc.data.splits import Dataset
from jaxinc.data.task import Task
from jaxinc.utils.errors import InputError

CLASS_NAMES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
_SHA256 = {
    "train-images-idx3-ubyte": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels-idx1-ubyte": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images-idx3-ubyte": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}
# An IDX header is this prefix, the number of axes in 1 byte, and each axis's length in 4 bytes.
_IDX_UINT8_MAGIC = b"\0\0\x08"


def load(data_dir: str | os.PathLike[str] | None = None, image_size: int = 32) -> Dataset:
    """Load Fashion-MNIST into memory.

    Args:
        data_dir: A directory with the four IDX files, gzipped or not, or with train/<class>/ and
            test/<class>/. By default, the files are downloaded to the cache.
        image_size: The maximum height and width of images from class directories.

    Raises:
        InputError: If a file is missing or corrupt, or the download fails.
    """
    if data_dir is None:
        return _read_dataset(_download_file)
    directory = Path(data_dir).expanduser()
    has_idx_files = any(directory.glob("train-images?idx3-ubyte*"))
    if split_files.contains_splits(directory) or (
        not has_idx_files and split_search.contains_dataset(directory)
    ):
        return directories.load_directory(directory, image_size)
    return _read_dataset(functools.partial(_find_file, directory))


def _download_file(name: str) -> Path:
    return download.download_archive(f"{_URL}/{name}.gz", _SHA256[name])


def _find_file(directory: Path, name: str) -> Path:
    # Some decompressors restore the file name in the gzip header, which has ".idx".
    for candidate in (name, f"{name}.gz", name.replace("-idx", ".idx")):
        if (directory / candidate).is_file():
            return directory / candidate
    raise _create_error(directory, f"has no {name}" if directory.exists() else "does not exist")


def _read_dataset(get_path: Callable[[str], Path]) -> Dataset:
    def read_split(prefix: str) -> Task:
        images = _read_idx(get_path(f"{prefix}-images-idx3-ubyte"), axis_count=3)
        labels_file = get_path(f"{prefix}-labels-idx1-ubyte")
        labels = _read_idx(labels_file, axis_count=1)
        if len(labels) != len(images) or set(labels.tolist()) != set(range(len(CLASS_NAMES))):
            raise _create_error(labels_file, f"does not contain {len(images)} labels from 0 to 9")
        return Task(CLASS_NAMES, images[..., None], labels)

    return Dataset(read_split("train"), read_split("t10k"))


def _read_idx(file: Path, axis_count: int) -> UInt8[np.ndarray, "..."]:
    content = file.read_bytes()
    try:
        # Detect gzip by content, because a browser may decompress a file and keep its name.
        content = content if content.startswith(_IDX_UINT8_MAGIC) else gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise _create_error(file, "is corrupt, or is not an IDX file") from error
    header_bytes = 4 + 4 * axis_count
    shape = [int.from_bytes(content[offset : offset + 4]) for offset in range(4, header_bytes, 4)]
    has_expected_magic = content[:4] == _IDX_UINT8_MAGIC + bytes([axis_count])
    if not has_expected_magic or len(content) != header_bytes + math.prod(shape):
        raise _create_error(file, f"is truncated, or is not an IDX file of rank {axis_count}")
    return np.frombuffer(content, np.uint8, offset=header_bytes).reshape(shape)


def _create_error(path: Path, problem: str) -> InputError:
    return InputError(
        f"{path} {problem}. data_dir (--data_dir) must be a directory with Fashion-MNIST's four "
        "IDX files, gzipped or not, or with train/<class>/ and test/<class>/."
    )

"""The 1,797 handwritten digits of 8 x 8 pixels that scikit-learn bundles (UCI repository)."""

import os
from pathlib import Path

import numpy as np

from jaxinc.data import directories
from jaxinc.data.labels import split_search
from jaxinc.data.splits import Dataset
from jaxinc.data.task import Task
from jaxinc.utils.errors import InputError

_TEST_STRIDE = 5


def load(data_dir: str | os.PathLike[str] | None = None, image_size: int = 224) -> Dataset:
    """Load the digits, with every fifth image of each class in the test split.

    Args:
        data_dir: If set, a directory with train/<class>/ and test/<class>/ to load instead.
        image_size: The maximum height and width of images from `data_dir`.

    Returns:
        The two splits, in memory. The class names are "0" to "9".

    Raises:
        InputError: If `data_dir` has another layout, or contains an unreadable image.

    Example:
        >>> load().train.images.shape
        (1433, 8, 8, 3)
    """
    if data_dir is not None:
        directory = Path(data_dir).expanduser()
        if not split_search.contains_dataset(directory):
            raise InputError(
                f"data_dir (--data_dir) must contain train/ and test/, or a label table; got "
                f"{directory}. Omit it to use the bundled digits."
            )
        return directories.load_directory(directory, image_size)

    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images[..., None] * 255 / 16).astype(np.uint8)
    is_test = np.zeros(len(images), bool)
    for digit in range(10):
        is_test[np.flatnonzero(digits.target == digit)[::_TEST_STRIDE]] = True
    class_names = [str(digit) for digit in range(10)]
    return Dataset(
        *(Task(class_names, images[mask], digits.target[mask]) for mask in (~is_test, is_test))
    )

"""Streaming an image dataset that TFDS has prepared. Reading it does not require TensorFlow."""

import importlib.util
import io
import itertools
import os
import platform
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxinc.data import streamed_images
from jaxinc.data.splits import TEST_SPLITS, Dataset
from jaxinc.data.streams import ImageStream
from jaxinc.data.task import Task
from jaxinc.data.tfrecords import TFRecords
from jaxinc.runtime import processes
from jaxinc.utils import hashing, parallel, progress
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Labels

_INFO_FILE = "dataset_info.json"
_TEST_STRIDE = 5

type _LabeledStream = tuple[ImageStream, Labels]


class _Split(NamedTuple):
    description: str  # for error messages
    records: Any  # a sequence of serialized `tf.train.Example` messages
    image_key: str
    label_key: str

    def read_example(self, index: int) -> tuple[bytes, int]:
        """Return a record's encoded image and its label."""
        from tensorflow_datasets.proto import tf_example_pb2

        features = tf_example_pb2.Example.FromString(self.records[index]).features.feature
        image, label = features[self.image_key], features[self.label_key]
        return image.bytes_list.value[0], label.int64_list.value[0]


class _Record(NamedTuple):
    """An item of an `ImageStream`, which `formats.open_stream` opens."""

    split: _Split
    record_index: int

    def open_content(self) -> io.BytesIO:
        return io.BytesIO(self.split.read_example(self.record_index)[0])

    def __str__(self) -> str:
        return f"record {self.record_index} of {self.split.description}"


class _SplitIndex(NamedTuple):
    items: list[_Record]
    keys: list[int]
    labels: Labels


def find_prepared_datasets(directory: Path) -> list[Path]:
    """Return the shallowest prepared datasets in `directory`, down to NAME/CONFIG/VERSION."""
    for depth in range(4):
        if info_files := sorted(directory.glob("*/" * depth + _INFO_FILE)):
            return [file.parent for file in info_files]
    return []


def prepare_dataset(name: str, data_dir: str | os.PathLike[str] | None) -> Path:
    """Download and prepare a dataset from the TFDS catalog, unless it is already prepared.

    Args:
        name: The dataset's name in the catalog.
        data_dir: The TFDS data directory, or None for the TFDS default.

    Returns:
        The directory to pass to `load`.

    Raises:
        InputError: If TFDS is not installed, or fails to prepare the dataset.
    """
    tfds = _import_tfds()
    try:
        builder = tfds.builder(name, data_dir=data_dir, try_gcs=False)
        if not builder.is_prepared():
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config, file_format="array_record")
    except Exception as error:  # TFDS propagates the exceptions of several libraries.
        raise InputError(
            f"TFDS cannot prepare {name!r} ({type(error).__name__}: {str(error).strip()[:200]!r}). "
            "Preparing most datasets requires TensorFlow, and some require a manual download. Run "
            "`tfds build` in any environment, and pass its output as data_dir (--data_dir)."
        ) from error
    return Path(builder.data_dir)


def load(directory: Path, image_size: int) -> Dataset:
    """Open a prepared dataset as streams.

    Without a labeled test split, every fifth image of each class is held out. Classes with no
    test image are excluded, with a warning.

    Args:
        directory: The directory that contains dataset_info.json.
        image_size: The maximum height and width of the decoded images.

    Raises:
        InputError: If TFDS is not installed, or the dataset is corrupt or is not a labeled image
            classification dataset.
    """
    class_names, indexes = _index_dataset(directory)
    size = streamed_images.estimate_common_size(indexes[0].items, image_size)
    splits = [
        (streamed_images.create_stream(items, keys, size), labels)
        for items, keys, labels in indexes
    ]
    train, test = splits if len(splits) == 2 else _hold_out_test_split(*splits[0])
    common_labels = np.intersect1d(train[1], test[1])
    if excluded_names := [class_names[label] for label in np.setdiff1d(train[1], common_labels)]:
        warnings.warn(f"Excluded classes that have no test image: {excluded_names}", stacklevel=2)

    def create_task(images: ImageStream, labels: Labels) -> Task:
        rows = np.flatnonzero(np.isin(labels, common_labels))
        common_names = [class_names[label] for label in common_labels]
        return Task(common_names, images[rows], np.searchsorted(common_labels, labels[rows]))

    return Dataset(create_task(*train), create_task(*test))


def _import_tfds() -> Any:
    if importlib.util.find_spec("tensorflow_datasets") is None:
        raise InputError(
            "--dataset and TFDS-prepared data require tensorflow-datasets, which has no build for "
            f"Python 3.15 and is not installed in this Python {platform.python_version()}. Install "
            "jaxinc on Python 3.14, or pass a directory with train/<class>/ and test/<class>/ as "
            "data_dir (--data_dir)."
        )
    import tensorflow_datasets

    return tensorflow_datasets


def _index_dataset(directory: Path) -> tuple[Sequence[str], list[_SplitIndex]]:
    """Return the class names, and the indexes of the training split and any labeled test split."""
    tfds = _import_tfds()
    try:
        info = tfds.builder_from_directory(str(directory)).info
        image_key, label_key = _find_feature_keys(info, directory)
        splits = {
            name: _Split(f"{name} in {directory}", _open_records(info, name), image_key, label_key)
            for name in ("train", *TEST_SPLITS)
            if name in info.splits
        }
        # In a competition's test split, every label is -1.
        labeled_names = [name for name, split in splits.items() if split.read_example(0)[1] >= 0]
        if "train" not in labeled_names:
            raise InputError(
                f"{directory} has no labeled split named 'train'; its splits are "
                f"{list(info.splits)}. Choose another dataset."
            )
        indexes = [_index_split(splits[name]) for name in labeled_names[:2]]
        return info.features[label_key].names, indexes
    except InputError:
        raise
    except Exception as error:  # TFDS, ArrayRecord and protobuf have no common exception type.
        raise InputError(
            f"{directory} is corrupt or incomplete ({str(error).strip()[:200]!r}). Prepare the "
            "dataset again."
        ) from error


def _hold_out_test_split(images: ImageStream, labels: Labels) -> list[_LabeledStream]:
    """Return a training and a test split. The latter has each class's every fifth image by key."""
    order = np.lexsort((images.keys, labels))
    index_in_class = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    is_test = index_in_class % _TEST_STRIDE == 1
    return [(images[rows], labels[rows]) for rows in (order[~is_test], order[is_test])]


def _find_feature_keys(info: Any, directory: Path) -> list[str]:
    """Return the keys of the image feature and the label feature."""
    from tensorflow_datasets import features

    selected_keys = []
    for feature_type, default_key in ((features.Image, "image"), (features.ClassLabel, "label")):
        keys = [key for key, feature in info.features.items() if isinstance(feature, feature_type)]
        preferred_keys = [
            key for key in (*(info.supervised_keys or ()), default_key) if key in keys
        ]
        keys = preferred_keys[:1] or keys
        if len(keys) != 1:
            raise InputError(
                f"The examples in {directory} must have exactly one {feature_type.__name__} "
                f"feature; got {keys}. Choose another dataset."
            )
        selected_keys += keys
    return selected_keys


def _open_records(info: Any, split_name: str) -> Any:
    files = [str(path) for path in info.splits[split_name].filepaths]
    file_format = info.file_format.value if info.file_format else "tfrecord"
    if file_format == "tfrecord":
        return TFRecords(files)
    if file_format != "array_record":
        raise InputError(
            f"The TFDS file_format must be 'tfrecord' or 'array_record'; got {file_format!r}."
        )
    import grain

    return grain.sources.ArrayRecordDataSource(files)


def _index_split(split: _Split) -> _SplitIndex:
    """Read every record once, for its label and its key. No image is decoded."""

    def read_key_and_label(index: int) -> tuple[int, int, int]:
        content, label = split.read_example(index)
        # The key is two 31-bit halves, because JAX truncates int64 values between processes.
        return (*divmod(hashing.hash_to_uint64(content) >> 2, 2**31), label)

    def scan_shard(indices: Int[np.ndarray, " records"]) -> Int[np.ndarray, "records 3"]:
        rows = parallel.map_in_threads(read_key_and_label, indices.tolist())
        with_progress = progress.create_progress_bar("indexing", len(indices), "image", rows)
        return np.array(list(with_progress), np.int32)

    record_count = len(split.records)
    table = processes.map_across_processes(scan_shard, np.arange(record_count))
    high_bits, low_bits, labels = table.astype(np.int64).T
    items = list(map(_Record, itertools.repeat(split), range(record_count)))
    return _SplitIndex(items, (high_bits << 31 | low_bits).tolist(), labels)

import io
import json
import struct
import sys

import numpy as np
import pytest
from PIL import Image

from jaxinc import InputError
from jaxinc.data import custom, tfds

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 28, 28), np.uint8)
LABELS = np.arange(20) % 10 % 3


def write_tfrecord(file, records):
    framed = (struct.pack("<QI", len(record), 0) + record + bytes(4) for record in records)
    file.write_bytes(b"".join(framed))


def write_array_record(file, records):
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(file), "group_size:1")
    for record in records:
        writer.write(record)
    writer.close()


def serialize_example(image, label):
    from tensorflow_datasets.proto import tf_example_pb2

    Image.fromarray(image).save(encoded := io.BytesIO(), "PNG")
    example = tf_example_pb2.Example()
    example.features.feature["pixels"].bytes_list.value.append(encoded.getvalue())
    example.features.feature["label"].int64_list.value.append(int(label))
    return example.SerializeToString()


def write_prepared_dataset(root, file_format, split_names=("train", "validation", "test")):
    """Write two shards per split. As in ImageNet, the test split is unlabeled."""
    from tensorflow_datasets import features

    (directory := root / "toy/1.0.0").mkdir(parents=True)
    write_shard = {"tfrecord": write_tfrecord, "array_record": write_array_record}[file_format]
    for split in split_names:
        records = list(map(serialize_example, IMAGES, [-1] * 20 if split == "test" else LABELS))
        for index, shard in enumerate((records[:12], records[12:])):
            write_shard(directory / f"toy-{split}.{file_format}-0000{index}-of-00002", shard)
    labels = {name: features.ClassLabel(names=list("abcd")) for name in ("coarse", "label")}
    features.FeaturesDict({"pixels": features.Image(), **labels}).save_config(str(directory))
    splits = [{"name": split, "shardLengths": ["12", "8"]} for split in split_names]
    info = {"name": "toy", "version": "1.0.0", "fileFormat": file_format, "splits": splits}
    (directory / "dataset_info.json").write_text(json.dumps(info))
    return directory


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_prepared_dataset_is_streamed(file_format, tmp_path):
    directory = write_prepared_dataset(tmp_path, file_format)
    assert tfds.prepare_dataset("toy", tmp_path) == directory
    for split in custom.load(tmp_path):
        assert (split.class_names, split.labels.tolist()) == (tuple("abc"), LABELS.tolist())
        np.testing.assert_array_equal(np.asarray(split.images)[..., 1], IMAGES)


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_truncated_shard_error(file_format, tmp_path):
    directory = write_prepared_dataset(tmp_path, file_format)
    shard = next(directory.glob("toy-validation*00001-of*"))
    shard.write_bytes(shard.read_bytes()[:3000])
    with pytest.raises(InputError, match="corrupt or incomplete"):
        custom.load(directory)


def test_missing_test_split_is_held_out_from_train(tmp_path):
    train, test = custom.load(write_prepared_dataset(tmp_path, "tfrecord", ["train"]))
    assert np.bincount(test.labels).tolist() == [2, 1, 1]
    assert len(train.labels) == 16
    expected = {image.tobytes(): label for image, label in zip(IMAGES, LABELS, strict=True)}
    actual = {
        image[..., 0].tobytes(): label
        for split in (train, test)
        for image, label in zip(np.asarray(split.images), split.labels, strict=True)
    }
    assert actual == expected


def test_unknown_dataset_name_error(tmp_path):
    with pytest.raises(InputError, match="cannot prepare 'unknown_dataset'"):
        tfds.prepare_dataset("unknown_dataset", tmp_path)


@pytest.mark.parametrize(
    "use_tfds", [custom.load, lambda directory: tfds.prepare_dataset("mnist", directory)]
)
def test_tfds_not_installed_error(use_tfds, tmp_path, monkeypatch):
    (tmp_path / "dataset_info.json").write_text("{}")
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(InputError, match=r"no build for Python 3\.15.*on Python 3\.14"):
        use_tfds(tmp_path)

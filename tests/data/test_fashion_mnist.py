import gzip
import struct

import numpy as np
import pytest

from jaxinc import InputError
from jaxinc.data import fashion_mnist

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 28, 28), np.uint8)
LABELS = np.arange(20, dtype=np.uint8) % 10
IDX_FILES = {
    f"{split}-{suffix}-ubyte": content
    for split in ("train", "t10k")
    for suffix, content in (
        ("images-idx3", struct.pack(">4i", 2051, 20, 28, 28) + IMAGES.tobytes()),
        ("labels-idx1", struct.pack(">2i", 2049, 20) + LABELS.tobytes()),
    )
}


@pytest.mark.parametrize(
    "transform_file",
    [
        lambda name, content: (name, content),
        lambda name, content: (f"{name}.gz", gzip.compress(content)),
        lambda name, content: (f"{name}.gz", content),
        lambda name, content: (name.replace("-idx", ".idx"), content),
    ],
    ids=["decompressed", "gzipped", "decompressed_with_gz_suffix", "name_from_gzip_header"],
)
def test_idx_file_variants_load_identical_data(transform_file, tmp_path):
    for name, content in (transform_file(*file) for file in IDX_FILES.items()):
        (tmp_path / name).write_bytes(content)
    for split in fashion_mnist.load(tmp_path):
        np.testing.assert_array_equal(split.images, np.stack([IMAGES] * 3, axis=-1))
        assert [split.class_names[label] for label in split.labels[8:10]] == ["Bag", "Ankle boot"]


@pytest.mark.parametrize(
    ("corrupt_content", "message"),
    [
        (lambda content: content[:-1], "is truncated"),
        (lambda content: b"", "is truncated"),
        (lambda content: gzip.compress(content)[:-9], "is corrupt"),
        (lambda content: b"<html>", "not an IDX file"),
        (lambda content: content[:-1] + b"\x0a", "labels from 0 to 9"),
        (lambda content: None, "has no t10k-labels"),
    ],
)
def test_invalid_idx_file_error(corrupt_content, message, tmp_path):
    for name, content in IDX_FILES.items():
        if (content := corrupt_content(content) if "t10k-labels" in name else content) is not None:
            (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        fashion_mnist.load(tmp_path)

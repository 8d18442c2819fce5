"""A small dataset in each of the formats that the CIFAR-100 loader reads."""

import tarfile

import numpy as np
from PIL import Image

from jaxinc import Task
from jaxinc.data import splits
from jaxinc.utils import hashing

ARCHIVE_NAME = "cifar-100-binary.tar.gz"
CLASS_NAMES = ("apple", "bee", "crab")
IMAGES = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
LABELS = np.arange(12) % 3


def write_cifar_files(root):
    """Write the archive, its contents in extracted/, and class directories in directories/."""
    extracted = root / "extracted" / "cifar-100-binary"
    extracted.mkdir(parents=True)
    (extracted / "fine_label_names.txt").write_text("\n".join(CLASS_NAMES) + "\n")
    for split, rows in (("train", range(9)), ("test", range(9, 12))):
        records = b""
        for row in rows:
            image = Image.fromarray(IMAGES[row])
            planes = b"".join(plane.tobytes() for plane in image.split())
            records += bytes([19, LABELS[row]]) + planes
            directory = root / "directories" / split / CLASS_NAMES[LABELS[row]]
            directory.mkdir(parents=True, exist_ok=True)
            image.save(directory / f"{99 - row}.PNG")
        (extracted / f"{split}.bin").write_bytes(records)
    with tarfile.open(root / ARCHIVE_NAME, "w:gz") as archive:
        archive.add(extracted, extracted.name)
    return root


def assert_matches_written_data(dataset):
    def hash_unordered(task):
        return hashing.hash_tree(vars(splits.select_classes(task, task.class_names)))

    for split, rows in ((dataset.train, slice(9)), (dataset.test, slice(9, None))):
        expected = Task(CLASS_NAMES, IMAGES[rows], LABELS[rows])
        assert hash_unordered(split) == hash_unordered(expected)

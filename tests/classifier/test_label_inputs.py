"""Labels from class directories, tables and arguments."""

import os
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from jaxinc import InputError
from jaxinc.data.labels import grouping, tables
from jaxinc.utils import text
from tests.generated_images import generate_image, write_classes

IMAGE = generate_image(0)


def count_images_by_class(images, labels=None):
    labelled = grouping.group_by_class(images, labels, grouping.LabelScanOptions(Path("model")))
    return {name: len(sources) for name, sources in labelled.classes.items()}


def test_system_files_are_ignored_and_symlinks_are_followed_once(tmp_path):
    root = write_classes(tmp_path / "images", {"a": 0, "a/deep": 0, "b c": 1}, range(1))
    write_classes(root, {"__MACOSX": 0, ".ipynb_checkpoints": 0, "a/@eaDir": 0}, range(1))
    for name in (".DS_Store", "._x.jpg", "Thumbs.db", "notes.txt", "0.AAE", "0.png.xmp"):
        for directory in (root, root / "a"):
            (directory / name).write_text("ignored")
    IMAGE.save(root / "a/no_suffix", "png")
    os.mkfifo(root / "a/pipe")
    (root / "a/up").symlink_to(root)
    (root / "linked").symlink_to(write_classes(tmp_path, {"x": 2, "y": 2}, range(1)) / "x")
    (tmp_path / "x/y").symlink_to(tmp_path / "y")
    (tmp_path / "y/x").symlink_to(tmp_path / "x")
    assert count_images_by_class(root) == {"a": 3, "b c": 1, "linked": 2}
    for name in ("St. Bernard", "a/2023"):  # Broken symlinks are reported when read.
        (root / name).symlink_to(Path(name).name)
    assert count_images_by_class(root) == {"St. Bernard": 1, "a": 4, "b c": 1, "linked": 2}


def test_nfc_and_nfd_names_are_one_class(tmp_path):
    names = {unicodedata.normalize(form, "café 한글"): 0 for form in ("NFC", "NFD")}
    assert list(count_images_by_class(write_classes(tmp_path, names))) == ["café 한글"]


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["train/a", "test/a"], r"probably meant \S+/train\."),
        (["Train", "val"], r"probably meant \S+/Train\."),
        (["train/a", "train/b"], "probably meant"),
        (["seg_train/a", "seg_test/a"], r"probably meant \S+/seg_train\."),
        (["zip/a", "zip/b"], "--label=zip"),
        (["."], "--label=NAME"),
        ([".", "a"], "1 image outside any class"),
    ],
)
def test_non_class_directories_are_rejected(tmp_path, directories, message):
    with pytest.raises(InputError, match=message):
        count_images_by_class(write_classes(tmp_path, dict.fromkeys(directories, 0), range(1)))


def test_train_is_a_valid_class_name(tmp_path):
    assert count_images_by_class(write_classes(tmp_path, {"train": 0, "bus": 1})) == {
        "bus": 4,
        "train": 4,
    }


def test_empty_class_directory_is_rejected(tmp_path):
    (write_classes(tmp_path, {"train": 0, "bus": 1}) / "tram").mkdir()
    with pytest.raises(InputError, match="'tram' has no image"):
        count_images_by_class(tmp_path)


def test_explicit_labels_are_validated():
    batch = np.zeros((3, 4, 4, 3), np.uint8)
    assert count_images_by_class(batch, np.array([7, 7, 1])) == {"1": 1, "7": 2}
    for labels, message in [
        (["a"], "3 images but 1"),
        (" ", "non-empty string"),
        (None, "Pass labels"),
    ]:
        with pytest.raises(InputError, match=message):
            count_images_by_class(batch, labels)


@pytest.fixture
def read_table(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("é 1.png", "2.png"):
        IMAGE.save(tmp_path / "in" / name)

    def write_and_read(content):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        pairs = tables.read_table(tmp_path / "t.csv").pairs
        return [(Path(path).relative_to(tmp_path).as_posix(), label) for path, label in pairs]

    return write_and_read


TABLE_TEXT = 'path,label\nin/é 1.png,"crème, brûlée"\nin/2.png,007\n'


@pytest.mark.parametrize(
    "content",
    [
        *(
            TABLE_TEXT.encode(code)
            for code in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32")
        ),
        TABLE_TEXT.replace("\n", "\r\n").replace("/", "\\"),
        TABLE_TEXT.replace("\n", "\r"),
        TABLE_TEXT.replace("é 1", "e\u0301 1"),
        TABLE_TEXT.removeprefix("path,label\n").rstrip(),
        "Holiday images,\n,\n" + TABLE_TEXT + ",\n\n",
        'image,img_path,label,error\n1,in/é 1.png,"crème, brûlée"\n2,x.png,,no\n3,in/2.png,007',
        "sep=;\nBild;Klasse\nin/é 1.png;crème, brûlée\nin/2.png;007",
        "crème, brûlée\tin/é 1.png\n007\tin/2.png",
        ',Label , File Name,note\n1, "crème, brûlée" ,in/é 1.png,x.png\n2,007,in/2.png',
    ],
)
def test_spreadsheet_dialects_are_parsed(read_table, content):
    assert read_table(content) == [("in/é 1.png", "crème, brûlée"), ("in/2.png", "007")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a table"),
        ("path,label\n", "no data rows"),
        ("path,label\nin/2.png,\n", "Line 2 .* no label"),
        ("path,label\nin/2.png,fish, tropical\n", "Line 2 .* more cells"),
        ('path,label\nin/2.png,"a\nb"\n', "line break"),
        ('path,label,note\nin/2.png,a,"x\nin/2.png,b,\n', "Close the quote"),
        ("path,label\nin,a\n", "got the directory"),
        ("in/2.pgn,a\nin/2.png,b\n", "Line 1"),
        (TABLE_TEXT.replace("\n", "\r").encode("mac_roman"), "encoding"),
        ("in/2.png,a,b\n", "which column"),
        (b"PK\x03\x04\0\0", "Save it as CSV"),
        ("path,label\nin/2.png,кошка\nin/2.png,собака".encode("cp1251"), "encoding"),
    ],
)
def test_invalid_table_is_rejected(read_table, content, message):
    with pytest.raises(InputError, match=message):
        read_table(content)


def test_csv_escaping_round_trips_and_prevents_formulas():
    generator = np.random.default_rng(0)
    for _ in range(500):
        name = "".join(generator.choice(list("='+-@ a\t"), 3))
        assert text.unescape_csv_cell(cell := text.escape_csv_cell(name)) == name
        assert not cell.lstrip(" ").startswith(("=", "+", "-", "@"))

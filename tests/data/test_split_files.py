"""The splits of datasets as Kaggle, Hugging Face, Roboflow and researchers publish them."""

from pathlib import Path

import pytest

from jaxinc import InputError
from jaxinc.data.images.file_options import FileOptions, use_file_options
from jaxinc.data.labels import split_search
from jaxinc.data.labels.table_options import TableOptions
from jaxinc.data.split_files import list_split_files
from tests.data.labels.helpers import write_files

FLAT_IMAGES = "images/a.jpg images/b.jpg images/c.jpg images/d.jpg"
SPLIT_IMAGES = "train/a.jpg train/b.jpg valid/c.jpg valid/d.jpg"
TRAIN_ROWS, TEST_ROWS = "id,label\na,cat\nb,dog\n", "id,label\nc,cat\nd,dog\n"


def write_dataset(root, images, tables):
    return write_files(root, dict.fromkeys(images.split(), "") | tables)


def list_stems(path, **options):
    with use_file_options(FileOptions(table=TableOptions(**options))):
        return [
            {name: [Path(file).stem for file in files] for name, files in split.items()}
            for split in list_split_files(path)
        ]


@pytest.mark.filterwarnings("ignore:.* is not used")
@pytest.mark.parametrize(
    ("images", "tables"),
    [
        (FLAT_IMAGES, {"train.csv": TRAIN_ROWS, "test_labels.csv": TEST_ROWS}),
        (FLAT_IMAGES, {"train.csv": TRAIN_ROWS, "val.csv": TEST_ROWS, "test.csv": "id\na\n"}),
        (FLAT_IMAGES, {"train.csv": TRAIN_ROWS, "val.csv": TEST_ROWS, "test.txt": "a 0\nb 0\n"}),
        (FLAT_IMAGES, {"meta/trainval.txt": "a cat\nb dog\n", "meta/test.txt": "c cat\nd dog\n"}),
        (SPLIT_IMAGES, {"train/metadata.csv": TRAIN_ROWS, "valid/_classes.csv": TEST_ROWS}),
        (SPLIT_IMAGES, {"labels.csv": TRAIN_ROWS + TEST_ROWS}),
        (
            FLAT_IMAGES,
            {
                "images.txt": "1 a.jpg\n2 b.jpg\n3 c.jpg\n4 d.jpg\n",
                "image_class_labels.txt": "1 1\n2 2\n3 1\n4 2\n",
                "classes.txt": "1 cat\n2 dog\n",
                "train_test_split.txt": "1 1\n2 1\n3 0\n4 0\n",
            },
        ),
        (
            "train/cat/images/a.jpg train/dog/images/b.jpg val/images/c.jpg val/images/d.jpg "
            "test/images/e.jpg",
            {"val/val_annotations.txt": "c.jpg\tcat\nd.jpg\tdog\n"},
        ),
        ("train/cat/a.jpg train/dog/b.jpg test/c.jpg test/d.jpg", {"labels.csv": TEST_ROWS}),
        (
            "seg_train/seg_train/cat/a.jpg seg_train/seg_train/dog/b.jpg Testing/cat/c.jpg "
            "Testing/dog/d.jpg",
            {},
        ),
        (
            "train/cat/a.jpg train/dog/b.jpg test/cat/c.jpg test/dog/d.jpg",
            {"train.txt": "cat/a.jpg 0\ndog/b.jpg 1\n"},
        ),
    ],
)
def test_splits_are_found(tmp_path, images, tables):
    assert split_search.contains_dataset(write_dataset(tmp_path, images, tables))
    assert list_stems(tmp_path) == [{"cat": ["a"], "dog": ["b"]}, {"cat": ["c"], "dog": ["d"]}]


def test_every_fifth_image_is_held_out_regardless_of_row_order(tmp_path):
    rows = [f"{index},cat\n" for index in range(10)] + ["10,dog\n"]
    images = " ".join(f"{split}/{index}.jpg" for split in ("train", "test") for index in range(11))
    results = []
    for ordered_rows in (rows, rows[::-1]):
        write_dataset(tmp_path, images, {"labels.csv": "".join(["id,label\n", *ordered_rows])})
        with pytest.warns(UserWarning, match="every fifth image"):
            results.append(list_stems(tmp_path, image_directory="train"))
    train, test = results[0]
    assert results[0] == results[1]
    assert (len(train["cat"]), len(test["cat"]), list(test)) == (8, 2, ["cat"])
    assert set(train["cat"]).isdisjoint(test["cat"])


def test_table_as_data_dir_selects_among_training_tables(tmp_path):
    tables = {"train.csv": TRAIN_ROWS, "train_labels.csv": TRAIN_ROWS, "test.csv": TEST_ROWS}
    write_dataset(tmp_path, FLAT_IMAGES, tables)
    with pytest.raises(InputError, match="Pass one of them"):
        list_stems(tmp_path)
    assert list_stems(tmp_path / "train.csv")[1] == {"cat": ["c"], "dog": ["d"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\na,cat\nb,Cat\n", "differ only in case"),
        ("path,label\nimages/a.jpg,cat\nimages/a.jpg,dog\n", "both 'cat' and 'dog'"),
        ("id,label,split\na,cat,train\nb,cat,holdout\n", "got 'holdout'"),
        ("id,label,split\na,cat,train\nb,dog,test\n", "'dog' .* no training image"),
    ],
)
def test_inconsistent_table_is_rejected(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        list_stems(write_dataset(tmp_path, FLAT_IMAGES, {"labels.csv": content}))


def test_table_option_without_table_is_rejected(tmp_path):
    write_dataset(tmp_path, "train/cat/a.jpg test/cat/b.jpg", {})
    with pytest.raises(InputError, match="only to a label table"):
        list_stems(tmp_path, label_column="breed")


def test_class_directories_take_precedence_over_a_class_map(tmp_path):
    images = "Training/cat/0.jpg Training/cat/1.jpg Training/dog/2.jpg Testing/dog/3.jpg"
    write_dataset(tmp_path, images, {"labels.csv": "ClassId,Name\n0,cat\n1,dog\n"})
    assert list_stems(tmp_path) == [{"cat": ["0", "1"], "dog": ["2"]}, {"dog": ["3"]}]


def test_table_that_contradicts_class_directories_is_refused(tmp_path):
    table = "path,category\ntrain/cat/a.jpg,indoor\ntrain/dog/b.jpg,outdoor\n"
    write_dataset(tmp_path, "train/cat/a.jpg train/dog/b.jpg test/cat/c.jpg", {"train.csv": table})
    with pytest.raises(InputError, match="appears to contain the labels"):
        list_stems(tmp_path)


def test_metadata_column_of_test_table_is_not_a_label(tmp_path):
    tables = {
        "train.csv": "id,site,label\na,1,1\nb,2,1\n",
        "test.csv": "id,site\nc,1\n",
        "val.csv": "id,label\nd,1\n",
    }
    with pytest.warns(UserWarning, match="'site' is not the training table's label column"):
        train, test = list_stems(write_dataset(tmp_path, FLAT_IMAGES, tables))
    assert (train, test) == ({"1": ["a", "b"]}, {"1": ["d"]})


def test_images_outside_split_directories_do_not_move_test_images_to_training(tmp_path):
    table = "id,label\na,cat\nb,cat\nc,cat\n"
    write_dataset(tmp_path, "train/a.jpg extra/b.jpg test/c.jpg", {"labels.csv": table})
    with pytest.raises(InputError, match="Add a split column"):
        list_stems(tmp_path)

"""The label files of public datasets and annotation tools."""

import json
from pathlib import Path

import pytest

from jaxinc import InputError
from jaxinc.data.labels import grouping, tables
from jaxinc.data.labels.table_options import TableOptions
from tests.data.labels.helpers import list_class_names, write_files
from tests.generated_images import create_classifier, write_classes

IMAGES = "images/a.jpg images/b.jpg"
NUMBERED_IMAGES = "images/0.jpg images/1.jpg"
CUB_FILES = {
    "image_class_labels.txt": "2 2\n1 1\n",
    "classes.txt": "1 cat\n2 dog\n",
}


def read_pairs(root, name, content, images, encoding="utf-8", **options):
    write_files(root, dict.fromkeys(images.split(), ""))
    write_files(root, {name: content}, encoding)
    pairs = tables.read_table(root / name, TableOptions(**options)).pairs
    return [(Path(path).relative_to(root).as_posix(), label) for path, label in pairs]


def create_task(image, *choices, **fields):
    annotations = [
        {"result": [{"from_name": "animal", "value": {"choices": choice.split()}}], **fields}
        for choice in choices
    ]
    return {"id": 1, "data": {"image": image, "label": "imported"}, "annotations": annotations}


def format_json_lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content", "images"),
    [
        ("labels.csv", "id,breed\na,cat\nb,dog\n", IMAGES),
        ("labels.csv", "Title\n\nBild;Tier\na;cat\nb;dog\n", IMAGES),
        ("labels.csv", "a,cat\nb,dog\n", IMAGES),
        ("labels.csv", ",image_id,label,age\n0,a,cat,3\n1,b,dog,4\n", f"{IMAGES} 0.jpg 1.jpg"),
        ("labels.csv", "id,label\na,cat\nb,dog\n", "part_1/a.jpg part_2/b.png part_2/b.CR2"),
        ("train.csv", "id,label\n0,cat\n1,dog\n", "train/0.jpg train/1.jpg test/0.jpg"),
        ("train.csv", "image_id,cat,dog\na,1.0,0.0\nb,0.0,1.0\n", IMAGES),
        ("_classes.csv", "filename, cat, dog\na.jpg, 1, 0\nb.jpg, 0, 1\n", "a.jpg b.jpg"),
        ("metadata.csv", "file_name,label\nimages/a.jpg,cat\nimages/b.jpg,dog\n", IMAGES),
        (
            "metadata.jsonl",
            format_json_lines(
                {"file_name": "a.jpg", "label": "cat", "objects": {"bbox": []}},
                {"label": ["dog"], "file_name": "b.jpg"},
            ),
            "a.jpg b.jpg",
        ),
        ("map.json", '{"a.jpg": "cat",\n"b.jpg": "dog"}', IMAGES),
        ("meta/train.json", '{"cat": ["cat/1"], "dog": ["dog/1"]}', "x/cat/1.jpg x/dog/1.jpg"),
        ("meta/train.txt", "cat/1\ndog/1\n", "images/cat/1.jpg images/dog/1.jpg"),
        ("train.txt", "x/1.JPEG cat\ny/1.JPEG  dog \n", "train/x/1.JPEG train/y/1.JPEG"),
        ("images.txt", "1 x/a.jpg\n2 y/b.jpg\n", "images/x/a.jpg images/y/b.jpg"),
        (
            "annotations/trainval.txt",
            "#Image CLASS-ID SPECIES BREED ID\ncat_1 1 1 1\ndog_10 2 2 1\n",
            "images/cat_1.jpg images/dog_10.jpg images/cat_1.mat annotations/trimaps/cat_1.png",
        ),
        (
            "export.csv",
            "annotation_id,annotator,animal,id,image,lead_time\n"
            "0,1,cat,1,/data/upload/1/0123abcd-0.jpg,2.5\n1,1,dog,0,/data/upload/1/1.jpg,3\n",
            NUMBERED_IMAGES,
        ),
        (
            "export.json",
            json.dumps(
                [
                    create_task("/data/local-files/?d=server/x/%C3%A9.jpg", "cat"),
                    create_task("https://example.invalid/bucket/y/%C3%A9.jpg?key=1", "dog"),
                    create_task("/data/upload/1/c.jpg", "cat", was_cancelled=True),
                ],
                indent=1,
            ),
            "x/é.jpg y/é.jpg",
        ),
    ],
)
def test_format_is_read(tmp_path, name, content, images, encoding):
    write_files(tmp_path, CUB_FILES, encoding)
    if encoding == "utf-16":
        content = content.replace("\n", "\r\n") + "\r\n\r\n"
    expected = list(zip(images.split(), ["cat", "dog"], strict=False))
    assert read_pairs(tmp_path, name, content, images, encoding) == expected


@pytest.mark.parametrize(
    ("content", "images", "expected_label"),
    [
        ("a.jpg\tn01443537\t0\t1\t62\t63\nb.jpg\tn01629819\t1\t2\t3\t4\n", IMAGES, "n01443537"),
        ("0 1\n1 1\n", NUMBERED_IMAGES, "1"),
    ],
)
def test_numeric_columns_are_not_images(tmp_path, content, images, expected_label):
    pairs = read_pairs(tmp_path, "val_annotations.txt", content, images)
    assert [path for path, _ in pairs] == images.split()
    assert pairs[0][1] == expected_label


def test_list_paths_may_contain_spaces(tmp_path):
    write_files(tmp_path, {"my cat.jpg": ""})
    pairs = read_pairs(tmp_path, "list.txt", "my cat.jpg 0\nb.jpg 1\n", "b.jpg")
    assert pairs == [("my cat.jpg", "0"), ("b.jpg", "1")]


def test_missing_first_image_is_not_a_header(tmp_path):
    pairs = read_pairs(tmp_path, "labels.csv", "x,cat\na,cat\nb,dog\n", IMAGES)
    assert pairs[0] == ("x", "cat")


@pytest.mark.parametrize(
    ("content", "images", "options"),
    [
        ("id,breed,color\na,cat,red\nb,dog,red\n", IMAGES, {"label_column": "Breed"}),
        ("id,label,category\na,x,cat\nb,y,dog\n", IMAGES, {"label_column": "category"}),
        ("a 1 cat\nb 2 dog\n", IMAGES, {"label_column": 3}),
        ("id,cat,dog,old\na,1,0,1\nb,0,1,0\n", IMAGES, {"label_column": "cat,dog"}),
        ("left,right,label\na,b,cat\nb,a,dog\n", IMAGES, {"path_column": "left"}),
        ("id,label\na,cat\nb,dog\n", f"{IMAGES} masks/a.png", {"image_directory": "images"}),
        ("path,label\n/old/a.jpg,cat\n/old/b.jpg,dog\n", IMAGES, {"image_directory": "images"}),
    ],
)
def test_ambiguity_error_names_the_option_that_resolves_it(tmp_path, content, images, options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        read_pairs(tmp_path, "labels.csv", content, images)
    pairs = read_pairs(tmp_path, "labels.csv", content, images, **options)
    assert pairs == [("images/a.jpg", "cat"), ("images/b.jpg", "dog")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "id,label\nc,cat\n", "matches both .*c.jpg and .*c.png. Add the extension"),
        ("t.csv", "id,label\na,cat\na,dog\n", "both 'cat' and 'dog'"),
        ("t.csv", "id,cat,dog\na,1,0\nb,1,1\n", "Line 3 .* 2 positive"),
        ("t.csv", "id,cat,dog\na,0,0\n", "Line 2 .* 0 positive"),
        ("t.csv", "id,bottle,label\na,1,0\nb,0,1\n", "which column .* one-hot"),
        ("t.csv", "id\na\nb\n", "has no labels"),
        ("t.csv", "image,label\nhttps://example.invalid/z.jpg,cat\n", "not downloaded"),
        ("t.txt", "images/a.jpg\nimages/b.jpg\n", "has no labels"),
        ("t.txt", "a.jpg cat\nb.jpg cat dog\n", "Line 2 .* 3 values"),
        ("t.jsonl", '{"file_name": "a.jpg", "text": "A cat."}', "--label_column"),
        ("t.jsonl", '{"file_name": "a.jpg", "label": [1, 2]}', "one class name"),
        ("t.jsonl", '{"file_name": "a.jpg", "label": 1}\n\n{"file_name"', "Line 3 .* not valid"),
        ("t.json", '{"images": [{"id": 1}]}', "nested objects"),
        ("t.json", "[" * 100_000, "nested too deeply|not valid JSON"),
        ("t.json", json.dumps([create_task("a.jpg", "cat", "dog")]), "both 'cat' and 'dog'"),
        ("t.json", json.dumps([create_task("a.jpg", "cat dog")]), "Record 1 .* one class name"),
        ("t.json", json.dumps([create_task("a.jpg")]), "has no labels"),
        ("t.json", json.dumps([create_task("a.jpg", "cat"), {}]), "Record 2 .* not a valid"),
        (
            "t.json",
            json.dumps([create_task(f"/data/upload/1/0000000{i}-a.jpg", "cat") for i in (1, 2)]),
            "Both .* match",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_table_is_rejected(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_pairs(tmp_path, name, content, f"{IMAGES} images/c.jpg images/c.png")


def test_csv_of_literal_paths_takes_first_conventional_label_column(tmp_path):
    content = "path,category,label\nimages/a.jpg,animal,cat\n"
    assert read_pairs(tmp_path, "t.csv", content, IMAGES) == [("images/a.jpg", "cat")]


def test_directory_is_read_through_its_table_and_unlabeled_rows_are_counted(tmp_path):
    content = "filename, Unlabeled, cat\na.jpg, 1, 0\nb.jpg, 0, 1\n"
    write_files(tmp_path, {"_classes.csv": content, "a.jpg": "", "b.jpg": ""})
    labeled = grouping.group_by_class(tmp_path, None, grouping.LabelScanOptions(Path("model")))
    assert labeled.classes == {"cat": [str(tmp_path / "b.jpg")]}
    assert "Left out 1 row" in labeled.warnings[0]


def test_table_option_without_table_is_rejected(tmp_path):
    write_files(tmp_path, {"cat/a.jpg": ""})
    with pytest.raises(InputError, match=r"--label_column.* only to a label table"):
        list_class_names(tmp_path, table=TableOptions(label_column="breed"))


def test_learn_and_evaluate_take_table_options(tmp_path):
    for name in ("train", "test"):
        write_classes(tmp_path, {name: 0}, range(2))
    write_files(tmp_path, {"t.csv": "x,y,breed,color\n0,1,cat,red\n1,0,dog,red\n"})
    options = {"path_column": "x", "label_column": "breed", "image_directory": tmp_path / "train"}
    model = create_classifier(tmp_path / "model")
    assert model.learn(tmp_path / "t.csv", **options).added == {"cat": 1, "dog": 1}
    assert list(model.evaluate(tmp_path / "t.csv", **options).classes) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("name", "content", "expected_labels"),
    [
        ("train.txt", "a.jpg photo\nb.jpg sketch\n", ["photo", "sketch"]),
        ("train.csv", "a,photo\nb,sketch\n", ["photo", "sketch"]),
        ("train.csv", "image_id,mask,label\na,c.png,cat\nb,d.png,dog\n", ["cat", "dog"]),
        ("train.csv", "image,mask_path,label\na,masks/c.png,x\nb,masks/d.png,y\n", ["x", "y"]),
        ("_classes.csv", "filename, cat\nimages/a.jpg, 1\nimages/b.jpg, 1\n", ["cat", "cat"]),
        (
            "_classes.csv",
            "filename, cap, label\nimages/a.jpg, 1, 0\nimages/b.jpg, 0, 1\n",
            ["cap", "label"],
        ),
    ],
)
def test_misleading_names_do_not_change_the_pairs(tmp_path, name, content, expected_labels):
    pairs = read_pairs(tmp_path, name, content, f"{IMAGES} masks/c.png masks/d.png")
    assert pairs == list(zip(IMAGES.split(), expected_labels, strict=True))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.csv", "id,label\na,cat\n", "only files of another split"),
        ("metadata.csv", "file_name,text\ntest/a.jpg,a cat on a sofa\n", "--label_column"),
        (
            "export.csv",
            'annotation_id,annotator,choice,image\n1,1,"{""choices"":[""x"",""y""]}",test/a.jpg\n',
            "must have one class name",
        ),
    ],
)
def test_table_without_usable_images_or_labels_is_refused(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_pairs(tmp_path, name, content, "test/a.jpg")


def test_table_that_spans_split_directories_gives_a_warning(tmp_path):
    files = {"train/a.jpg": "", "test/b.jpg": "", "labels.csv": "id,label\na,cat\nb,dog\n"}
    options = grouping.LabelScanOptions(Path("model"))
    result = grouping.group_by_class(write_files(tmp_path, files) / "labels.csv", None, options)
    assert "lists the splits test and train" in result.warnings[0]

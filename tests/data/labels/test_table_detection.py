import json
from pathlib import Path

import pytest

from jaxinc import InputError
from tests.data.labels.helpers import list_class_names, write_layout
from tests.generated_images import write_classes


def format_table(name, rows):
    lines = {
        "labels.csv": ["path,label", *(f"{path},{label}" for path, label in rows)],
        "HAM.tsv": ["image_id\tdx", *(f"{Path(path).stem}\t{label}" for path, label in rows)],
        "metadata.jsonl": [json.dumps({"file_name": path, "label": label}) for path, label in rows],
        "list.txt": [f"{path} {label}" for path, label in rows],
        "map.json": [json.dumps(dict(rows))],
        "_classes.csv": [
            "filename, a, b",
            *(f"{path}, {int(label == 'a')}, {int(label != 'a')}" for path, label in rows),
        ],
    }
    return "\n".join(lines[name])


@pytest.mark.parametrize("directories", [["images"], ["part_1", "part_2"]])
@pytest.mark.parametrize(
    "table",
    [
        *("labels.csv", "HAM.tsv", "list.txt", "map.json", "../labels.csv"),
        *("{}/metadata.jsonl", "{}/_classes.csv"),
    ],
)
def test_conflicting_label_table_is_reported(tmp_path, directories, table):
    root = write_layout(tmp_path / "data", directories)
    paths = sorted(file.relative_to(root).as_posix() for file in root.rglob("*.png"))
    file = root / table.format(directories[0])
    file.write_text(
        format_table(file.name, [(path, "ab"[index % 2]) for index, path in enumerate(paths)])
    )
    with pytest.raises(InputError, match=f"{file.name} appears to contain the labels"):
        list_class_names(root)
    assert list_class_names(root, class_level="top") == directories


@pytest.mark.parametrize(
    ("column_names", "get_cells", "missing_count"),
    [
        ("directory,label", lambda file: f"{file.parent.name},{int(file.stem) % 2}", 0),
        ("label", lambda file: "ab"[int(file.stem) % 2], 30),
        ("sentiment", lambda file: "ab"[int(file.stem) % 2], 0),
        ("label", lambda file: "cat" if file.parent.name == "batch1" else "dog", 0),
    ],
)
def test_label_column_is_detected_among_other_columns(
    tmp_path, column_names, get_cells, missing_count
):
    files = sorted(write_layout(tmp_path, ["batch1", "batch2"]).rglob("*.png"))
    files += [Path(f"other/{100 + index}.png") for index in range(missing_count)]
    rows = "".join(f"{file.name},{get_cells(file)}\n" for file in files)
    (tmp_path / "index.csv").write_text(f"filename,{column_names}\n{rows}")
    with pytest.raises(InputError, match="appears to contain the labels"):
        list_class_names(tmp_path)


def test_unrelated_files_are_not_label_tables(tmp_path):
    root = write_classes(tmp_path / "images", {"cat": 0, "dog": 1})
    (tmp_path / "test_scores.csv").write_text("student,passed\n0,y\n1,n\n2,y\n3,y\n")
    (root / "ids.csv").write_text("file,class_id\n0.png,0\n1.png,0\n0.png,1\n1.png,1\n")
    (root / "empty.json").write_text("[{}]")
    (root / "budget.xlsx").write_bytes(b"PK")
    assert list_class_names(root) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("column_name", "get_cell"),
    [
        ("label", lambda file: file.parent.name.upper()),
        ("class_id", lambda file: int(file.parent.name == "cat")),
        ("licence", lambda file: f"CC-{int(file.stem) % 2}"),
        ("location", lambda file: ("home", "park")[int(file.stem) % 2]),
        ("md5", lambda file: f"{file.stem}f0"),
    ],
)
def test_table_without_conflicting_labels_is_ignored(tmp_path, column_name, get_cell):
    files = sorted(write_layout(tmp_path, ["cat", "dog"]).rglob("*.png"))
    rows = "".join(f"{file.relative_to(tmp_path)},{get_cell(file)}\n" for file in files)
    (tmp_path / "index.csv").write_text(f"path,{column_name}\n{rows}")
    assert list_class_names(tmp_path) == ["cat", "dog"]

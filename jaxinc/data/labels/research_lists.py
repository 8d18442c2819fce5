"""The lists of research datasets whose columns or companion files cannot be inferred."""

import re
from pathlib import Path

from jaxinc.data.labels.table_encoding import read_table_text
from jaxinc.data.labels.table_rows import Table, TableRow, list_lines
from jaxinc.utils.errors import InputError

CUB_LABEL_FILE = "image_class_labels.txt"
_CUB_IMAGE_FILE = "images.txt"
_CUB_SPLIT_BY_FLAG = {"1": "train", "0": "test"}
_PET_LINE = re.compile(r"(([A-Za-z_]+)_\d+) +(\d+) +([12]) +(\d+)")
_TINY_IMAGENET_LINE = re.compile(r"(\S+)\s+(n\d{8})\s+(\d+)\s+(\d+)\s+(\d+)\s+(\d+)")


def parse_research_list(file: Path, content: str, encoding: str | None) -> Table | None:
    """Parse a list of CUB-200-2011, Oxford-IIIT Pet or Tiny ImageNet. Return None for any other.

    Raises:
        InputError: If the files of CUB's format are inconsistent.
    """
    if file.suffix.lower() != ".txt":
        return None
    cub_files = [file.with_name(name) for name in (_CUB_IMAGE_FILE, CUB_LABEL_FILE)]
    if file in cub_files and all(map(Path.is_file, cub_files)):
        return _parse_cub(file, encoding)
    if lines := [(number, line) for number, line in list_lines(content) if line[0] != "#"]:
        return _parse_pet(file, lines) or _parse_tiny_imagenet(file, lines)
    return None


def _parse_pet(file: Path, lines: list[tuple[int, str]]) -> Table | None:
    """Parse lines such as "Abyssinian_100 1 1 1", in which the id contains the class name."""
    rows = []
    for number, line in lines:
        if not (match := _PET_LINE.fullmatch(line)):
            return None
        rows.append(TableRow(number, [match[1], match[3], match[4], match[5], match[2]]))
    pairs = {(row.cells[1], row.cells[4]) for row in rows}
    if not len(pairs) == len(dict(pairs)) == len({name for _, name in pairs}):
        return None
    header = TableRow(0, ["image", "class_id", "species", "breed_id", "label"])
    # A search would also match annotations/trimaps/, which has a mask for each id.
    images = file.absolute().parent.parent / "images"
    is_original_layout = file.absolute().parent.name == "annotations" and images.is_dir()
    return Table(file, header, rows, image_directory=images if is_original_layout else None)


def _parse_tiny_imagenet(file: Path, lines: list[tuple[int, str]]) -> Table | None:
    rows = []
    for number, line in lines:
        if not (match := _TINY_IMAGENET_LINE.fullmatch(line)):
            return None
        rows.append(TableRow(number, list(match.groups())))
    return Table(file, TableRow(0, ["image", "label", "left", "top", "right", "bottom"]), rows)


def _parse_cub(file: Path, encoding: str | None) -> Table:
    """Join images.txt with the labels and, if they exist, the class names and the splits."""

    def join_file(name: str, keys: list[str]) -> list[str]:
        rows = _read_keyed_rows(file.with_name(name), encoding)
        if missing_key := next((key for key in keys if key not in rows), None):
            raise InputError(f"{file.with_name(name)} has no line for the id {missing_key!r}.")
        return [rows[key].cells[0] for key in keys]

    image_file = file.with_name(_CUB_IMAGE_FILE)
    images = _read_keyed_rows(image_file, encoding)
    columns = {"label": join_file(CUB_LABEL_FILE, list(images))}
    if file.with_name("classes.txt").is_file():
        class_ids, columns["label"] = columns["label"], join_file("classes.txt", columns["label"])
        if len(set(class_ids)) != len(set(columns["label"])):
            raise InputError(f"{file.with_name('classes.txt')} has a name twice. Rename one.")
    if file.with_name("train_test_split.txt").is_file():
        flags = join_file("train_test_split.txt", list(images))
        columns["split"] = [_CUB_SPLIT_BY_FLAG.get(flag, flag) for flag in flags]
    rows = [
        TableRow(row.line_number, [*row.cells, *cells])
        for row, *cells in zip(images.values(), *columns.values(), strict=True)
    ]
    return Table(image_file, TableRow(0, ["path", *columns]), rows)


def _read_keyed_rows(file: Path, encoding: str | None) -> dict[str, TableRow]:
    rows = {}
    for number, line in list_lines(read_table_text(file, encoding)):
        key, *value = line.split(maxsplit=1)
        if not value or key in rows:
            raise InputError(
                f"Line {number} of {file} must have a unique id and a value; got {line!r:.200}."
            )
        rows[key] = TableRow(number, value)
    if not rows:
        raise InputError(f"{file} is empty. It must have an id and a value in each line.")
    return rows

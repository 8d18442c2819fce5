"""Writing and scanning directory layouts."""

from pathlib import Path

from jaxinc.data.labels import grouping
from tests.generated_images import write_classes


def write_layout(root, directories):
    for class_index, directory in enumerate(directories):
        write_classes(root, {directory: class_index}, range(4 * class_index, 4 * class_index + 4))
    return root


def list_class_names(root, **options):
    scan_options = grouping.LabelScanOptions(Path("model"), **options)
    return list(grouping.group_by_class(root, None, scan_options).classes)


def write_files(root, content_by_name, encoding="utf-8"):
    for name, content in content_by_name.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content, encoding, newline="")
    return root

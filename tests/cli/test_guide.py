"""The commands and code in the classifier's guide run as written."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.cli.helpers import REPOSITORY_ROOT, run_python
from tests.generated_images import generate_image, write_classes

GUIDE_FILE = REPOSITORY_ROOT / "docs/photos.md"


def read_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE_FILE.read_text("utf-8"), re.DOTALL)


def test_guide_examples_run(run_command, tmp_path):
    shutil.copytree("images", "photos")
    write_classes(tmp_path / "checks", {"cat": 0, "dog": 1, "yak": 9}, [7, 8])
    write_classes(tmp_path / "next-week", {"cat": 0, "rabbit": 2}, [5, 6])
    write_classes(tmp_path / "garden", {"robin": 3}, range(2))
    (tmp_path / "unsorted").mkdir()
    class_seeds = {"holiday": 1, "hamster": 4, "parrot": 5, "unsorted/a": 0, "unsorted/b": 6}
    for stem, class_seed in class_seeds.items():
        generate_image(class_seed, 20).save(f"{stem}.jpg")
    Path("labels.csv").write_text(read_code_blocks("csv")[0])

    lines = [line.removeprefix("jaxinc ") for line in "".join(read_code_blocks("sh")).splitlines()]
    outputs = {line: run_command(line) for line in lines}
    assert "Accuracy: 100.0% on 4 images" in outputs["evaluate pets checks"].out
    assert "Nothing changed" in outputs["learn pets photos"].err
    classes = {"cat": 7, "dog": 4, "fish, tropical": 1, "rabbit": 2, "robin": 2}
    assert json.loads(run_command("info animals --format=json").out)["classes"] == classes

    export_example, classifier_example = read_code_blocks("python")
    without_jaxinc = f"import sys; sys.modules.update(jaxinc=None, flax=None)\n{export_example}"
    label, probability, known = run_python("-c", without_jaxinc).stdout.split()
    row = json.loads(run_command("predict animals holiday.jpg --format=jsonl").out)
    assert (row["label"], str(row["known"])) == (label, known) and label == "dog"
    assert row["probability"] == pytest.approx(float(probability), abs=2e-3)
    exec(classifier_example, namespace := {})
    assert set(namespace["pets"].info().classes) == {*classes, "parrot"}

import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import jaxinc
from jaxinc.nn.backbones import weights
from tests import reference
from tests.cli.helpers import TINY_MODEL_FLAGS
from tests.generated_images import generate_image, read_directory_contents


def test_predict_preserves_argument_order_and_reports_unreadable_images(run_command):
    run_command(f"learn model images {TINY_MODEL_FLAGS}")
    Path("corrupt.jpg").write_text("not an image")
    Path("empty").mkdir()
    arguments = "./images/dog/1.jpg corrupt.jpg --format=jsonl images/cat/ empty missing.png"
    output = run_command(f"predict model {arguments}", expected_status=1)
    rows = list(map(json.loads, output.out.splitlines()))
    cat_paths = [f"images/cat/{index}.jpg" for index in range(4)]
    expected_paths = ["./images/dog/1.jpg", "corrupt.jpg", *cat_paths, "empty", "missing.png"]
    assert [row["path"] for row in rows] == expected_paths
    assert [row["label"] for row in rows] == ["dog", None, *["cat"] * 4, None, None]
    assert all(("error" in row) == (row["label"] is None) for row in rows)
    assert list(rows[0]) == ["path", "label", "probability", "top", "known"]
    assert sum(entry["probability"] for entry in rows[0]["top"]) == pytest.approx(1, abs=1e-5)
    table = run_command("predict model corrupt.jpg", expected_status=1).out
    assert "Error: it is not an image" in table


def test_special_characters_in_class_names_are_preserved_and_escaped(run_command):
    names = ["-x", "../x", "007", "<b>", "=1+1", "red\x1b[31m"]
    for index in range(len(names)):
        generate_image(index).save(f"{index}.png")
    Path("in.csv").write_text("".join(f"{i}.png,{name}\n" for i, name in enumerate(names[:5])))
    run_command(f"learn parent/model in.csv {TINY_MODEL_FLAGS}")
    run_command(f"learn parent/model 5.png --label={names[5]}")
    assert [path.name for path in Path("parent").iterdir()] == ["model"]
    command = "predict parent/model 0.png 1.png 2.png 3.png 4.png 5.png"
    rows = map(json.loads, run_command(f"{command} --format=jsonl").out.splitlines())
    assert [row["label"] for row in rows] == names
    tables = run_command(command).out + run_command("info parent/model").out
    assert "\x1b" not in tables and " 007 " in tables

    Path("out.csv").write_text(csv_text := run_command(f"{command} --format=csv").out)
    labels = [row["label"] for row in csv.DictReader(io.StringIO(csv_text))]
    assert labels[:5] == ["'-x", "../x", "007", "<b>", "'=1+1"]
    assert "left out 5 images" in run_command("learn parent/model out.csv").err
    assert "has 5 classes" in run_command("forget parent/model -- -x ../x").err


def test_moved_custom_weights_require_weights_dir(run_command, tiny_weights):
    file = Path(shutil.copytree(tiny_weights, "weights"), weights.WEIGHTS_FILE)
    tensors = safetensors.numpy.load_file(file)
    safetensors.numpy.save_file({name: np.array(0.99 * x) for name, x in tensors.items()}, file)
    run_command(f"learn model images {TINY_MODEL_FLAGS} --weights_dir=weights")
    run_command("predict model images/cat/0.jpg")
    file.parent.rename("moved")
    assert "weights_dir" in run_command("predict model images", expected_status=1).err
    run_command("predict model images/cat/0.jpg --weights_dir=moved")


def test_merge_does_not_overwrite_a_model(run_command):
    for name in ("cat", "dog"):
        run_command(f"learn {name} images/{name} --label={name} {TINY_MODEL_FLAGS}")
    assert "is a model already" in run_command("merge cat dog", expected_status=1).err
    assert "has 2 classes" in run_command("merge cat cat dog").err


def test_evaluate_writes_report(run_command):
    run_command(f"learn model images {TINY_MODEL_FLAGS}")
    run_command("evaluate model images --report=checks.html")
    assert re.search(r"100\.0% \w+ on 8 images", Path("checks.html").read_text("utf-8"))


def test_flags_and_set_override_config(run_command):
    Path("options.toml").write_text(
        'method = "ranpac"\nimage_size = 64\nmirror = true\n[ranpac]\nwidth = 50\n'
    )
    command = f"learn model images {TINY_MODEL_FLAGS} --config=options.toml"
    run_command(f"{command} --set ranpac.width=40 --set seed=3")
    expected = jaxinc.recipes.ranpac("tiny", 32, mirror=True, width=40, seed=3)
    assert jaxinc.restore("model")[0] == expected

    contents = read_directory_contents(Path("model"))
    assert "Nothing changed" in run_command(f"{command} --set ranpac.width=40").err
    assert "has ranpac.width 40, not 50" in run_command(command, expected_status=1).err
    assert read_directory_contents(Path("model")) == contents


def test_command_line_overrides_other_spellings_in_config(run_command, tiny_weights):
    Path("options.toml").write_text(
        f"bit_depth = 12\nweights_dir = '{tiny_weights}'\nskip_unreadable = true\n"
        "[gaussian]\nrank = 16\n[backbone]\nimage_size = 64\n"
    )
    Path("images/cat/damaged.jpg").write_text("not an image")
    command = f"learn model images {TINY_MODEL_FLAGS} --config=options.toml --set rank=8"
    run_command(command)
    method, state = jaxinc.restore("model")
    assert (method, state.bit_depth) == (jaxinc.recipes.frozen("tiny", 32, rank=8), 12)
    assert "Nothing changed" in run_command(command).err
    error = run_command(f"{command} --set bit_depth=many", expected_status=1).err
    assert "bit_depth" in error and "valid integer" in error


@pytest.mark.parametrize("version", [1, 2])
def test_work_directory_of_old_format_is_usable(run_command, version):
    shutil.unpack_archive(reference.FIXTURES / f"format_{version}.zip")
    [run_directory] = Path("runs").iterdir()
    assert re.search(r"^a +\?$", run_command(f"info {run_directory}").out, re.MULTILINE)
    output = run_command(f"predict {run_directory} images/cat/0.jpg --format=jsonl")
    assert json.loads(output.out)["label"] in ("a", "c", "d")
    assert "without image hashes" in run_command(f"copy {run_directory} model").err
    assert "exemplars" in run_command("forget model d", expected_status=1).err
    run_command("learn model images")
    assert jaxinc.restore("model")[1].image_shape == (8, 8)
    assert jaxinc.restore(run_directory / "checkpoint")[1].class_names == ("a", "c", "d")

"""What an experiment records about its images and its code, and what it rejects."""

import dataclasses
import importlib
import json
import shutil
from pathlib import Path

import pytest

import jaxinc
from experiments import custom, digits
from jaxinc import CheckpointError
from jaxinc.cli import main as model_command
from jaxinc.cli.experiment import main
from jaxinc.report import groups, runs
from jaxinc.runner import console, versions
from tests.generated_images import generate_image, read_directory_contents, write_classes

pytestmark = pytest.mark.usefixtures("skip_run_reports")

CLASS_SEEDS = {"a": 0, "b": 1, "c": 2, "d": 3}
STREAMED = dataclasses.replace(custom.EXPERIMENT, max_in_memory_bytes=0)


def write_splits(root, first_image_seed=0, class_seeds=CLASS_SEEDS):
    write_classes(
        root / "train", class_seeds, range(first_image_seed, first_image_seed + 3), ".bmp"
    )
    write_classes(
        root / "test", class_seeds, range(first_image_seed + 3, first_image_seed + 8), ".bmp"
    )
    return root


@pytest.fixture
def run_experiment(tiny_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_splits(Path("data"))

    def run(*flags, workdir="run", experiment=custom.EXPERIMENT):
        common = ["--method=frozen", "--backbone=tiny", "--image_size=32", "--increments=2"]
        paths = ["--data_dir=data", f"--weights_dir={tiny_weights}", f"--workdir={workdir}"]
        main(experiment, [*common, *paths, *flags])
        return json.loads(Path(workdir, "results.json").read_text())

    return run


@pytest.mark.parametrize("experiment", [custom.EXPERIMENT, STREAMED, digits.EXPERIMENT])
def test_run_is_read_only_and_its_copy_recognizes_its_images(run_experiment, experiment):
    run_experiment(experiment=experiment)
    Path("link").symlink_to("run/checkpoint")
    before = read_directory_contents(Path("run"))
    for path in ("run", "run/checkpoint", "link"):
        for operation, argument in [("learn", "data/test"), ("forget", "a"), ("merge", "run")]:
            with pytest.raises(CheckpointError, match="jaxinc copy"):
                getattr(jaxinc.Classifier(path), operation)(argument)
    model_command.main(["copy", "run", "model"])
    model = jaxinc.Classifier("model")
    assert model.predict("data/test") == jaxinc.Classifier("run").predict("data/test")
    assert "learned from 12 images" in model.evaluate("data/train").warnings[0]
    assert model.learn("data/train").repeated == 12
    assert model.learn("data/test").added == dict.fromkeys(CLASS_SEEDS, 5)
    model.forget("a")
    assert read_directory_contents(Path("run")) == before


@pytest.mark.parametrize("experiment", [custom.EXPERIMENT, STREAMED])
def test_overlap_is_counted_and_rejected_above_limit(run_experiment, experiment, capsys):
    shutil.copy("data/train/a/0.bmp", "data/test/a/3.bmp")
    assert run_experiment(experiment=experiment)["test_overlap"] == 1
    assert "also training images: 1 of 20 images (5.00%)" in capsys.readouterr().out
    generate_image(1, 0).save("data/test/c/same_pixels.png")
    with pytest.raises(SystemExit, match=r"2 of 21 images.*--max_test_overlap=10"):
        run_experiment(workdir="rejected", experiment=experiment)
    assert not Path("rejected").exists()
    results = run_experiment("--max_test_overlap=10", workdir="accepted", experiment=experiment)
    assert results["test_overlap"] == 2


def test_tables_label_splits_and_test_split_may_lack_classes(run_experiment):
    for split, class_names in (("train", "abcd"), ("test", "bcd")):
        files = [file for name in class_names for file in Path("data", split, name).iterdir()]
        rows = "".join(f"{file.parent.name}/{file.stem},{file.parent.name},x\n" for file in files)
        Path(f"data/{split}.csv").write_text(f"id,letter,note\n{rows}")
    results = run_experiment("--label_column=letter")
    assert (results["data"]["train_images"], results["data"]["test_images"]) == (12, 15)
    shutil.rmtree("data/test/a")
    from_directories = run_experiment(workdir="directories")
    assert from_directories["image_digest"] == results["image_digest"]
    accuracy = jaxinc.Classifier("run").evaluate("data/test").accuracy
    assert results["readouts"]["gaussian"]["final_accuracy"] == pytest.approx(accuracy)
    with pytest.raises(SystemExit, match="such as 'a', has a test image"):
        run_experiment("--increments=4", workdir="rejected")


def test_group_directories_need_class_level(run_experiment):
    write_splits(Path("nested"), class_seeds={"x/a": 0, "x/b": 1, "y/c": 2})
    with pytest.raises(SystemExit, match="--class_level=leaf"):
        run_experiment("--data_dir=nested")
    results = run_experiment("--data_dir=nested", "--class_level=leaf")
    assert sorted(name for task in results["tasks"] for name in task) == ["a", "b", "c"]


@pytest.mark.parametrize("experiment", [STREAMED, digits.EXPERIMENT])
def test_report_separates_runs_on_different_images(run_experiment, experiment):
    write_splits(Path("other"), first_image_seed=1)
    run_experiment(workdir="runs/1", experiment=experiment)
    run_experiment("--class_order_seed=1", workdir="runs/2", experiment=experiment)
    flags = ["--class_order_seed=2", "--data_dir=other"]
    run_experiment(*flags, workdir="runs/3", experiment=experiment)
    sections = groups.build_comparisons(runs.load(["runs"]))
    assert [[len(group.runs) for group in section.groups] for section in sections] == [[2], [1]]
    assert sections[0].title != sections[1].title


def test_code_change_is_rejected_and_stored_result_is_labeled(run_experiment, monkeypatch, capsys):
    results = run_experiment()
    assert "Stored result" not in capsys.readouterr().out
    run_experiment()
    assert "Stored result" in capsys.readouterr().out
    monkeypatch.setattr(versions, "compute_method_version", lambda _: "edited")
    before = read_directory_contents(Path("run"))
    with pytest.raises(SystemExit, match=r"source code of frozen has changed.*--allow_code_change"):
        run_experiment()
    assert run_experiment("--allow_code_change") == results
    assert (
        "Stored result" in capsys.readouterr().out
        and read_directory_contents(Path("run")) == before
    )


def test_resuming_with_changed_code_records_both_versions(run_experiment, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(versions, "compute_method_version", lambda _: "first")
        patch.setattr(console, "format_task_line", raise_interrupt)
        run_experiment()
    monkeypatch.setattr(versions, "compute_method_version", lambda _: "second")
    with pytest.raises(SystemExit, match="To resume it with the current code"):
        run_experiment()
    assert run_experiment("--allow_code_change")["method_versions"] == ["first", "second"]


@pytest.mark.parametrize(
    ("file_name", "expected_methods"),
    [
        ("density.py", ["frozen"]),
        ("bic.py", ["bic"]),
        ("learning.py", ["frozen", "bic", "slda"]),
        ("tables.py", []),
        ("builtin.py", []),
    ],
)
def test_version_depends_on_method_sources(monkeypatch, file_name, expected_methods):
    methods = {name: jaxinc.recipes.RECIPES[name]() for name in ("frozen", "bic", "slda")}
    before = {name: versions.compute_method_version(method) for name, method in methods.items()}
    hash_source = versions._hash_source
    monkeypatch.setattr(versions, "_hash_source", lambda f: hash_source(f) * (f.name != file_name))
    changed = [n for n, m in methods.items() if versions.compute_method_version(m) != before[n]]
    assert changed == expected_methods


def test_version_depends_on_plugin_source(tmp_path, monkeypatch):
    file = tmp_path / "plugin_readout.py"
    (helper := tmp_path / "plugin_helper.py").write_text("SCALE = 1")
    file.write_text(
        "import plugin_helper, jaxinc.readouts\nclass Plugin(jaxinc.readouts.SimpleCIL): ..."
    )
    monkeypatch.syspath_prepend(tmp_path)
    readout = importlib.import_module(file.stem).Plugin()
    method = dataclasses.replace(jaxinc.recipes.simplecil(), readouts=[readout])
    for edited in (file, helper):
        before = versions.compute_method_version(method)
        edited.write_text(edited.read_text() + "\nOFFSET = 2")
        versions._hash_source.cache_clear()
        assert versions.compute_method_version(method) != before

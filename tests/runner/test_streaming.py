"""Experiments on images that are streamed from disk."""

import dataclasses
import json
import shutil
import socket
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import jaxinc
from experiments import custom
from jaxinc import InputError, Task
from jaxinc.cli.experiment import main
from jaxinc.core.exemplar_memory import Candidates, Memory
from jaxinc.core.state import LearnedTask, State
from jaxinc.data import directories, splits, streams
from jaxinc.data.images import reader
from jaxinc.nn import features
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.runner import run
from jaxinc.runtime.execution import resolve_execution_config
from jaxinc.training import snapshots
from scripts.make_jpegs import write_jpegs
from tests import tiny_imagenet
from tests.helpers import create_environment, learn_tasks

pytestmark = pytest.mark.usefixtures("skip_run_reports")

FLAGS = ["--exemplars_per_class=3"]


@pytest.fixture(scope="module")
def jpegs(tmp_path_factory):
    return write_jpegs(tmp_path_factory.mktemp("jpegs"), per_class=10)


def run_experiment(data, directory, *flags, experiment=tiny_imagenet.EXPERIMENT):
    main(experiment, [f"--data_dir={data}", f"--workdir={directory}", *flags])
    return json.loads((directory / "results.json").read_text())


@pytest.fixture(scope="module")
def finished_run(jpegs, tmp_path_factory):
    run_experiment(jpegs, directory := tmp_path_factory.mktemp("finished"), *FLAGS)
    return directory


def test_stream_equals_in_memory_images(jpegs, tiny_weights, tmp_path):
    files = sorted(jpegs.glob("train/*/*"))
    stream, images = jaxinc.stream_images(files, 32), jaxinc.read_images(files, 32)
    batches = [np.random.default_rng(seed).integers(0, 60, 7) for seed in range(9)]
    for indices, (batch, batch_indices) in zip(
        batches, streams.load_batches((stream, np.arange(60)), batches), strict=True
    ):
        np.testing.assert_array_equal(batch, images[indices])
        np.testing.assert_array_equal(batch_indices, indices)
    backbone = Backbone("tiny", 32, mirror=True).load(tiny_weights)
    execution = resolve_execution_config()
    actual = features.extract_features(backbone, stream, execution, jaxinc.FeatureCache(tmp_path))
    jax.tree.map(
        np.testing.assert_array_equal,
        actual,
        features.extract_features(backbone, images, execution),
    )


def test_imagenet_experiment_runs_end_to_end(jpegs, finished_run, tmp_path, capsys):
    moved = shutil.copytree(jpegs, tmp_path / "moved")
    actual = run_experiment(moved, finished_run, *FLAGS)
    assert "final top-5" in capsys.readouterr().out
    assert actual["data"]["test_images"] == 30 and actual["exemplars"] == 18
    metrics = actual["readouts"]["gaussian"]
    assert metrics["final_top5"] >= metrics["final_accuracy"] > 80
    assert actual["pretraining"]["data"] == "none" and min(actual["memory"]["peak_bytes"]) > 1e8

    flags = [f"--workdir={finished_run}", "--restore_task=2", str(jpegs / "val")]
    main(tiny_imagenet.EXPERIMENT, flags)
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    is_correct = [Path(file).parent.name == name for file, name in rows]
    assert 100 * np.mean(is_correct) == pytest.approx(metrics["final_accuracy"])


def test_peak_memory_is_independent_of_image_count(tmp_path):
    def measure_peak_bytes(data, name):
        tracemalloc.start()
        run_experiment(
            data, tmp_path / name, *FLAGS, "--image_size=96", "--epochs=1", "--increments=1"
        )
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    few, many = (write_jpegs(tmp_path / str(n), n, side=96) for n in (16, 160))
    run_experiment(
        few, tmp_path / "compiles", *FLAGS, "--image_size=96", "--epochs=1", "--increments=1"
    )
    added_pixels = 6 * (160 - 16) * 1.5 * 96 * 96 * 3
    assert measure_peak_bytes(many, "many") - measure_peak_bytes(few, "few") < added_pixels / 6


def test_run_interrupted_within_task_resumes_from_last_epoch(
    jpegs, finished_run, tmp_path, monkeypatch
):
    saved, save = [], snapshots.Snapshots.save

    def save_and_interrupt(self, phase_id, epoch, tree):
        save(self, phase_id, epoch, tree)
        saved.append(epoch)
        if len(saved) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(
        run, "Snapshots", lambda path: snapshots.Snapshots(path, interval_seconds=0)
    )
    monkeypatch.setattr(snapshots.Snapshots, "save", save_and_interrupt)
    with pytest.raises(SystemExit):
        run_experiment(jpegs, tmp_path, *FLAGS)
    assert len(list((tmp_path / "unfinished").iterdir())) == 1
    run_experiment(jpegs, tmp_path, *FLAGS)
    assert saved == [1, 2, 3, 1, 2, 3]
    manifest = "checkpoint/manifest.json"
    assert (tmp_path / manifest).read_text() == (finished_run / manifest).read_text()
    assert not (tmp_path / "unfinished").exists()


def test_all_unreadable_images_are_listed_before_training(jpegs, tmp_path):
    data = shutil.copytree(jpegs, tmp_path / "data")
    for name in ("train/n00000000/0.JPEG", "val/n00000005/1.JPEG"):
        (data / name).write_bytes((data / name).read_bytes()[:-200])
    for max_in_memory_bytes in (0, 10**9):
        experiment = dataclasses.replace(
            tiny_imagenet.EXPERIMENT, max_in_memory_bytes=max_in_memory_bytes
        )
        with pytest.raises(SystemExit, match=r"(?s)Cannot read 2 .*0/0\.JPEG.*5/1\.JPEG"):
            run_experiment(data, tmp_path / "run", experiment=experiment)
    assert not (tmp_path / "run/run.json").exists()


def test_exemplar_files_with_equal_name_and_size_are_distinguished(tmp_path):
    files = [tmp_path / name / "images/0.bmp" for name in "ab"]
    for gray_level, file in enumerate(files):
        file.parent.mkdir(parents=True)
        Image.new("L", (4, 4), gray_level).save(file)
    task, memory = Task(["a", "b"], jaxinc.stream_images(files, 4), [1, 0]), Memory(None)
    state = State(None, None, (LearnedTask(task.class_names, {}, {}),))
    candidates = Candidates(task, lambda _count: np.array([1, 0]))
    (exemplars,) = memory.load_exemplars(memory.add_exemplars(state, candidates)[0], [task])
    assert np.asarray(exemplars.images)[:, 0, 0, 0].tolist() == [1, 0]


def test_missing_file_is_rejected_by_name():
    with pytest.raises(InputError, match=r"missing\.png"):
        jaxinc.stream_images("missing.png")


def test_streamed_exemplars_are_referenced_not_copied(jpegs, tmp_path):
    data = directories.stream_directory(jpegs, 32)
    tasks = splits.split_tasks(data.train, (3, 3))
    preset = tiny_imagenet.EXPERIMENT.presets["default"].columns
    method = jaxinc.recipes.joint(
        preset.backbone, recipe=preset.recipe, stages=preset.augmentations
    )
    jaxinc.save(tmp_path, method, learn_tasks(method, None, tasks[:1])[-1])
    _, state = jaxinc.restore(tmp_path)
    assert state.count_stored_bytes()["exemplars"] == 30 * (4 + 8 + 4)
    with pytest.raises(InputError, match="old_tasks"):
        jaxinc.learn(method, state, tasks[1])
    actual = jaxinc.learn(method, state, tasks[1], jax.random.key(1), old_tasks=tasks)
    in_memory = [Task(task.class_names, np.asarray(task.images), task.labels) for task in tasks]
    assert actual.lineage == learn_tasks(method, None, in_memory)[-1].lineage


@pytest.mark.parametrize("method", ["frozen", "heads"])
def test_custom_experiment_gives_equal_results_in_memory_and_streamed(
    method, jpegs, tiny_weights, tmp_path
):
    flags = ["--backbone=tiny", "--image_size=32", f"--weights_dir={tiny_weights}"]
    flags += [f"--method={method}", "--task_sizes=2,1"]
    flags += ["--exemplars_per_class=all", "--epochs=1", "--batch_size=8"] * (method == "heads")
    streamed = dataclasses.replace(custom.EXPERIMENT, max_in_memory_bytes=0)
    in_memory = run_experiment(jpegs, tmp_path / "in_memory", *flags, experiment=custom.EXPERIMENT)
    assert (
        in_memory["readouts"]
        == run_experiment(jpegs, tmp_path / "disk", *flags, experiment=streamed)["readouts"]
    )
    assert in_memory["readouts"]["gaussian"]["final_accuracy"] > 90


def test_two_processes_match_one(jpegs, finished_run, tmp_path, monkeypatch):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        cluster_flags = [f"--coordinator=127.0.0.1:{listener.getsockname()[1]}", "--processes=2"]
    directory = tmp_path / "run"
    command = [sys.executable, "-m", "tests.tiny_imagenet", *FLAGS, *cluster_flags]
    processes = [
        subprocess.Popen(
            [
                *command,
                f"--data_dir={jpegs}",
                f"--workdir={directory}",
                f"--process_id={process_id}",
            ],
            env=create_environment(DECODE_COUNT_FILE=str(tmp_path / f"{process_id}.txt")),
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
        )
        for process_id in range(2)
    ]
    try:
        printed = [process.communicate(timeout=500)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    assert [b"Results" in text for text in printed] == [True, False]

    (_, one_process), (_, two_processes) = (
        jaxinc.restore(path / "checkpoint") for path in (finished_run, directory)
    )
    for expected_task, actual_task in zip(one_process.tasks, two_processes.tasks, strict=True):
        jax.tree.map(np.testing.assert_array_equal, expected_task.exemplars, actual_task.exemplars)
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=2e-3),
            expected_task.variables,
            actual_task.variables,
        )
    one_process_results, two_process_results = (
        json.loads((f / "results.json").read_text()) for f in (finished_run, directory)
    )
    for name in ("max_logit", "fc", "gaussian"):  # Rounding may change 1 of the 30 predictions.
        expected = one_process_results["readouts"][name]["final_accuracy"]
        assert two_process_results["readouts"][name]["final_accuracy"] == pytest.approx(
            expected, abs=4
        )
    assert two_process_results["hardware"]["devices"]["processes"] == 2
    # Each process decodes half of the images, besides the sample that all decode initially.
    decoded, decode = [], reader.decode_image
    monkeypatch.setattr(reader, "decode_image", lambda *a: (decoded.append(a), decode(*a))[1])
    run_experiment(jpegs, tmp_path / "one_process", *FLAGS)
    for process_id in range(2):
        assert 0.5 <= int((tmp_path / f"{process_id}.txt").read_text()) / len(decoded) < 0.65

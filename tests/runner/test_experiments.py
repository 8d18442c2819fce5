"""Running, resuming and restoring experiments."""

import dataclasses
import itertools
import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxinc
from experiments import cifar100, digits
from jaxinc.cli.experiment import main
from jaxinc.runner import console, workdir
from jaxinc.runner.settings import Settings, resolve_settings
from jaxinc.storage import json_io, orbax_io
from tests.helpers import create_environment

pytestmark = pytest.mark.usefixtures("skip_run_reports")

SMALL_RUN_FLAGS = ["--image_size=32", "--train_per_class=8", "--test_per_class=6", "--epochs=2"]


@pytest.fixture(scope="module")
def run_digits(tiny_weights):
    def run_command(directory, *extra_flags):
        flags = [
            *SMALL_RUN_FLAGS,
            "--backbone=tiny",
            "--task_sizes=2,1",
            "--exemplars_per_class=all",
        ]
        flags += ["--batch_size=8"]
        main(
            digits.EXPERIMENT,
            [*flags, f"--weights_dir={tiny_weights}", f"--workdir={directory}", *extra_flags],
        )

    return run_command


@pytest.fixture(scope="module")
def finished_run(run_digits, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    run_digits(directory)
    return directory


def read_results(directory):
    return json.loads((directory / "results.json").read_text())


def read_outcome(directory):
    """Return the accuracies, and the manifest with the hashes of all learned arrays."""
    return read_results(directory)["readouts"], (directory / "checkpoint/manifest.json").read_text()


def read_modification_times(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.stat().st_mtime_ns for path in files}


def test_results_contain_every_readout_and_storage_size(finished_run):
    summary = read_results(finished_run)
    names = {"max_logit", "task_mean", "class_mean", "mean_mode", "task_given", "fc", "fc_all"}
    assert set(summary["readouts"]) == {"gaussian", *names}
    for metrics in summary["readouts"].values():
        (first, unseen), (old, new) = metrics["accuracy_matrix"]
        assert unseen is None
        assert metrics["final_accuracy"] == pytest.approx((2 * old + new) / 3)
        assert metrics["average_accuracy"] == pytest.approx((first + metrics["final_accuracy"]) / 2)
        assert metrics["forgetting"] == pytest.approx(max(first - old, 0))
    assert summary["settings"]["task_sizes"] == [2, 1]
    assert summary["exemplars"] == 24
    assert summary["stored_bytes"]["exemplars"] == 24 * (8 * 8 * 3 + 4)
    assert summary["versions"]["jaxinc"] == jaxinc.__version__
    assert len(summary["times"]["learn_seconds"]) == 2


def test_finished_run_prints_without_writing(run_digits, finished_run, capsys):
    before = read_modification_times(finished_run)
    run_digits(finished_run)
    final = read_results(finished_run)["readouts"]["max_logit"]["final_accuracy"]
    assert ["max_logit", f"{final:.2f}"] in [
        line.split()[:2] for line in capsys.readouterr().out.split("\n")
    ]
    assert read_modification_times(finished_run) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seed=1 --epochs=5", "--epochs was 2 and is now 5; --seed was 0 and is now 1"),
        ("--seed=1 --restore_task=1", "--seed was 0 and is now 1"),
        ("--optimizer=adam --restore_task=1", 'optimizer was "sgd" and is now "adam"'),
        ("--set=rank=8", "--set gaussian.rank was null and is now 8"),
        ("--set=rank=8 --restore_task=1", "--set gaussian.rank was null and is now 8"),
        ("--set=momentum=0.5", "momentum was 0.9 and is now 0.5"),
        ("--set=momentum=0.5 --restore_task=1", "momentum was 0.9 and is now 0.5"),
    ],
)
def test_different_settings_are_rejected_by_name(run_digits, finished_run, flags, message):
    before = read_modification_times(finished_run)
    with pytest.raises(SystemExit, match=message):
        run_digits(finished_run, *flags.split())
    assert read_modification_times(finished_run) == before


def test_different_data_is_rejected(run_digits, finished_run, data, monkeypatch):
    before = read_modification_times(finished_run)
    swapped = dataclasses.replace(digits.EXPERIMENT, load=lambda *_: data._replace(test=data.train))
    monkeypatch.setattr(digits, "EXPERIMENT", swapped)
    with pytest.raises(SystemExit, match=r"data\.digest was"):
        run_digits(finished_run)
    assert read_modification_times(finished_run) == before


def test_directory_with_unrelated_results_is_rejected(run_digits, tmp_path):
    (tmp_path / "results.json").write_text("unrelated content")
    with pytest.raises(SystemExit, match=r"has a results\.json but no run\.json"):
        run_digits(tmp_path)


def test_locked_directory_is_rejected(run_digits, finished_run):
    with (
        workdir.lock_directory(finished_run),
        pytest.raises(SystemExit, match="in use by another run"),
    ):
        run_digits(finished_run)


def test_missing_checkpoint_is_reported_and_results_are_preserved(
    run_digits, finished_run, tmp_path
):
    copy = shutil.copytree(
        finished_run, tmp_path / "copy", ignore=shutil.ignore_patterns("checkpoint")
    )
    with pytest.raises(SystemExit, match="is damaged"):
        run_digits(copy)
    assert read_results(copy) == read_results(finished_run)


def test_restore_task_evaluates_and_classifies(finished_run, data, tiny_weights, tmp_path, capsys):
    flags = [f"--workdir={finished_run}", "--restore_task=1"]
    main(digits.EXPERIMENT, flags)
    printed = [line.split() for line in capsys.readouterr().out.split("\n")]
    for name, metrics in read_results(finished_run)["readouts"].items():
        assert [name, f"{metrics['stage_accuracy'][0]:.2f}"] in printed

    files = [tmp_path / f"{row}.png" for row in range(8)]
    for file, image in zip(files, data.test.images, strict=False):
        Image.fromarray(image).save(file)
    main(digits.EXPERIMENT, [str(tmp_path), *flags, "--readout=mean_mode"])
    restored = jaxinc.restore(finished_run / "checkpoint", 1, weights_dir=tiny_weights)
    names = jaxinc.predict(*restored, data.test.images[:8], "mean_mode")
    assert capsys.readouterr().out == "".join(
        f"{f}\t{n}\n" for f, n in zip(files, names, strict=True)
    )
    with pytest.raises(SystemExit, match="Saved tasks: 1, 2"):
        main(digits.EXPERIMENT, [*flags, "--restore_task=3"])


class SimulatedCrash(BaseException):
    pass


def test_crash_during_any_write_resumes_to_equal_results(run_digits, finished_run, tmp_path):
    def write_partial_json(file, _):
        file.with_name(file.name + ".unfinished").write_text('{"truncated')

    def write_partial_tree(directory, _):
        for path in (directory, directory.with_name(directory.name + ".orbax-checkpoint-tmp")):
            path.mkdir(parents=True)
            (path / "_METADATA").write_text('{"truncated')

    def crash_after(write, write_partial, countdown):
        def write_or_crash(*arguments):
            if next(countdown) == 0:
                write_partial(*arguments)
                raise SimulatedCrash
            write(*arguments)

        return write_or_crash

    for write_count in itertools.count():
        directory, countdown = tmp_path / str(write_count), itertools.count(write_count, -1)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                json_io,
                "write_json",
                crash_after(json_io.write_json, write_partial_json, countdown),
            )
            patch.setattr(
                orbax_io,
                "write_tree",
                crash_after(orbax_io.write_tree, write_partial_tree, countdown),
            )
            try:
                run_digits(directory)
                break
            except SimulatedCrash:
                pass
        run_digits(directory)
        assert read_outcome(directory) == read_outcome(finished_run), (
            f"crashed after {write_count} writes"
        )
    assert write_count == 1 + 2 * 5 + 1


def test_process_resumes_after_sigkill_and_two_devices_match_one(resnet18_weights, data, tmp_path):
    def start_process(name, **variables):
        flags = [*SMALL_RUN_FLAGS, "--task_sizes=2,2,2", f"--weights_dir={resnet18_weights}"]
        command = [
            sys.executable,
            "-m",
            "experiments.digits",
            *flags,
            f"--workdir={tmp_path / name}",
        ]
        cache = str(tmp_path / f"{name}-cache")
        env = create_environment(JAXINC_CACHE=cache, **variables)
        return subprocess.Popen(command, env=env, cwd=Path(__file__).parents[2])

    for pattern in ("killed-cache/features.sqlite", "killed/checkpoint/tasks/2*"):
        process = start_process("killed")
        while process.poll() is None and not any(tmp_path.glob(pattern)):
            time.sleep(0.005)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    processes = [
        start_process("killed"),
        start_process("uninterrupted"),
        start_process("two", JAX_NUM_CPU_DEVICES="2"),
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]

    assert read_outcome(tmp_path / "killed") == read_outcome(tmp_path / "uninterrupted")
    assert any((tmp_path / "uninterrupted-cache/compiled").iterdir())
    one_device, two_devices = (
        read_results(tmp_path / "uninterrupted"),
        read_results(tmp_path / "two"),
    )
    assert two_devices["hardware"]["devices"]["count"] == 2
    assert two_devices["readouts"]["max_logit"] == one_device["readouts"]["max_logit"]
    # Saved on two devices, restored on one.
    (method, one_device_state), (_, two_device_state) = (
        jaxinc.restore(tmp_path / name / "checkpoint", weights_dir=resnet18_weights)
        for name in ("uninterrupted", "two")
    )
    expected = jaxinc.scores(method, one_device_state, data.test.images[:8])
    actual = jaxinc.scores(method, two_device_state, data.test.images[:8])
    np.testing.assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize(("method", "saved_tasks"), [("frozen", "1, 2"), ("ranpac", "2")])
def test_method_without_heads_runs_and_restores(
    method, saved_tasks, tiny_weights, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    flags = [
        *SMALL_RUN_FLAGS[:3],
        "--backbone=tiny",
        "--increments=2",
        f"--weights_dir={tiny_weights}",
    ]
    flags += [f"--method={method}", "--mirror", *["--set=ranpac.width=300"] * (method == "ranpac")]
    main(digits.EXPERIMENT, flags)
    (directory,) = Path("runs").iterdir()
    (name, metrics), (_, task_given) = read_results(directory)["readouts"].items()
    assert task_given["final_accuracy"] >= metrics["final_accuracy"] > 60
    capsys.readouterr()
    main(digits.EXPERIMENT, [*flags, "--restore_task=2"])
    assert capsys.readouterr().out.split()[-4:-2] == [name, f"{metrics['final_accuracy']:.2f}"]
    with pytest.raises(SystemExit, match=f"Saved tasks: {saved_tasks}"):
        main(digits.EXPERIMENT, [*flags, "--restore_task=3"])
    restore_flags = [f"--workdir={directory}", "--restore_task=2"]
    with pytest.raises(SystemExit, match="has no gradient training"):
        main(digits.EXPERIMENT, [*restore_flags, "--set=learning_rate=5", "--optimizer=adam"])
    Path("run.toml").write_text("backbone.image_size = 64")
    main(digits.EXPERIMENT, [*restore_flags, "--config=run.toml", "--image_size=32"])


def test_sweep_resumes_and_reports_mean_and_std(tiny_weights, tmp_path, capsys):
    flags = [
        *SMALL_RUN_FLAGS[:3],
        "--backbone=tiny",
        "--task_sizes=4,4",
        f"--weights_dir={tiny_weights}",
    ]
    flags += ["--method=simplecil,slda", f"--workdir={tmp_path}"]
    main(digits.EXPERIMENT, [*flags, "--class_order_seed=1"])
    before = read_modification_times(tmp_path / "slda-seed0-order1")
    capsys.readouterr()
    main(digits.EXPERIMENT, [*flags, "--class_order_seed=1,2"])
    assert read_modification_times(tmp_path / "slda-seed0-order1") == before
    final_accuracies = [
        read_results(f)["readouts"]["slda"]["final_accuracy"] for f in tmp_path.glob("slda*")
    ]
    mean_and_std = f"{np.mean(final_accuracies):.1f} ± {np.std(final_accuracies, ddof=1):.1f}"
    assert mean_and_std in capsys.readouterr().out
    assert mean_and_std in (tmp_path / "report.html").read_text("utf-8")

    # With --data_dir, equal runs are detected only after the data is loaded.
    data = digits.EXPERIMENT.load(None, 32)
    experiment = dataclasses.replace(digits.EXPERIMENT, load=lambda *_: data)
    flags += ["--class_order_seed=1", "--data_dir=unused", "--set=mirror=false,none"]
    directories = set(tmp_path.iterdir())
    main(experiment, flags)
    assert set(tmp_path.iterdir()) == directories
    output = capsys.readouterr().out
    assert output.count("Stored result") == 4 and not re.search(r"\d ± \d", output)
    assert read_results(tmp_path / "slda-seed0-order1")["option_values"]["mirror"] is False


def test_published_result_is_shown_only_for_matching_settings(finished_run):
    def format_table(train_images=50_000, **flags):
        settings, _ = resolve_settings(cifar100.EXPERIMENT, Settings(**flags), 100)
        data = {"train_images": train_images, "test_images": 10_000}
        summary = {
            **read_results(finished_run),
            "settings": json_io.to_json(settings),
            "data": data,
        }
        return console.format_final_table(summary, cifar100.EXPERIMENT)

    assert "43.6 / 57.6 (Hafeez" in format_table()
    assert "57.0 / 66.9 (Hafeez" in format_table(increments=5)
    for other in (
        format_table(2_000),
        format_table(backbone="resnet18"),
        format_table(initial_classes=43),
    ):
        assert "Hafeez" not in other

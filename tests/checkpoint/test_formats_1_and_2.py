"""Runs in formats 1 and 2, as written by the releases that used those formats."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxinc
from experiments import digits
from jaxinc import recipes
from jaxinc.cli.experiment import main
from jaxinc.data import splits
from jaxinc.nn.backbones import weights
from jaxinc.storage import model_info
from tests import reference


@pytest.fixture(params=[1, 2])
def stored_run(request, tiny_weights, tmp_path, monkeypatch):
    """A default work directory, interrupted after two of three tasks, and its data."""
    shutil.unpack_archive(reference.FIXTURES / f"format_{request.param}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(weights, "download_weights", lambda *_: tiny_weights / weights.WEIGHTS_FILE)
    labels = np.arange(30) % 5
    pixels = np.random.RandomState(0).randint(0, 100, (30, 8, 8, 3))
    data = jaxinc.Task(
        list("abcde"), (pixels + 35 * labels[:, None, None, None]).astype("u1"), labels
    )
    return next(Path("runs").iterdir()), data


def assert_stored_scores(work_directory, data):
    method, state = jaxinc.restore(work_directory / "checkpoint", 2)
    scores = json.loads(Path("scores.json").read_text())
    assert (state.class_names, method.get_readout().name) == (("a", "c", "d"), next(iter(scores)))
    assert [len(task.exemplars["images"]) for task in state.tasks] == [4, 2]
    for readout, expected in scores.items():
        actual = jaxinc.scores(method, state, data.images[:3], readout)
        np.testing.assert_allclose(actual, expected, atol=2e-3)
    assert jaxinc.restore(work_directory / "checkpoint", 1)[1].class_names == ("a", "c")


def test_stored_run_restores_with_inferred_names(stored_run):
    work_directory, data = stored_run
    assert_stored_scores(work_directory, data)
    info = model_info.read_info(work_directory)
    assert (info.method, info.backbone, info.exemplars_per_class) == ("heads", "tiny", 2)
    assert info.readouts[-6:] == (
        "fc",
        "max_logit",
        "task_mean",
        "class_mean",
        "mean_mode",
        "task_given",
    )
    assert info.readouts[0] == next(iter(json.loads(Path("scores.json").read_text())))
    assert info.classes == dict.fromkeys("acd")
    jaxinc.save(shutil.copytree(work_directory / "checkpoint", "copy"), *jaxinc.restore("copy", 1))


def test_stored_run_resumes(stored_run, monkeypatch):
    work_directory, data = stored_run
    # The fixtures have narrow heads. Their releases had no flag for that, so it is not a setting.
    build_heads = recipes.heads.build

    def build_narrow_heads(options):
        method = build_heads(options)
        return dataclasses.replace(method, learner=dataclasses.replace(method.learner, width=3))

    monkeypatch.setattr(recipes.heads, "build", build_narrow_heads)
    experiment = dataclasses.replace(digits.EXPERIMENT, load=lambda *_: splits.Dataset(data, data))
    flags = ["--backbone=tiny", "--image_size=32", "--task_sizes=2,1,2", "--exemplars_per_class=2"]
    main(experiment, flags)
    results = json.loads((work_directory / "results.json").read_text())
    assert len(results["readouts"]["fc"]["stage_accuracy"]) == 3
    assert jaxinc.restore(work_directory / "checkpoint")[1].task_sizes == (2, 1, 2)
    assert_stored_scores(work_directory, data)

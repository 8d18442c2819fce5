"""Matching a requested run with the stored runs."""

import dataclasses

import pytest

from experiments import digits
from jaxinc.readouts import Gaussian, SimpleCIL
from jaxinc.runner import workdir
from jaxinc.runner.run_record import DataSummary, Run
from jaxinc.runner.settings import Settings, resolve_settings
from jaxinc.storage import json_io


def create_run(*readouts, legacy=False):
    settings, method = resolve_settings(digits.EXPERIMENT, Settings(method="frozen"), 10)
    method = dataclasses.replace(method, readouts=readouts)
    data = DataSummary(10, 10, (8, 8), "digest")
    return Run("digits", settings, method, data, None, None, legacy=legacy)


def store_run(directory, run):
    directory.mkdir(parents=True)
    json_io.write_record(directory / "run.json", run)


@pytest.mark.parametrize(
    ("readouts", "legacy", "is_reused"),
    [
        ([Gaussian(rank=1)], False, True),
        ([Gaussian(rank=1), SimpleCIL()], False, True),
        ([Gaussian(rank=32)], False, False),
        ([SimpleCIL()], False, False),
        ([Gaussian(rank=32)], True, True),
    ],
)
def test_default_directory_depends_on_readouts(readouts, legacy, is_reused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = create_run(Gaussian(rank=1), legacy=legacy)
    store_run(directory := workdir.select_directory(stored), stored)
    assert (workdir.select_directory(create_run(*readouts)) == directory) == is_reused


def test_sweep_prefers_subdirectory_with_most_requested_readouts(tmp_path):
    store_run(tmp_path / "subset", create_run(Gaussian()))
    store_run(tmp_path / "complete", run := create_run(Gaussian(), SimpleCIL()))
    assert workdir.select_directory(run, tmp_path / "new", tmp_path).name == "complete"
    other = create_run(SimpleCIL())
    assert workdir.select_directory(other, tmp_path / "new", tmp_path).name == "new"

"""A method from a plugin file, through the experiments' command."""

import dataclasses
import json
import sys

import pytest

from experiments import digits
from jaxinc import readouts
from jaxinc.cli.experiment import main
from jaxinc.core.learner import LEARNERS
from jaxinc.recipes import RECIPES
from jaxinc.runner import console
from jaxinc.runtime import devices
from jaxinc.utils import plugins

pytestmark = pytest.mark.usefixtures("skip_run_reports")

PLUGIN_SOURCE = """
import jaxinc
from jaxinc import learners, readouts, recipes

@jaxinc.register_learner("counting")
class Counting(learners.FineTuning):
    task_count: int = 0
    strength: float = 1.0

class Options(recipes.RehearsalOptions):
    task_count: int

@recipes.register_recipe("counting", Options)
def counting(options):
    learner = Counting(**options.get_learner_fields(), task_count=options.task_count)
    return jaxinc.Method(learner, [readouts.MaxLogit()], jaxinc.Budget(options.memory))
"""


def unregister_plugin():
    RECIPES.unregister("counting")
    LEARNERS.unregister("counting")


@pytest.fixture
def plugin_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (file := tmp_path / "counting.py").write_text(PLUGIN_SOURCE)
    yield f"--plugin={file}"
    del sys.modules[plugins.load_plugin(file).__name__]
    unregister_plugin()


def test_help_lists_plugin_method(plugin_flag, capsys):
    main(digits.EXPERIMENT, [plugin_flag, "--help"])
    assert "counting" in capsys.readouterr().out


def test_plugin_method_runs_resumes_and_restores(plugin_flag, tmp_path, monkeypatch, capsys):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    flags = [plugin_flag, "--method=counting", "--backbone=brief", "--preset=quick", "--epochs=1"]
    flags += ["--task_sizes=2,2", "--memory=8", "--optimizer=sgd", "--set", "strength=2"]
    calls = []
    monkeypatch.setattr(devices, "configure_cpu_for_small_networks", lambda: calls.append(True))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(console, "format_task_line", raise_interrupt)
        main(digits.EXPERIMENT, flags)
    main(digits.EXPERIMENT, flags)
    assert calls and "Resuming after task 1" in capsys.readouterr().out
    (directory,) = (tmp_path / "runs").iterdir()
    results = json.loads((directory / "results.json").read_text())
    learner = results["method"]["network"]
    assert (learner["task_count"], learner["strength"], results["exemplars"]) == (2, 2, 8)
    assert results["settings"]["options"] == {"learner.strength": 2}

    restore_flags = [f"--workdir={directory}", "--restore_task=2"]
    main(digits.EXPERIMENT, [plugin_flag, *restore_flags, "--set=strength=2"])
    assert f"{results['readouts']['max_logit']['final_accuracy']:.2f}" in capsys.readouterr().out
    with monkeypatch.context() as patch:
        build = RECIPES["counting"].build
        edited = {"readouts": [readouts.TaskGiven()]}
        patch.setattr(
            RECIPES["counting"], "build", lambda o: dataclasses.replace(build(o), **edited)
        )
        for command_line in ([*flags, restore_flags[0]], [*flags, *restore_flags]):
            with pytest.raises(SystemExit, match=r"readouts\.max_logit was"):
                main(digits.EXPERIMENT, command_line)
    unregister_plugin()
    for command_line in (restore_flags, [*flags[1:], "--restore_task=2"]):
        with pytest.raises(SystemExit, match=r"'counting'.*--plugin"):
            main(digits.EXPERIMENT, command_line)

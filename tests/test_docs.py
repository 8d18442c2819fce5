"""The manual's examples run, its generated parts are current, and its links resolve."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxinc
from experiments import digits
from jaxinc import recipes
from jaxinc.cli.experiment import main
from jaxinc.core.readout import READOUTS
from jaxinc.nn.backbones import weights
from jaxinc.nn.backbones.catalog import BACKBONES
from jaxinc.recipes.describe import get_capabilities
from jaxinc.testing import check_method
from scripts import generate_docs
from scripts.reproduction import table
from tests.helpers import create_environment

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
EXAMPLE_PLUGIN = ROOT / "docs/examples/custom_method.py"


def list_examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def use_seeded_resnet18(resnet18_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = resnet18_weights / weights.WEIGHTS_FILE
    monkeypatch.setattr(weights, "download_weights", lambda *_: file)


@pytest.mark.usefixtures("use_seeded_resnet18")
def test_api_examples_run():
    overview, predictor, custom_backbone = list_examples("api.md")
    exec(overview, names := {})
    assert names["state"].task_sizes in [(5, 4), (6, 3)]
    assert names["accuracy"] > 40  # Chance is 10, and these weights are random.
    exec(predictor, names)
    expected = names["predictor"].predict(names["data"].test.images[:8])["probabilities"]
    np.testing.assert_allclose(names["probabilities"], expected, atol=5e-3)
    exec(custom_backbone, names)
    assert len(names["state"].class_names) == 10


def test_extending_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    try:
        for example in list_examples("extending.md"):  # The last one calls `check_method`.
            exec(example, names)
        assert "nearest_mean" in recipes.RECIPES and "patch_encoder" in BACKBONES
    finally:
        recipes.RECIPES.unregister("nearest_mean")
        READOUTS.unregister("nearest_mean")
        BACKBONES.unregister("patch_encoder")


def test_linear_probe_example_satisfies_contract(tiny_weights):
    method = jaxinc.load_plugin(ROOT / "docs/examples/linear_probe.py").linear_probe(
        "tiny", 32, mirror=True
    )
    recipes.RECIPES.unregister("linear_probe")
    check_method(method, weights_dir=tiny_weights)
    assert get_capabilities(method).supports_forget


def test_example_plugin_runs_resumes_and_restores(tmp_path):
    assert len(EXAMPLE_PLUGIN.read_text("utf-8").splitlines()) <= 50
    (architecture_plugin := tmp_path / "small.py").write_text(
        "import jaxinc\n"
        "jaxinc.register_architecture('small', jaxinc.ArchitectureSpec((1,), 16, 32, True))\n"
    )
    work_directory = tmp_path / "run"

    def run_experiment(*flags):
        plugins = [f"--plugin={file}" for file in (EXAMPLE_PLUGIN, architecture_plugin)]
        command = [sys.executable, "-m", "experiments.digits", f"--workdir={work_directory}"]
        options = {"cwd": ROOT, "env": create_environment(), "text": True}
        return subprocess.check_output([*command, *plugins, *flags], **options)

    flags = ["--method=example", "--backbone=small", "--task_sizes=3,3", "--train_per_class=60"]
    run_experiment(*flags)
    results = json.loads((work_directory / "results.json").read_text())
    accuracy = results["readouts"]["max_logit"]["final_accuracy"]
    assert accuracy > 80  # Forgetting the first task would give 50.
    assert "already complete" in run_experiment(*flags)
    assert f"{accuracy:.2f}" in run_experiment("--restore_task=2")


def test_results_table_matches_stored_results():
    assert table.render_page() == (ROOT / "docs/results.md").read_text("utf-8")
    builtin = {
        n for n, recipe in recipes.RECIPES.items() if recipe.__module__.startswith("jaxinc.")
    }
    assert {row[0].strip("`") for row in table.build_rows()} == builtin


def test_generated_pages_are_current():
    for path, text in generate_docs.render_pages().items():
        assert text == path.read_text("utf-8"), "Run python -m scripts.generate_docs."


def test_manual_and_help_list_same_flags(capsys):
    main(digits.EXPERIMENT, ["-h"])
    help_text = capsys.readouterr().out.replace("[no]", "")
    manual = (ROOT / "docs/experiments.md").read_text("utf-8")
    in_help = set(re.findall(r"^ *(--\w+):", help_text, re.MULTILINE))
    assert in_help - {"--help"} == set(re.findall(r"`(--\w+)`", manual))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    text = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
        anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}
        assert not anchor or anchor in anchors, f"{path}#{anchor}"

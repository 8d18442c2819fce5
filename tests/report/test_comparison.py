"""Grouping, tables, plots and the `jaxinc report` command."""

import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix

from jaxinc.cli import main
from jaxinc.evaluation import diagnostics
from jaxinc.report import figures, groups, page, plot_style, run_plots, runs, tables
from jaxinc.utils import text
from jaxinc.utils.errors import InputError
from tests import generated_images
from tests.helpers import create_environment
from tests.report.helpers import SPECIAL_NAMES, ParsedPage, create_results, list_svg_texts

SEED_REPEATS = [
    create_results(),
    create_results(80, 60, 60, seed=1),
    create_results(100, 60, 100, class_order_seed=2),
]


def test_seed_repeats_form_one_row_with_mean_and_std():
    # Final 70, 60, 80; average 80, 70, 90; forgetting 30, 20, 40.
    title = "toy: 4 classes in 2 tasks (2 \u00d7 2); 40 training and 20 test images"
    summary = "method: heads; backbone: net; n: 3; pretraining: none; exemplars: 12; epochs: 2; "
    summary += "stored: 2.5 MB; time: 90 s"
    incremental, task_given, _ = (
        part.split("\n") for part in tables.as_text(SEED_REPEATS).split("\n\n")
    )
    assert incremental[:2] == [title, summary]
    assert [
        re.split("  +", line) for line in (incremental[2], *incremental[4:], *task_given[4:])
    ] == [
        ["readout", "final", "average", "forgetting"],
        ["best", "70.0 ± 10.0", "80.0 ± 10.0", "30.0 ± 10.0"],
        ["task_given", "99.0 ± 0.0", "99.0 ± 0.0", "0.0 ± 0.0"],
    ]
    assert "not class-incremental" in task_given[0]


def test_csv_and_band_match_numpy(tmp_path):
    values = np.random.default_rng(0).uniform(0, 100, (4, 3))
    repeats = [create_results(*row, seed=seed) for seed, row in enumerate(values.tolist())]
    curves = np.stack([values[:, 0], values[:, 1:].mean(axis=1)], axis=1)
    mean, std = curves.mean(axis=0), curves.std(axis=0, ddof=1)

    row, task_given = csv.DictReader(io.StringIO(tables.as_csv(repeats)))
    assert float(row["final_accuracy"]) == pytest.approx(mean[1])
    assert float(row["final_accuracy_std"]) == pytest.approx(std[1])
    assert (row["runs"], row["cpu_seconds"], task_given["protocol"]) == ("4", "", "task given")

    (axes,) = figures.accuracy_by_classes(repeats, tmp_path / "plot.png").axes
    ((line,), (band,)) = axes.lines, axes.collections
    np.testing.assert_allclose(line.get_xydata(), np.stack([[2, 4], mean], axis=1))
    edges = np.unique(band.get_paths()[0].vertices[:, 1])
    np.testing.assert_allclose(edges, np.sort([*(mean - std), *(mean + std)]))
    assert Image.open(tmp_path / "plot.png").format == "PNG"
    figures.accuracy_by_classes(
        repeats[:1], tmp_path / "plot.png"
    )  # It replaces its earlier output.


def test_any_setting_separates_groups():
    other_weights = create_results(old=10) | {"pretraining": {"data": "none", "digest": "abc"}}
    later_version = create_results(seed=5, added_setting=None, switch=False)
    (comparison,) = groups.build_comparisons(
        [create_results(), later_version, create_results(old=30, added_setting=7), other_weights]
    )
    assert [(group.label, len(group.runs)) for group in comparison.groups] == [
        ("heads, net", 2),
        ("heads, net, added_setting=7", 1),
        ("heads, net, weights=abc", 1),
    ]


def test_different_data_separates_comparisons():
    incomparable = [
        create_results(),
        create_results(sizes=(3, 1)),
        create_results(data="b"),
        create_results(test_per_class=5),
    ]
    assert len(groups.build_comparisons(incomparable)) == 4
    assert len({comparison.title for comparison in groups.build_comparisons(incomparable[:3])}) == 3
    with pytest.raises(InputError, match="one data set and task split"):
        figures.accuracy_by_classes(incomparable)

    # Another order may select other classes, so only "source" identifies the data set.
    reordered = create_results(class_order_seed=2) | {"tasks": [["w", "x"], ["y", "z"]]}
    assert len(groups.build_comparisons([create_results(), reordered])) == 2
    assert (
        len(
            groups.build_comparisons(
                [create_results() | {"source": "s"}, reordered | {"source": "s"}]
            )
        )
        == 1
    )


def test_set_overrides_form_separate_labeled_rows():
    results_list = [
        create_results(options={}),
        create_results(seed=1),
        create_results(old=50, options={"rank": 8, "augment": False}),
        create_results(old=50, options={"augment": False, "rank": 8}, seed=1),
        create_results(old=40, options={"adapter": None}),
        create_results(old=30, options={"seed": [1, 2]}),
    ]
    (comparison,) = groups.build_comparisons(results_list)
    overrides = ["--set augment=false, --set rank=8", "--set adapter=null", "--set seed=[1,2]"]
    expected_labels = ["heads, net", *(f"heads, net, {override}" for override in overrides)]
    assert [group.label for group in comparison.groups] == expected_labels
    rows = list(csv.DictReader(io.StringIO(tables.as_csv(results_list))))[:4]
    assert [row["runs"] for row in rows] == ["2", "2", "1", "1"]
    assert [text.unescape_csv_cell(row["settings"]) for row in rows] == ["", *overrides]


def test_row_with_default_value_shows_that_value():
    defaults = {"gaussian.rank": 64, "learning_rate": 0.1, "mirror": False, "start": "quiet"}
    changed = create_results(old=50, options={"gaussian.rank": 16}, learning_rate=0.5, mirror=True)
    results_list = [create_results() | {"option_values": defaults}, changed]
    (comparison,) = groups.build_comparisons(results_list)
    assert [group.differences for group in comparison.groups] == [
        {"--set gaussian.rank": "64", "learning_rate": "0.1", "mirror": "false"},
        {"--set gaussian.rank": "16", "learning_rate": "0.5", "mirror": "true"},
    ]


def test_page_lists_plugin_names_that_differ_only_in_case(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_build_group_plots", lambda *_: {})
    for index, name in enumerate(["My-Method", "my-method"]):
        results = create_results(method=name, options={"mode": "<i>"})
        results["readouts"] = {f"<readout {index}>": results["readouts"]["best"]}
        (tmp_path / f"{index}.json").write_text(json.dumps(results))
    page.write(runs.load([tmp_path]), tmp_path / "report.html")
    parsed_page = ParsedPage(tmp_path / "report.html")
    for expected_text in ("<readout 0>", "<readout 1>", "--set mode=<i>"):
        assert expected_text in parsed_page.text
    assert "My-Method, net: <readout 0>" in list_svg_texts(parsed_page.images[0])
    assert "i" not in parsed_page.tags


def test_command_finds_runs_without_jax_and_escapes_text(tmp_path):
    name = "=<b>$x_$|[a]%\\"
    results_list = [create_results(method=name, dataset=name, seed=seed) for seed in (0, 1)]
    results_list[0]["confusion"] = {"readout": name, "classes_per_cell": 1, "rows": ["1 0 2 0"] * 4}
    (tmp_path / "runs/a/b").mkdir(parents=True)
    contents = {
        "a/b/results": results_list[0],
        "a/copy": results_list[0],
        "other": results_list[1],
        "notes": [1],
    }
    for path, content in contents.items():
        (tmp_path / f"runs/{path}.json").write_text(json.dumps(content))
    script = "import sys; sys.modules['jax'] = None; from jaxinc.cli.main import main; main()"
    command = [sys.executable, "-c", script, "report", "runs"]
    environment = create_environment(PYTHONPATH=str(Path(__file__).parents[2]))
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "n: 2;" in process.stdout, process.stderr

    parsed_page = ParsedPage(tmp_path / "report.html")
    assert f"{name}, net" in parsed_page.text and not parsed_page.tags & {"script", "iframe"}
    assert len(parsed_page.images) == 5  # No confidence was recorded.
    assert set(SPECIAL_NAMES[:4]) <= set(list_svg_texts(parsed_page.images[3]))
    row = next(csv.DictReader(io.StringIO((tmp_path / "report.csv").read_text("utf-8"))))
    assert row["method"] == f"'{name}" and row["data"].startswith("'=")
    assert r"| =\<b\>\$x\_\$\|\[a\]%\\ " in (tmp_path / "report.md").read_text("utf-8")
    latex = r"=\ensuremath{<}b\ensuremath{>}\$x\_\$|[a]\%\textbackslash{}"
    assert (tmp_path / "report.tex").read_text("utf-8").count(latex) == 4


def test_invalid_input_is_reported_and_changes_no_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "_build_group_plots", lambda *_: {})
    for directory in ("empty", "interrupted"):
        Path(directory).mkdir()
    contents = {
        "good.json": json.dumps(create_results()),
        "truncated.json": json.dumps(create_results())[:200],
        "short.json": json.dumps(create_results() | {"tasks": [["a"]]}),
        "typed.json": json.dumps(create_results() | {"exemplars": "many"}),
        **dict.fromkeys(["interrupted/run.json", "unrelated.html", "notes.md", "sheet.csv"], "{}"),
    }
    for name, content in contents.items():
        Path(name).write_text(content)
    original_contents = generated_images.read_directory_contents(tmp_path)
    for line, message in {
        "missing": "There is no run at",
        "empty": "contains no finished run",
        "interrupted": "is not finished",
        "notes.md": "contains no run's results",
        "truncated.json": "not valid JSON",
        "short.json": "disagree on the tasks",
        "typed.json": "damaged (exemplars:",
        "good.json --output=good.json": "ends in .html",
        "good.json --output=nowhere/r.html": "There is no directory",
        "good.json --output=unrelated.html": "unrelated.html exists",
        "good.json --output=notes.html": "notes.md exists",
        "good.json --output=sheet.html": "sheet.csv exists",
    }.items():
        with pytest.raises(SystemExit):
            main.main(["report", *line.split()])
        assert message in capsys.readouterr().err
    assert generated_images.read_directory_contents(tmp_path) == original_contents
    for _ in range(2):  # A report replaces an earlier one.
        main.main(["report", "good.json"])


def test_confusion_matrix_of_many_classes_is_downsampled():
    labels, predicted = np.random.default_rng(0).integers(0, 995, (2, 50_000))
    confusion = diagnostics.compute_confusion("any", labels, predicted, 995)
    matrix = np.array(list(map(run_plots.parse_counts, confusion.rows)))
    np.testing.assert_array_equal(matrix, confusion_matrix(labels // 10, predicted // 10))
    assert confusion.classes_per_cell == 10 and len("".join(confusion.rows)) < 25_000
    assert "1000" in list_svg_texts(
        plot_style.encode_figure(run_plots.plot_confusion(matrix, ["name"] * 995, 10))
    )

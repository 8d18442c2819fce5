"""The diagnostics, page and TensorBoard scalars of real runs."""

import itertools
import json
import shutil
import struct

import numpy as np
import pytest
import scipy.special
from sklearn.metrics import confusion_matrix
from tensorboardX.proto.event_pb2 import Event

import jaxinc
from experiments import digits
from jaxinc.checkpoint import saving
from jaxinc.cli.experiment import main
from jaxinc.evaluation import diagnostics
from jaxinc.report import run_plots, runs
from jaxinc.runner import run
from tests.report.helpers import ParsedPage, list_svg_texts

pytestmark = pytest.mark.usefixtures("skip_run_reports")
FLAGS = ["--method=frozen", "--backbone=tiny", "--image_size=32", "--train_per_class=8"]


def run_experiment(weights_dir, directory, task_sizes="2,2,1"):
    paths = [f"--weights_dir={weights_dir}", f"--workdir={directory}"]
    main(digits.EXPERIMENT, [*FLAGS, *paths, f"--task_sizes={task_sizes}", "--tensorboard"])
    return json.loads((directory / "results.json").read_text())


@pytest.fixture(scope="module")
def finished_run(skip_run_reports, tiny_weights, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    return directory, run_experiment(tiny_weights, directory)


def test_run_diagnostics_match_checkpoint_predictions(finished_run, tiny_weights, data):
    directory, results = finished_run
    assert runs.load([directory]) == [results]
    class_names, all_test = list(itertools.chain(*results["tasks"])), data.test
    true_names = np.array(all_test.class_names)[all_test.labels]
    is_selected = np.isin(true_names, class_names)
    labels = list(map(class_names.index, true_names[is_selected]))
    test = jaxinc.Task(class_names, all_test.images[is_selected], labels)
    probed_model, final_model = (
        jaxinc.restore(directory / "checkpoint", task, weights_dir=tiny_weights) for task in (2, 3)
    )
    np.testing.assert_array_equal(
        list(map(run_plots.parse_counts, results["confusion"]["rows"])),
        confusion_matrix(test.labels, jaxinc.scores(*final_model, test.images).argmax(axis=1)),
    )
    assert results["confidence"]["after_task"] == 2
    for kind, images in {
        "known": test.images[test.labels < 4],
        "other": test.images[test.labels == 4],
        "noise": diagnostics.generate_noise_images(test.images.shape[1:]),
    }.items():
        top = scipy.special.softmax(jaxinc.scores(*probed_model, images), axis=1).max(axis=1)
        counts = run_plots.parse_counts(results["confidence"]["histograms"]["gaussian"][kind])
        np.testing.assert_array_equal(counts, np.histogram(top, 20, (0, 1))[0])


def read_scalars(directory, tag):
    """Yield (step, value) pairs. A record is a length and an event, each with a checksum."""
    for file in sorted((directory / "tensorboard").iterdir()):
        content = file.read_bytes()
        while content:
            (length,) = struct.unpack("<Q", content[:8])
            event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
            yield from ((event.step, v.simple_value) for v in event.summary.value if v.tag == tag)


def test_resumed_run_has_same_results_and_scalars(
    finished_run, tiny_weights, tmp_path, monkeypatch
):
    save, interrupted_tasks = saving.save, set()

    def save_with_interruptions(directory, method, state, **options):
        if (task := len(state.tasks)) not in interrupted_tasks:
            interrupted_tasks.add(task)
            if task == 1:
                save(directory, method, state, **options)
            raise KeyboardInterrupt
        save(directory, method, state, **options)

    monkeypatch.setattr(saving, "save", save_with_interruptions)
    for _ in range(3):
        with pytest.raises((KeyboardInterrupt, SystemExit)):
            run_experiment(tiny_weights, tmp_path)
    resumed, (_, uninterrupted) = run_experiment(tiny_weights, tmp_path), finished_run
    for key in ("readouts", "confusion", "confidence", "source"):
        assert resumed[key] == uninterrupted[key]
    expected = list(enumerate(uninterrupted["readouts"]["gaussian"]["stage_accuracy"], 1))
    np.testing.assert_allclose(
        list(read_scalars(tmp_path, "accuracy/gaussian")), expected, rtol=1e-6
    )


def test_run_writes_its_figures_once(
    finished_run, tiny_weights, skip_run_reports, tmp_path, monkeypatch
):
    monkeypatch.setattr(run, "write_run_report", skip_run_reports)
    directory = shutil.copytree(finished_run[0], tmp_path / "run")
    run_experiment(tiny_weights, directory)
    names = "accuracy tasks accuracy_matrix confusion confidence costs"
    svg_files = [(directory / f"figures/{name}.svg").read_bytes() for name in names.split()]
    assert ParsedPage(directory / "report.html").images == svg_files
    assert {"learned classes", "classes not yet learned", "noise"} <= set(
        list_svg_texts(svg_files[4])
    )
    monkeypatch.setattr(run, "write_run_report", None)
    assert run_experiment(tiny_weights, directory) == finished_run[1]

    (tmp_path / "report.html").write_text("unrelated")
    with pytest.raises(SystemExit, match=r"report\.html but no run\.json"):
        run_experiment(tiny_weights, tmp_path)


def test_single_task_run_omits_unlearned_class_histogram(
    tiny_weights, skip_run_reports, tmp_path, monkeypatch
):
    monkeypatch.setattr(run, "write_run_report", skip_run_reports)
    results = run_experiment(tiny_weights, tmp_path, task_sizes="2")
    assert list(results["confidence"]["histograms"]["gaussian"]) == ["known", "noise"]
    assert len(ParsedPage(tmp_path / "report.html").images) == 4

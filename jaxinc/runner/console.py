"""The lines and tables that a run prints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from jaxinc.core.state import State
from jaxinc.evaluation.metrics import Accuracy
from jaxinc.runner import provenance, results
from jaxinc.runner.definition import Experiment
from jaxinc.runner.run_record import Run
from jaxinc.runtime import devices


def format_heading(directory: Path, run: Run) -> str:
    """Return the line that precedes training: the run's size, devices and directory."""
    device = devices.describe_devices()
    return (
        f"{run.experiment}: {run.settings.increments} tasks, {run.data.train_image_count} training "
        f"images, on {device['count']} x {device['kind']}, in {directory}"
        + (f"\nResuming after task {len(run.stages)}." if run.stages else "")
    )


def format_task_line(run: Run, state: State) -> str:
    """Return each readout's accuracy after the latest task, and that task's duration."""
    stage = run.stages[-1]
    accuracies = "  ".join(f"{name} {value.overall:.1f}" for name, value in stage.accuracy.items())
    return (
        f"Task {len(state.tasks)}/{run.settings.increments}, {len(state.class_names)} classes: "
        f"{accuracies}  ({stage.learn_seconds + stage.evaluate_seconds:.0f} s)"
    )


def format_accuracy_table(accuracy: Mapping[str, Accuracy], shows_top5: bool) -> str:
    """Return a table with one row per readout."""
    rows = [(name, value.overall, value.top5)[: 2 + shows_top5] for name, value in accuracy.items()]
    return tabulate(rows, ("readout", "accuracy", "top-5"), floatfmt=".2f")


def format_final_table(summary: Mapping[str, Any], experiment: Experiment) -> str:
    """Return the summary of a finished run, from the content of its `results.json`."""
    settings, published = summary["settings"], results.find_published_results(summary, experiment)
    columns = {"final": "final_accuracy", "average": "average_accuracy", "forgetting": "forgetting"}
    columns |= {"final top-5": "final_top5"} if experiment.shows_top5 else {}
    rows = []
    for name, metrics in summary["readouts"].items():
        rows.append([name, *(metrics[key] for key in columns.values())])
        if paper := published.get(name):
            rows[-1].append(f"{paper.final_accuracy} / {paper.average_accuracy} ({paper.source})")
    headers = ["readout", *columns]
    headers += ["published final / average"] if published else []
    note = "Only task_given receives the task identity."
    if settings["exemplars_per_class"] and 1 in settings["task_sizes"][1:]:
        note += "\nTasks of one class were trained against exemplars, so max_logit used them too."
    return (
        f"{tabulate(rows, headers, floatfmt='.2f')}\n\n"
        f"Accuracy in percent. {note}\n"
        f"{provenance.describe_overlap(summary['test_overlap'], summary['data']['test_images'])}\n"
        f"{settings['backbone']}, pretraining: {summary['pretraining']['data']}; "
        f"{summary['exemplars']} exemplars; "
        f"{summary['stored_bytes']['total'] / 1e6:.0f} MB stored; "
        f"time {tqdm.format_interval(summary['times']['total_seconds'])}."
    )

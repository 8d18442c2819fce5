"""Accuracy plots. Repeated runs are plotted as their mean, with a standard-deviation band."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from jaxinc.report import groups, plot_style
from jaxinc.report.groups import TASK_GIVEN, Group
from jaxinc.report.runs import Results
from jaxinc.utils import text
from jaxinc.utils.errors import InputError

_TASK_GIVEN_STYLE: dict[str, Any] = {"color": plot_style.GRAY, "linestyle": ":", "marker": "x"}
_TASK_GIVEN_LABEL = "task ID given"


class Curve(NamedTuple):
    """One readout's accuracy over the tasks, with its legend label and matplotlib line style."""

    group: Group
    readout: str
    label: str
    style: Mapping[str, Any]


def accuracy_by_classes(
    results_list: Iterable[Results],
    file: str | os.PathLike[str] | None = None,
    *,
    readouts: Collection[str] | None = None,
) -> Figure:
    """Plot accuracy against the number of classes seen, with one line per group and readout.

    Args:
        results_list: Runs with the same data and task sizes, as from `jaxinc.report.runs.load`.
        file: An .svg or .png path to save the figure to, or None.
        readouts: The readouts to plot. The default is each method's default readout.

    Returns:
        The matplotlib figure.

    Raises:
        InputError: If the runs are not comparable, none has any of `readouts`, or `file` cannot
            be written.
    """
    comparisons = groups.build_comparisons(results_list)
    if len(comparisons) != 1:
        titles = "".join(f"\n  {comparison.title}" for comparison in comparisons) or " none."
        raise InputError(f"results_list must have runs on one data set and task split; got{titles}")
    if not (curves := build_group_curves(comparisons[0].groups, readouts)):
        raise InputError(f"readouts must include a readout of at least one run; got {readouts!r}.")
    figure = plot_curves(curves)
    if file is not None:
        plot_style.save_figure(figure, file)
    return figure


def build_group_curves(
    run_groups: Sequence[Group],
    readouts: Collection[str] | None = None,
    all_labels: Sequence[str] = (),
) -> list[Curve]:
    """Return the curves that compare groups.

    Args:
        run_groups: The groups to compare.
        readouts: The readouts to include, or None for each group's default.
        all_labels: If not empty, a group's index in it selects its colour, so that the colours are
            consistent across plots.
    """
    pairs = [
        (group, readout)
        for group in run_groups
        for readout in (group.readouts[:1] if readouts is None else group.first_run["readouts"])
        if readouts is None or readout in readouts
    ]
    curves = []
    for index, (group, readout) in enumerate(pairs):
        style = plot_style.get_line_style(all_labels.index(group.label) if all_labels else index)
        if readout == TASK_GIVEN:
            style["linestyle"] = _TASK_GIVEN_STYLE["linestyle"]
        label = f"{group.label}: {_TASK_GIVEN_LABEL if readout == TASK_GIVEN else readout}"
        label += f" (n = {len(group.runs)})" if len(group.runs) > 1 else ""
        curves.append(Curve(group, readout, label, style))
    return curves


def build_readout_curves(group: Group, all_readouts: Sequence[str]) -> list[Curve]:
    """Return a curve per readout of `group`. Its index in `all_readouts` selects its colour."""
    curves = []
    for readout in group.first_run["readouts"]:
        if readout == TASK_GIVEN:
            style = _TASK_GIVEN_STYLE
        else:
            style = plot_style.get_line_style(all_readouts.index(readout))
        curves.append(Curve(group, readout, format_readout_label(readout), style))
    return curves


def format_readout_label(readout: str) -> str:
    """Return the readout's name, with a note if it is not class-incremental."""
    return f"{readout} ({_TASK_GIVEN_LABEL})" if readout == TASK_GIVEN else readout


@plot_style.apply_style()
def plot_curves(curves: Sequence[Curve]) -> Figure:
    """Plot one or more curves against the number of classes seen."""
    figure = plot_style.create_figure()
    axes = figure.add_subplot()
    for group, readout, label, style in curves:
        class_counts = np.cumsum(group.first_run["settings"]["task_sizes"])
        mean, std = group.aggregate_metric(readout, "stage_accuracy")
        axes.plot(class_counts, mean, label=label, **style)
        if std is not None:
            # A band over a single task has zero width, so its edge is drawn instead.
            edge_width = 8 * (len(class_counts) == 1)
            band_style = {"color": style["color"], "alpha": 0.18, "linewidth": edge_width}
            axes.fill_between(class_counts, mean - std, mean + std, **band_style)
    plot_style.configure_accuracy_axes(axes, "classes seen")
    if len(class_counts) <= 10:
        axes.set_xticks(class_counts)
    plot_style.add_legend(figure, [axes])
    return figure


@plot_style.apply_style()
def plot_accuracy_by_task(group: Group, readout: str) -> Figure:
    """Plot a line per task: its mean accuracy after it and each later task were learned."""
    figure, matrix = (
        plot_style.create_figure(),
        group.aggregate_metric(readout, "accuracy_matrix").mean,
    )
    axes, task_numbers = figure.add_subplot(), np.arange(1, len(matrix) + 1)
    colors = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(matrix)))
    for accuracy, color in zip(matrix.T, colors, strict=True):
        axes.plot(task_numbers, accuracy, color=color, linewidth=1.2)
    axes.scatter(task_numbers, matrix.diagonal(), 22, colors, zorder=3)
    plot_style.configure_accuracy_axes(axes, "after task")
    axes.set_ylabel(_format_accuracy_label(readout))
    return figure


@plot_style.apply_style()
def plot_accuracy_matrix(group: Group, readout: str) -> Figure:
    """Plot the data of `plot_accuracy_by_task` as a heatmap."""
    figure = plot_style.create_figure(4.2)
    matrix = group.aggregate_metric(readout, "accuracy_matrix").mean
    axes = plot_style.add_heatmap(
        figure, matrix, _format_accuracy_label(readout), annotations=matrix
    )
    axes.set(xlabel="on the images of task", ylabel="after task")
    return figure


def _format_accuracy_label(readout: str) -> str:
    return f"accuracy of {text.escape_unprintable(format_readout_label(readout))}, %"

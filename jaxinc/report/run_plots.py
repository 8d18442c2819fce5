"""Plots of a single run: its confusion matrix, confidence histograms, time and memory."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from matplotlib.figure import Figure

from jaxinc.report import plot_style
from jaxinc.report.runs import Results
from jaxinc.utils import text

MAX_LABELED_CLASS_COUNT = 30
_MAX_LABEL_LENGTH = 16
_HISTOGRAM_STYLES = {
    "known": ("learned classes", plot_style.COLORS[0]),
    "other": ("classes not yet learned", plot_style.COLORS[1]),
    "noise": ("noise", plot_style.GRAY),
}
_MEMORY_LABELS = {"peak_bytes": "process", "device_peak_bytes": "accelerator"}


def parse_counts(row: str) -> Int[np.ndarray, " cells"]:
    """Parse a space-separated row of a stored confusion matrix or histogram."""
    return np.array(row.split(), int)


@plot_style.apply_style()
def plot_confusion(
    matrix: Int[np.ndarray, "true predicted"], class_names: Sequence[str], classes_per_cell: int = 1
) -> Figure:
    """Plot a row-normalized heatmap. The rows are the first of the columns' `class_names`."""
    figure = plot_style.create_figure(4.8)
    percents = 100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    annotations = np.where(matrix > 0, matrix, np.nan)
    # A square-root colour scale keeps small off-diagonal values visible.
    axes = plot_style.add_heatmap(
        figure, percents, "% of the true class", annotations, 0.5, classes_per_cell
    )
    axes.set(xlabel="predicted class", ylabel="true class")
    if len(class_names) <= MAX_LABELED_CLASS_COUNT and classes_per_cell == 1:
        labels, positions = (
            list(map(_truncate_label, class_names)),
            np.arange(1, len(class_names) + 1),
        )
        font_size = 9 if len(class_names) <= 15 else 7
        rotation = 0 if max(map(len, labels)) * len(class_names) <= 36 else 90
        axes.set_xticks(positions, labels, size=font_size, rotation=rotation)
        axes.set_yticks(positions[: len(matrix)], labels[: len(matrix)], size=font_size)
    return figure


@plot_style.apply_style()
def plot_confidence(run: Results) -> Figure:
    """Plot each readout's confidence on learned classes, other classes and noise."""
    histograms = run["confidence"]["histograms"]
    figure = plot_style.create_figure(max(1.6 * len(histograms), 3.3))
    panels = figure.subplots(len(histograms), sharex=True, squeeze=False)[:, 0]
    for axes, (readout, counts_by_kind) in zip(panels, histograms.items(), strict=True):
        for kind, (label, color) in _HISTOGRAM_STYLES.items():
            if kind in counts_by_kind:
                counts = parse_counts(counts_by_kind[kind])
                histogram = 100 * counts / max(counts.sum(), 1), np.linspace(0, 1, len(counts) + 1)
                axes.stairs(*histogram, color=color, fill=True, alpha=0.15)
                axes.stairs(*histogram, color=color, linewidth=1.6, label=label)
        axes.set(title=text.escape_unprintable(readout), ylabel="% of images", xlim=(-0.01, 1.01))
        axes.locator_params(axis="y", nbins=4)
    panels[-1].set_xlabel("confidence")
    plot_style.add_legend(figure, list(panels))
    return figure


@plot_style.apply_style()
def plot_costs(run: Results) -> Figure:
    """Plot the duration and, if it was recorded, the peak memory of each task."""
    peak_bytes = {kind: run.get("memory", {}).get(key, ()) for key, kind in _MEMORY_LABELS.items()}
    peak_gigabytes = {
        kind: np.array(sizes, float) / 1e9 for kind, sizes in peak_bytes.items() if any(sizes)
    }
    figure, tasks = plot_style.create_figure(3.3), np.arange(1, len(run["tasks"]) + 1)
    panels = figure.subplots(1 + bool(peak_gigabytes), sharex=True, squeeze=False)[:, 0]
    learn_seconds, evaluate_seconds = (
        run["times"]["learn_seconds"],
        run["times"]["evaluate_seconds"],
    )
    panels[0].bar(tasks, learn_seconds, color="#4a6785", label="learning")
    panels[0].bar(
        tasks, evaluate_seconds, bottom=learn_seconds, color="#b4c5d6", label="evaluating"
    )
    panels[0].set_ylabel("seconds")
    for (kind, gigabytes), dashes in zip(peak_gigabytes.items(), ("-", "--"), strict=False):
        panels[1].plot(tasks, gigabytes, f"o{dashes}", color="#333333", label=f"{kind} memory")
    if peak_gigabytes:
        panels[1].set(ylabel="peak GB", ylim=(0, 1.15 * np.nanmax(list(peak_gigabytes.values()))))
    for axes in panels:
        axes.grid(axis="y")
        axes.locator_params(axis="y", nbins=4)
    panels[-1].set(xlabel="task", xlim=(0.3, len(tasks) + 0.7))
    panels[-1].xaxis.set_major_locator(plot_style.create_integer_locator())
    plot_style.add_legend(figure, list(panels))
    return figure


def _truncate_label(name: str) -> str:
    """Elide the middle of a long name, since such strings often differ only at either end."""
    name, half_length = text.escape_unprintable(name), _MAX_LABEL_LENGTH // 2
    return (
        name
        if len(name) <= _MAX_LABEL_LENGTH
        else f"{name[:half_length]}…{name[1 - half_length :]}"
    )

"""The HTML page that compares runs, and the page and figures in a run's work directory."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxinc.report import figures, files, groups, html, plot_style, run_plots, tables
from jaxinc.report.groups import TASK_GIVEN, Comparison, Group
from jaxinc.report.html import Plot
from jaxinc.report.runs import Results
from jaxinc.utils.errors import InputError

_TABLE_FORMATTERS = {".csv": tables.as_csv, ".md": tables.as_markdown, ".tex": tables.as_latex}
_BAND_CAPTION = " Bands show ± one standard deviation."


def write(results_list: Iterable[Results], file: str | os.PathLike[str]) -> list[Path]:
    """Write a self-contained HTML report, and its tables as CSV, Markdown and LaTeX.

    Args:
        results_list: The runs, as from `jaxinc.report.runs.load`.
        file: The page's path, ending in .html. The tables have the same stem.

    Returns:
        The paths of the page and of the three table files.

    Raises:
        InputError: If there is no run, or a file is unwritable or not from an earlier report.
    """
    page_file, results_list = files.resolve_page_path(file, _TABLE_FORMATTERS), list(results_list)
    if not results_list:
        raise InputError("results_list must contain at least one run; got none.")
    contents = {page_file: _render_page(_build_sections(groups.build_comparisons(results_list)))}
    for suffix, format_tables in _TABLE_FORMATTERS.items():
        contents[page_file.with_suffix(suffix)] = format_tables(results_list)
    files.write_files(contents)
    return list(contents)


def write_run_page(results: Results, file: Path, figures_directory: Path) -> None:
    """Write a run's figures as SVG files and then its page, whose presence marks completion."""
    sections = _build_sections(groups.build_comparisons([results]))
    plots = sections[0]["groups"][0]["plots"]
    figures_directory.mkdir(exist_ok=True)
    svg_files = {figures_directory / f"{name}.svg": plot.svg for name, plot in plots.items()}
    files.write_files({**svg_files, file: _render_page(sections)})


def _render_page(sections: list[dict[str, Any]]) -> str:
    run_count = sum(len(entry["group"].runs) for section in sections for entry in section["groups"])
    return html.render_template("runs.html", sections=sections, run_count=run_count, tables=tables)


def _build_sections(comparisons: Sequence[Comparison]) -> list[dict[str, Any]]:
    all_groups = [group for comparison in comparisons for group in comparison.groups]
    all_labels = list(dict.fromkeys(group.label for group in all_groups))
    all_readouts = list(dict.fromkeys(name for group in all_groups for name in group.readouts))
    return [
        {
            "title": comparison.title,
            "tables": tables.build_tables(comparison),
            "plots": _build_comparison_plots(comparison.groups, all_labels),
            "groups": [
                {
                    "group": group,
                    "settings": groups.format_settings(groups.get_settings(group.first_run)),
                    "plots": _build_group_plots(group, all_readouts),
                }
                for group in comparison.groups
            ],
        }
        for comparison in comparisons
    ]


def _build_comparison_plots(run_groups: Sequence[Group], all_labels: Sequence[str]) -> list[Plot]:
    if len(run_groups) < 2:
        return []
    band_caption = _BAND_CAPTION if any(len(group.runs) > 1 for group in run_groups) else ""
    plot_specs = [
        ("Accuracy by classes seen", "Each method's default readout.", None),
        ("Accuracy with the task ID given", "This is not class-incremental.", [TASK_GIVEN]),
    ]
    return [
        Plot(title, caption + band_caption, plot_style.encode_figure(figures.plot_curves(curves)))
        for title, caption, readouts in plot_specs
        if (curves := figures.build_group_curves(run_groups, readouts, all_labels))
    ]


def _build_group_plots(group: Group, all_readouts: Sequence[str]) -> dict[str, Plot]:
    """Return the plots by file stem. A plot is omitted if its data were not recorded."""
    run, has_repeats = group.first_run, len(group.runs) > 1
    default_readout = next(iter(run["readouts"]))
    mean_caption = f" The mean of {len(group.runs)} runs." if has_repeats else ""
    first_run_caption = " From the first run only." if has_repeats else ""
    plot_specs = {}
    plot_specs["accuracy"] = (
        "Accuracy of each readout",
        "On all classes seen so far." + (_BAND_CAPTION if has_repeats else ""),
        figures.plot_curves(figures.build_readout_curves(group, all_readouts)),
    )
    if len(run["tasks"]) > 1:
        plot_specs["tasks"] = (
            "Accuracy of each task",
            f"A task's line starts at the marker where it was learned.{mean_caption}",
            figures.plot_accuracy_by_task(group, default_readout),
        )
        plot_specs["accuracy_matrix"] = (
            "Accuracy matrix",
            f"The accuracy on each task after each later task.{mean_caption}",
            figures.plot_accuracy_matrix(group, default_readout),
        )
    if confusion := run.get("confusion"):
        matrix = np.array(list(map(run_plots.parse_counts, confusion["rows"])))
        class_names = list(itertools.chain(*run["tasks"]))
        classes_per_cell = confusion["classes_per_cell"]
        plot_specs["confusion"] = (
            "Confusion matrix",
            f"Readout {figures.format_readout_label(confusion['readout'])}, after the last task. "
            "Classes are in learning order"
            + (f", {classes_per_cell} per cell." if classes_per_cell > 1 else ".")
            + first_run_caption,
            run_plots.plot_confusion(matrix, class_names, classes_per_cell),
        )
    if confidence := run.get("confidence"):
        plot_specs["confidence"] = (
            "Confidence",
            f"After task {confidence['after_task']}. Ideally, it is high for learned classes only."
            + first_run_caption,
            run_plots.plot_confidence(run),
        )
    plot_specs["costs"] = (
        "Time and memory",
        f"Per task.{first_run_caption}",
        run_plots.plot_costs(run),
    )
    return {
        name: Plot(title, caption, plot_style.encode_figure(figure))
        for name, (title, caption, figure) in plot_specs.items()
    }

"""Tables of runs, formatted as plain text, CSV, Markdown and LaTeX."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tabulate import LATEX_ESCAPE_RULES, tabulate

from jaxinc.report import files, groups
from jaxinc.report.groups import TASK_GIVEN, Comparison, Group, Statistics
from jaxinc.report.runs import Results
from jaxinc.utils import text

FOOTNOTE = (
    "Accuracy and forgetting in percent; ± is the standard deviation over n runs. Exemplars, "
    "storage and times are totals for a run, which evaluates all its readouts."
)
TASK_GIVEN_TITLE = "Task ID given, so not class-incremental"
TEXT_COLUMNS = ("method", "backbone", "readout", "pretraining", "settings")
READOUT_COLUMNS = ("readout", "final", "average", "forgetting")

_METRICS = {"final": "final_accuracy", "average": "average_accuracy", "forgetting": "forgetting"}
_SETTINGS_WITH_COLUMNS = ("method", "backbone", "epochs")
# An underscore inside a word needs no escape.
_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])")


class Row(NamedTuple):
    """One readout of one group."""

    group: Group
    readout: str

    def compute_values(self) -> dict[str, Any]:
        """Return the settings and the unrounded mean costs, with None for unrecorded ones."""
        runs, first_run = self.group.runs, self.group.first_run

        def compute_mean(values: list[float | None]) -> float | None:
            return None if None in values else float(groups.compute_statistics(values).mean)

        differences = {
            k: v for k, v in self.group.differences.items() if k not in _SETTINGS_WITH_COLUMNS
        }
        return {
            "method": first_run["settings"]["method"],
            "backbone": first_run["settings"]["backbone"],
            "readout": self.readout,
            "pretraining": first_run["pretraining"]["data"],
            "settings": groups.format_settings(differences),
            "runs": len(runs),
            "exemplars": compute_mean([run["exemplars"] for run in runs]),
            "epochs": first_run["settings"].get("epochs"),
            "stored_bytes": compute_mean([run["stored_bytes"]["total"] for run in runs]),
            "total_seconds": compute_mean([run["times"]["total_seconds"] for run in runs]),
            "cpu_seconds": compute_mean([run["times"].get("cpu_seconds") or None for run in runs]),
        }

    def aggregate_metrics(self) -> dict[str, Statistics]:
        """Return the statistics of each metric, by column name."""
        return {
            column: self.group.aggregate_metric(self.readout, metric)
            for column, metric in _METRICS.items()
        }

    def format_cells(self) -> dict[str, str]:
        """Return the formatted cells, by column name."""
        values = self.compute_values()
        cells = {
            **{name: values[name] for name in ("method", "backbone", "readout")},
            **{name: _format_statistics(value) for name, value in self.aggregate_metrics().items()},
            "n": values["runs"],
            "pretraining": values["pretraining"],
            "exemplars": f"{values['exemplars']:,.0f}",
            "epochs": values["epochs"],
            "stored": _format_bytes(values["stored_bytes"]),
            "time": _format_duration(values["total_seconds"]),
            "CPU time": _format_duration(values["cpu_seconds"]),
            "settings": values["settings"],
        }
        return {
            name: text.escape_unprintable("" if cell is None else str(cell))
            for name, cell in cells.items()
        }


class Table(NamedTuple):
    """The rows of a comparison with either the class-incremental readouts or `task_given`."""

    comparison_title: str
    is_task_given: bool
    rows: list[Row]

    @property
    def title(self) -> str:
        """The comparison's title, with a note if the table is not class-incremental."""
        note = f". {TASK_GIVEN_TITLE}" if self.is_task_given else ""
        return text.escape_unprintable(self.comparison_title + note)

    def format_cells(self) -> list[dict[str, str]]:
        """Return each row's cells, without the columns that are empty in all rows."""
        rows = [row.format_cells() for row in self.rows]
        columns = [name for name in rows[0] if any(row[name] for row in rows)]
        return [{name: row[name] for name in columns} for row in rows]


def build_tables(comparison: Comparison) -> list[Table]:
    """Return the table of the class-incremental readouts, and a separate one for `task_given`."""
    rows = [Row(group, name) for group in comparison.groups for name in group.first_run["readouts"]]
    return [
        Table(comparison.title, is_task_given, selected)
        for is_task_given in (False, True)
        if (selected := [row for row in rows if (row.readout == TASK_GIVEN) == is_task_given])
    ]


def as_text(results_list: Iterable[Results]) -> str:
    """Format runs as tables for a terminal.

    Args:
        results_list: The runs, as from `jaxinc.report.runs.load`.

    Returns:
        The tables. To reduce their width, constant columns are listed once, above each table.
    """
    blocks = []
    for table in _build_all_tables(results_list):
        rows = table.format_cells()
        constant_cells = {
            name: cell
            for name, cell in rows[0].items()
            if name not in READOUT_COLUMNS and all(row[name] == cell for row in rows)
        }
        varying_rows = [
            {name: row[name] for name in row if name not in constant_cells} for row in rows
        ]
        summary = "; ".join(f"{name}: {cell}" for name, cell in constant_cells.items())
        blocks.append(
            "\n".join(filter(None, (table.title, summary, _format_table(varying_rows, "simple"))))
        )
    return "\n\n".join([*blocks, FOOTNOTE])


def as_markdown(results_list: Iterable[Results]) -> str:
    """Format the runs in `results_list` as Markdown tables, each under a heading."""

    def escape_markdown(cell: str) -> str:
        return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", cell)

    blocks = [f"<!-- {files.GENERATED_MARKER} -->"]
    for table in _build_all_tables(results_list):
        rows = [
            {name: escape_markdown(cell) for name, cell in row.items()}
            for row in table.format_cells()
        ]
        blocks += [f"### {escape_markdown(table.title)}", _format_table(rows, "pipe")]
    return "\n\n".join([*blocks, FOOTNOTE]) + "\n"


def as_latex(results_list: Iterable[Results]) -> str:
    """Format the runs in `results_list` as LaTeX tables, for booktabs and graphicx."""
    blocks = [f"% {files.GENERATED_MARKER}. It needs the packages booktabs and graphicx."]
    for table in _build_all_tables(results_list):
        caption = f"{table.title}. {FOOTNOTE}".translate(str.maketrans(LATEX_ESCAPE_RULES))
        # After a rule or a row's end, LaTeX would parse [ or * as an argument.
        body = re.sub(
            r"(?m)^ (?=[\[*])", " {}", _format_table(table.format_cells(), "latex_booktabs")
        )
        blocks.append(
            f"\\begin{{table}}\n\\caption{{{caption}}}\n"
            f"\\resizebox{{\\linewidth}}{{!}}{{%\n{body}}}\n\\end{{table}}"
        )
    return "\n\n".join(blocks) + "\n"


def as_csv(results_list: Iterable[Results]) -> str:
    """Format the runs in `results_list` as a single CSV table, with unrounded numbers."""
    records = []
    for table in _build_all_tables(results_list):
        for row in table.rows:
            protocol = "task given" if table.is_task_given else "class-incremental"
            record = {"data": table.comparison_title, "protocol": protocol, **row.compute_values()}
            for name, (mean, std) in zip(
                _METRICS.values(), row.aggregate_metrics().values(), strict=True
            ):
                record |= {name: mean, f"{name}_std": std}
            records.append(record)
    writer = csv.writer(stream := io.StringIO(), lineterminator="\n")
    writer.writerows(records[:1])  # Iterating the first record yields the header.
    for record in records:
        writer.writerow(
            text.escape_csv_cell(text.escape_unprintable(value))
            if isinstance(value, str)
            else value
            for value in record.values()
        )
    return stream.getvalue()


def _build_all_tables(results_list: Iterable[Results]) -> Iterator[Table]:
    for comparison in groups.build_comparisons(results_list):
        yield from build_tables(comparison)


def _format_table(rows: Sequence[dict[str, str]], table_format: str) -> str:
    alignments = ["left" if name in TEXT_COLUMNS else "right" for name in rows[0]]
    return tabulate(rows, "keys", table_format, disable_numparse=True, colalign=alignments)


def _format_statistics(statistics: Statistics) -> str:
    mean, std = statistics
    return f"{mean:.1f}" if std is None else f"{mean:.1f} ± {std:.1f}"


def _format_bytes(byte_count: float) -> str:
    if byte_count < 1e6:
        return f"{byte_count / 1e3:.0f} kB"
    return f"{byte_count / 1e6:,.{int(byte_count < 1e7)}f} MB"


def _format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"

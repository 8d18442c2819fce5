"""Generating the table of methods in docs/results.md, and the README's plot, from docs/data."""

import re
from pathlib import Path

from experiments.cifar100 import EXPERIMENT
from jaxinc.report import figures, groups, runs, tables
from jaxinc.runner.results import find_published_results

_DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
DATA_DIRECTORY, PAGE_PATH = _DOCS_DIRECTORY / "data", _DOCS_DIRECTORY / "results.md"
_PLOT_PATH = _DOCS_DIRECTORY / "accuracy.svg"
_TABLE_PATTERN = re.compile(r"(?<=<!-- table -->\n).*?(?=<!-- end -->)", re.DOTALL)
_COLUMNS = (
    *("Method", "Network", "Readout", "Final", "Average", "Task given", "Pretraining"),
    *("Exemplars", "Epochs", "Stored", "CPU time", "Published"),
)
# The readout in each method's paper, where it differs from the method's default readout.
_PAPER_READOUTS = {
    "heads": "max_logit",
    "heads_confidence": "confidence",
    "columns": "fc",
    "columns_no_lateral": "fc",
}
_PLOTTED_RUNS = ("frozen", "slda", "columns", "icarl", "eeil", "bic", "replay", "lwf", "finetune")


def build_rows() -> list[list[str]]:
    """Return the table's cells: pretrained methods first, and then by descending final accuracy."""
    rows = []
    for comparison in groups.build_comparisons(runs.load([DATA_DIRECTORY / "table"])):
        for group in comparison.groups:
            method, default_readout = group.first_run["settings"]["method"], group.readouts[0]
            rows.append(_build_row(group, _PAPER_READOUTS.get(method, default_readout)))
            # The default readout of heads ignores the heads, so its row would repeat `frozen`.
            if method.startswith("columns"):
                rows.append(_build_row(group, default_readout))
    rows.sort(key=lambda row: (row["Pretraining"] == "none", -float(row["Final"])))
    return [[row[column] for column in _COLUMNS] for row in rows]


def render_page() -> str:
    """Return docs/results.md with the table between its markers regenerated."""
    lines = [_COLUMNS, ["---"] * len(_COLUMNS), *build_rows()]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    return _TABLE_PATTERN.sub(lambda _: table, PAGE_PATH.read_text("utf-8"))


def write_docs() -> None:
    """Rewrite the table in docs/results.md, and docs/accuracy.svg."""
    PAGE_PATH.write_text(render_page(), "utf-8")
    results = runs.load(DATA_DIRECTORY / f"table/{name}.json" for name in _PLOTTED_RUNS)
    figures.accuracy_by_classes(results, _PLOT_PATH)


def _build_row(group: groups.Group, readout: str) -> dict[str, str]:
    cells = tables.Row(group, readout).format_cells()
    paper = find_published_results(group.first_run, EXPERIMENT).get(readout)
    is_joint = len(group.first_run["tasks"]) == 1
    return {
        "Method": f"`{cells['method']}`",
        "Network": cells["backbone"],
        "Readout": f"`{readout}`",
        "Final": cells["final"],
        "Average": "" if is_joint else cells["average"],
        "Task given": ""
        if is_joint
        else tables.Row(group, groups.TASK_GIVEN).format_cells()["final"],
        "Pretraining": cells["pretraining"],
        "Exemplars": cells["exemplars"],
        "Epochs": f"{cells['epochs']}, short" if cells["epochs"] else "",
        "Stored": cells["stored"],
        "CPU time": cells["CPU time"],
        "Published": f"{paper.final_accuracy} / {paper.average_accuracy}" if paper else "",
    }

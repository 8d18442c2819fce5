"""The commands' output. Results go to standard output, and messages to standard error."""

import csv
import dataclasses
import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from jaxinc.storage.model_info import Info
from jaxinc.utils import text
from jaxinc.utils.errors import UnregisteredNameError

if TYPE_CHECKING:
    from jaxinc.classifier.evaluation import Evaluation
    from jaxinc.classifier.learning import LearnResult
    from jaxinc.classifier.prediction import Prediction

_KNOWN_CELLS = {True: "yes", False: "no", None: ""}


def print_message(message: str) -> None:
    """Print to standard error, with terminal control characters escaped."""
    print("\n".join(map(text.escape_unprintable, message.split("\n"))), file=sys.stderr)


def format_unregistered_name(error: UnregisteredNameError, has_plugin: bool) -> str:
    """Return the error's message, with the fix that depends on whether --plugin was passed."""
    if not has_plugin:
        return f"{error} --plugin=FILE_OR_MODULE loads a plugin."
    if error.category == "method":
        return f"{error} In a --plugin, a method needs a function with @jaxinc.register_recipe."
    return f"{error} A --plugin must register it with jaxinc.register_{error.category}."


def print_warnings(warnings: Iterable[str], skipped: Iterable[Any] = ()) -> None:
    """Print a message for each skipped image, and then for each warning."""
    for image in skipped:
        print_message(f"Skipped {image}")
    for warning in warnings:
        print_message(f"Warning: {warning}")


def print_json(record: Any) -> None:
    """Print a dataclass as indented JSON."""
    print(json.dumps(dataclasses.asdict(record), indent=1))


def print_predictions(rows: Iterable["Prediction"], output_format: str) -> None:
    """Print predictions as "table", "jsonl" or "csv". The last two are streamed."""
    printers = {"table": _print_table_rows, "jsonl": _print_jsonl_rows, "csv": _print_csv_rows}
    printers[output_format](rows)


def print_learn_result(result: "LearnResult") -> None:
    """Print the number of images that each class gained, to standard error."""
    print_warnings(result.warnings, result.skipped)
    if result.rejected:
        print_message(
            f"Left out {text.format_count(result.rejected, 'row')} with known=false and the "
            "predicted label. To learn such a row, change its label or clear its known cell."
        )
    repeated = f"{text.format_count(result.repeated, 'image')} already learned"
    if not result.added:
        print_message(f"Nothing changed: {repeated}.")
        return
    rows = [
        (name, f"+{image_count:,}", "new class" if name in result.new_classes else "")
        for name, image_count in result.added.items()
    ]
    print_message(format_table(rows, (), "<><"))
    images = text.format_count(sum(result.added.values()), "image")
    classes = text.format_count(len(result.added), "class")
    suffix = f"; left out {repeated}" if result.repeated else ""
    print_message(f"Learned {images} of {classes}{suffix}.")


def print_evaluation(result: "Evaluation") -> None:
    """Print the results per class, the overall accuracy, and the mistakes."""
    class_rows = [
        (
            name,
            f"{class_result.images:,}",
            _format_percentage(class_result.accuracy) or "not learned",
            _format_percentage(class_result.known),
        )
        for name, class_result in result.classes.items()
    ]
    print(format_table(class_rows, ("class", "images", "accuracy", "known"), "<>>>"))
    images = text.format_count(result.images, "image")
    print(f"\nAccuracy: {_format_percentage(result.accuracy)} on {images}")
    print(_describe_excluded_images(result))
    if result.mistakes:
        mistake_rows = [
            (mistake.path or "", mistake.truth, mistake.label, f"{mistake.probability:.3f}")
            for mistake in result.mistakes
        ]
        headers = ("most confident mistakes", "class", "predicted", "probability")
        print(f"\n{format_table(mistake_rows, headers, '<<<>')}")


def print_info(model: Info) -> None:
    """Print a model's settings, and its classes with their image counts."""
    if model.memory:
        stored_images = f"up to {model.memory:,} in all"
    elif model.exemplars_per_class:
        stored_images = f"{model.exemplars_per_class} of each class"
    else:
        stored_images = "no"
    settings = [
        ("method", model.method),
        ("backbone", f"{model.backbone} at {model.image_size} px"),
        ("readouts", ", ".join(model.readouts)),
        ("keeps images", stored_images),
        *([("bit depth", str(model.bit_depth))] if model.bit_depth else []),
        ("size", f"{model.stored_bytes / 1e6:.2f} MB"),
        ("classes", f"{len(model.classes):,}"),
    ]
    print(format_table(settings, (), "<<"))
    if rows := [(name, f"{count:,}" if count else "?") for name, count in model.classes.items()]:
        print(f"\n{format_table(rows, ('class', 'images'), '<>')}")


def format_table(rows: Sequence[Sequence[str]], headers: Sequence[str], alignments: str) -> str:
    """Return a plain-text table, with terminal control characters escaped.

    Args:
        rows: The cells. They are never parsed as numbers, so "007" stays as it is.
        headers: The column headers, or an empty sequence for none.
        alignments: For each column, "<" to align left or ">" to align right.
    """
    cells = [list(map(text.escape_unprintable, row)) for row in rows]
    colalign = ["left" if alignment == "<" else "right" for alignment in alignments]
    return tabulate(cells, headers, "plain", disable_numparse=True, colalign=colalign)


def _describe_excluded_images(result: "Evaluation") -> str:
    count_by_cause = {
        "of classes that are not learned": result.left_out - len(result.skipped) - result.rejected,
        "unreadable": len(result.skipped),
        "with known=false and the predicted label": result.rejected,
    }
    causes = ", ".join(f"{count:,} {cause}" for cause, count in count_by_cause.items() if count)
    suffix = f" ({causes})" if causes else ""
    return f"Left out: {text.format_count(result.left_out, 'image')}{suffix}"


def _print_jsonl_rows(rows: Iterable["Prediction"]) -> None:
    for row in rows:
        fields = dataclasses.asdict(row)
        if row.error is None:
            del fields["error"]
        print(json.dumps(fields), flush=True)


def _print_csv_rows(rows: Iterable["Prediction"]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for index, row in enumerate(rows):
        if not index:  # The header waits for the first row, so that a failure prints nothing.
            writer.writerow(("path", "label", "probability", "known", "top", "error"))
        known = "" if row.known is None else json.dumps(row.known)
        top = json.dumps([dataclasses.asdict(entry) for entry in row.top], ensure_ascii=False)
        probability = "" if row.probability is None else f"{row.probability:f}"
        cells = (row.path, row.label, probability, known, top if row.top else "", row.error)
        writer.writerow(text.escape_csv_cell(text.escape_unprintable(cell or "")) for cell in cells)


def _print_table_rows(rows: Iterable["Prediction"]) -> None:
    headers = ("path", "label", "probability", "known", "next")
    print(format_table(list(map(_format_prediction_cells, rows)), headers, "<<><<"))


def _format_prediction_cells(row: "Prediction") -> tuple[str, ...]:
    path = row.path or ""
    if row.error is not None:
        return path, "", "", "", f"Error: {row.error}"
    alternatives = ", ".join(f"{entry.label} {entry.probability:.3f}" for entry in row.top[1:])
    return path, str(row.label), f"{row.probability:.3f}", _KNOWN_CELLS[row.known], alternatives


def _format_percentage(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}%"

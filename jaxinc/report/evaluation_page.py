"""The HTML page of a model's evaluation on labelled images."""

import heapq
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxinc.report import files, html, plot_style, run_plots
from jaxinc.storage.model_info import Info

_MAX_CONFUSED_PAIR_COUNT = 10


def write_evaluation_page(
    result: Mapping[str, Any],
    thumbnails: Sequence[bytes | None],
    model_name: str,
    model_info: Info,
    readout: str | None,
    file: str | os.PathLike[str],
) -> None:
    """Write a self-contained page with per-class accuracy, a confusion matrix and the mistakes.

    Args:
        result: `dataclasses.asdict` of the `Evaluation` from `Classifier.evaluate`.
        thumbnails: A JPEG image, or None, for each of `result["mistakes"]`.
        model_name: The name in the page's title.
        model_info: The summary of the model.
        readout: The name of the evaluated readout, or None for the model's default.
        file: The page's path, ending in .html.

    Raises:
        InputError: If `file` is unwritable, or exists and is not from an earlier report.
    """
    class_results, confusion = result["classes"], result["confusion"]
    learned_names = [name for name, row in class_results.items() if row["accuracy"] is not None]
    confused_pairs = [
        (true_name, predicted_name, count)
        for true_name in learned_names
        for predicted_name, count in confusion[true_name].items()
        if predicted_name != true_name
    ]
    # Classes that occur only as predictions come last, so correct predictions are on the diagonal.
    rows = sorted(learned_names)
    columns = [*rows, *sorted({name for _, name, _ in confused_pairs}.difference(rows))]
    matrix = np.array([[confusion[row].get(column, 0) for column in columns] for row in rows])
    numbered_names = columns if len(columns) > run_plots.MAX_LABELED_CLASS_COUNT else []
    caption = "Images of the learned classes."
    caption += " The table lists the class numbers." if numbered_names else ""
    svg = plot_style.encode_figure(run_plots.plot_confusion(matrix, columns))
    page = html.render_template(
        "evaluation.html",
        model_name=model_name,
        model=model_info,
        readout=readout or model_info.readouts[0],
        result=result,
        class_results=sorted(
            class_results.items(),
            key=lambda item: (item[1]["accuracy"] is None, item[1]["accuracy"]),
        ),
        confusion=html.Plot("Confusion matrix", caption, svg),
        class_numbers={name: number for number, name in enumerate(numbered_names, 1)},
        confused_pairs=heapq.nlargest(
            _MAX_CONFUSED_PAIR_COUNT, confused_pairs, key=lambda pair: pair[2]
        ),
        mistakes=list(zip(result["mistakes"], thumbnails, strict=True)),
    )
    files.write_files({files.resolve_page_path(file): page})

"""The matplotlib style, the plot components and the encoding that all figures use."""

import contextlib
import io
import os
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxinc.report import files
from jaxinc.storage.paths import resolve_path
from jaxinc.utils import text
from jaxinc.utils.errors import InputError

# The Tableau 10 palette without its grey, which is reserved for `task_given`.
COLORS = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#e377c2", "#17becf", "#bcbd22"),
)
GRAY = "#666666"
_WIDTH_INCHES = 5.6  # legible when scaled to a phone screen

_MARKERS_AND_DASHES = (("o", "-"), ("s", "--"), ("^", "-."), ("D", ":"))
_LEGEND_WIDTH_CHARACTERS = 72
_STYLE: Any = {
    "text.parse_math": False,  # A $ in a name is literal.
    "text.usetex": False,
    "svg.fonttype": "none",  # The viewer's fonts cover more of Unicode than matplotlib's.
    "svg.hashsalt": "jaxinc",  # Makes the SVG output deterministic.
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.handlelength": 2.6,
    "lines.linewidth": 1.6,
    "lines.markersize": 3.5,
}


@contextlib.contextmanager
def apply_style() -> Iterator[None]:
    """Apply the report style temporarily, as a context manager or a decorator."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def create_figure(height_inches: float = 3.5) -> Figure:
    """Return an empty figure that is independent of pyplot's global state."""
    return Figure((_WIDTH_INCHES, height_inches), layout="constrained")


def get_line_style(index: int) -> dict[str, Any]:
    """Return the style of line `index`. Each cycle of the palette has other markers and dashes."""
    cycle, color_index = divmod(index, len(COLORS))
    marker, dashes = _MARKERS_AND_DASHES[cycle % len(_MARKERS_AND_DASHES)]
    hollow_marker = {"markerfacecolor": "white", "markersize": 4.5} if cycle else {}
    return {"color": COLORS[color_index], "marker": marker, "linestyle": dashes, **hollow_marker}


def create_integer_locator() -> MaxNLocator:
    """Return a locator that puts ticks at integers only."""
    return MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])


def configure_accuracy_axes(axes: Axes, x_label: str) -> None:
    """Set a y axis from 0 to 100 percent, and an x axis with integer ticks."""
    axes.set(xlabel=x_label, ylabel="accuracy, %", ylim=(-2, 102), yticks=range(0, 101, 20))
    axes.xaxis.set_major_locator(create_integer_locator())
    axes.grid(axis="y")


def add_legend(figure: Figure, panels: Sequence[Axes]) -> None:
    """Add one legend below `panels`, and enlarge the figure so that they do not shrink."""
    entries: dict[str, Any] = {}
    for axes in panels:
        handles, names = axes.get_legend_handles_labels()
        entries |= dict(zip(names, handles, strict=True))
    labels = [
        textwrap.fill(text.escape_unprintable(name), _LEGEND_WIDTH_CHARACTERS - 6)
        for name in entries
    ]
    column_count = min(max(_LEGEND_WIDTH_CHARACTERS // (max(map(len, labels)) + 8), 1), len(labels))
    line_count = -(-sum(label.count("\n") + 1 for label in labels) // column_count)
    figure.set_figheight(figure.get_figheight() + 0.19 * line_count)
    figure.legend(list(entries.values()), labels, loc="outside lower center", ncols=column_count)


def add_heatmap(
    figure: Figure,
    percents: Float[np.ndarray, "rows columns"],
    colorbar_label: str,
    annotations: Float[np.ndarray, "rows columns"],
    gamma: float = 1,
    cell_size: int = 1,
) -> Axes:
    """Add a heatmap whose axes count from 1, and return its axes.

    Args:
        figure: The figure to add it to.
        percents: The values that determine the colours, from 0 to 100.
        colorbar_label: The description of `percents`.
        annotations: The numbers to print in the cells of a small heatmap. NaN prints nothing.
        gamma: The exponent of the colour scale.
        cell_size: The number of axis units per cell.
    """
    axes, (row_count, column_count) = figure.add_subplot(), percents.shape
    extent = 0.5, column_count * cell_size + 0.5, row_count * cell_size + 0.5, 0.5
    norm = PowerNorm(gamma, 0, 100)
    image = axes.imshow(percents, "Blues", norm, aspect="auto", interpolation="none", extent=extent)
    ticks = [0, 25, 50, 75, 100] if gamma == 1 else [0, 5, 25, 50, 100]
    figure.colorbar(image, label=colorbar_label, ticks=ticks, aspect=30)
    axes.spines[:].set(visible=True, color="#bbbbbb")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(create_integer_locator())
    if max(row_count, column_count) <= 12:
        font_size = 10 if max(row_count, column_count) <= 6 else 8
        for row, column in np.argwhere(np.isfinite(annotations)).tolist():
            color = "white" if norm(percents[row, column]) > 0.6 else "black"
            text_style: Any = {
                "ha": "center",
                "va": "center",
                "size": font_size,
                "in_layout": False,
            }
            axes.text(
                column + 1, row + 1, f"{annotations[row, column]:.0f}", color=color, **text_style
            )
    return axes


@apply_style()
def encode_figure(figure: Figure, file_format: str = "svg") -> bytes:
    """Encode `figure` as "svg" or "png", with the report marker in its metadata."""
    marker = files.GENERATED_MARKER
    metadata = {"Creator": marker, "Date": None} if file_format == "svg" else {"Software": marker}
    figure.savefig(stream := io.BytesIO(), format=file_format, dpi=200, metadata=metadata)
    return stream.getvalue()


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write `figure` in the format of the suffix of `path`.

    Raises:
        InputError: If that is not .svg or .png, or the file cannot be written.
    """
    file = resolve_path(path)
    if file.suffix not in (".svg", ".png"):
        raise InputError(f"A figure's file must end in .svg or .png; got {os.fspath(path)!r}.")
    files.write_files({file: encode_figure(figure, file.suffix[1:])})

"""Measure the time and peak memory of complete commands on generated JPEGs.

    python -m scripts.benchmarks.command_costs [startup] [commands] [methods] [tasks]

startup   `jaxinc --help`, `info`, and `predict` on one 12-megapixel image, with warm caches
commands  each `jaxinc` command, on a small and a large input
methods   an experiment with each method, on a small and a large input, with empty caches
tasks     an experiment on the same images in 10 tasks and in 100, with empty caches

No kernel was tuned for these input shapes.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from scripts.benchmarks import markdown
from scripts.benchmarks.processes import (
    ProcessError,
    ProcessUsage,
    measure_cold_run,
    measure_module,
)
from scripts.make_jpegs import write_noise_image

type _TableRows = Iterator[list[str]]  # The first row is the header.

_IMAGE_SHAPE, _CAMERA_IMAGE_SIZE = (150, 200), (4000, 3000)
_STARTUP_RUN_COUNT = 5


class _InputSize(NamedTuple):
    class_count: int
    train_per_class: int  # The test split has half as many.
    pretrained_image_size: int
    scratch_image_size: int
    batch_size: int


_SMALL, _LARGE = _InputSize(6, 10, 72, 36, 12), _InputSize(27, 44, 176, 48, 48)
_MANY_CLASSES = _InputSize(200, 10, 64, 32, 20)


def _write_dataset(directory: Path, size: _InputSize) -> Path:
    """Write train/ and test/ with one color per class, unless they exist; return their parent."""
    data_directory = directory / f"{size.class_count}-classes"
    if data_directory.exists():
        return data_directory
    rng = np.random.default_rng(0)
    image_counts = {"train": size.train_per_class, "test": size.train_per_class // 2}
    for label, color in enumerate(rng.integers(0, 156, (size.class_count, 3))):
        for split, image_count in image_counts.items():
            class_directory = data_directory / split / f"{size.class_count}-{label}"
            for index in range(image_count):
                write_noise_image(class_directory / f"{index}.jpg", color, _IMAGE_SHAPE, rng)
    return data_directory


def _write_camera_image(path: Path) -> None:
    """Write a smooth image with fine noise, which compresses like a phone's, to about 3 MB."""
    rng = np.random.default_rng(0)
    smooth = Image.fromarray(rng.integers(20, 220, (30, 40, 3), np.uint8)).resize(
        _CAMERA_IMAGE_SIZE
    )
    noise = rng.integers(0, 15, (smooth.height, smooth.width, 1), np.uint8)
    Image.fromarray(np.asarray(smooth) + noise).save(path, quality=90)


def _measure_command(*arguments: object) -> ProcessUsage:
    return measure_module(["jaxinc", *arguments], quiet=True)


def _format_usage(usage: ProcessUsage) -> str:
    return f"{usage.seconds:.1f} s, {markdown.format_megabytes(usage.peak_bytes)} MB"


def _measure_experiment(directory: Path, method: str, size: _InputSize, task_count: int) -> str:
    from jaxinc import recipes  # See `_TABLES`.

    options_class = recipes.RECIPES[method].options_class
    flags = [f"--method={method}", f"--increments={task_count}"]
    flags.append(f"--data_dir={_write_dataset(directory, size)}")
    if issubclass(options_class, recipes.FrozenBackboneOptions):
        flags += [f"--image_size={size.pretrained_image_size}", "--backbone=resnet18"]
    else:
        flags += [f"--image_size={size.scratch_image_size}", "--epochs=1"]
    if "recipe" in options_class.model_fields:
        flags.append(f"--batch_size={size.batch_size}")
    usage, results = measure_cold_run(["experiments.custom", *flags], quiet=True)
    phases = (
        f"{phase} {sum(results['times'][f'{phase}_seconds']):.0f} s"
        for phase in ("train", "learn", "evaluate")
    )
    return f"{_format_usage(usage)} ({', '.join(phases)})"


def _measure_startup(directory: Path) -> _TableRows:
    model, image_path = directory / "startup-model", directory / "camera.jpg"
    _write_camera_image(image_path)
    _measure_command("learn", model, _write_dataset(directory, _SMALL) / "train")
    yield ["Command", f"Median of {_STARTUP_RUN_COUNT} runs"]
    for arguments in (["--help"], ["info", model], ["predict", model, image_path]):
        seconds = (_measure_command(*arguments).seconds for _ in range(_STARTUP_RUN_COUNT))
        yield [f"jaxinc {arguments[0]}", f"{statistics.median(seconds):.2f} s"]


def _measure_commands(directory: Path) -> _TableRows:
    other_model = directory / "other-model"
    other_data = _write_dataset(directory, _SMALL._replace(class_count=2))
    _measure_command("learn", other_model, other_data / "train")
    rows: dict[str, list[str]] = {}
    for size in (_SMALL, _LARGE):
        data, model = _write_dataset(directory, size), directory / f"model-{size.class_count}"
        commands = {
            "learn": [data / "train"],
            "predict": [data / "test"],
            "evaluate": [data / "test"],
            "info": [],
            "export": [model.with_suffix(".jax")],
            "merge": [model, other_model],
            "forget": [f"{size.class_count}-0"],
        }
        for name, arguments in commands.items():
            usage = _measure_command(name, model, *arguments)
            rows.setdefault(name, [f"jaxinc {name}"]).append(_format_usage(usage))
    yield ["Command", "Small", "Large"]
    yield from rows.values()


def _measure_methods(directory: Path) -> _TableRows:
    from jaxinc import recipes  # See `_TABLES`.

    yield ["Method", "Small", "Large"]
    for method in recipes.RECIPES:
        cells = (_measure_experiment(directory, method, size, 3) for size in (_SMALL, _LARGE))
        yield [method, *cells]


def _measure_task_counts(directory: Path) -> _TableRows:
    yield ["Method", "10 tasks", "100 tasks"]
    for method in ("frozen", "heads", "columns"):
        cells = (_measure_experiment(directory, method, _MANY_CLASSES, n) for n in (10, 100))
        yield [method, *cells]


# A child inherits this process's peak memory, so the tables run in order of increasing memory, and
# JAX is imported only for the last two.
_TABLES = {
    "commands": _measure_commands,
    "startup": _measure_startup,
    "methods": _measure_methods,
    "tasks": _measure_task_counts,
}


def main() -> None:
    """Print the selected tables as Markdown."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", choices=list(_TABLES), help="by default, all")
    selected = parser.parse_args().tables or _TABLES
    with tempfile.TemporaryDirectory() as directory:
        for name in (name for name in _TABLES if name in selected):
            rows = _TABLES[name](Path(directory))
            print(markdown.format_header(next(rows)), flush=True)
            for row in rows:
                print(markdown.format_row(row), flush=True)
            print()


if __name__ == "__main__":
    try:
        main()
    except ProcessError as error:
        sys.exit(str(error))

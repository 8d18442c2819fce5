"""Compare iCaRL, LwF and SLDA with Avalanche's, with the same images, class order and recipe.

    pip install avalanche-lib timm
    python -m scripts.benchmarks.versus_avalanche --data_dir=cifar-100-binary.tar.gz

Each run is a complete process with empty caches. Avalanche receives the selected images as arrays,
while jaxinc reads the entire data set, and also writes checkpoints and figures.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from tabulate import tabulate

from jaxinc import recipes
from jaxinc.data import cifar100, splits
from scripts.benchmarks.processes import ProcessError, measure_cold_run

_TRAINING_FLAGS = ["--epochs=3", "--batch_size=32"]
_SHARED_FLAGS = {
    "icarl": [*_TRAINING_FLAGS, "--learning_rate=0.03", "--memory=400"],
    "lwf": [*_TRAINING_FLAGS, "--learning_rate=0.1"],
    "slda": ["--image_size=128"],
}
# These select what `avalanche_run` always uses. Avalanche's examples train with SGD.
_JAXINC_FLAG = {"icarl": "--optimizer=sgd", "lwf": "--optimizer=sgd", "slda": "--backbone=resnet18"}
_COLUMNS = ("Method", "Library", "Final", "Average", "Time, s", "Speedup over Avalanche")


def _write_arrays(path: Path, task_sizes: list[int], data_dir: str | None) -> None:
    """Write the images of `experiments.cifar100`, labeled by their index in the class order."""
    data = cifar100.load(data_dir)
    (train,) = splits.split_tasks(data.train, [sum(task_sizes)])
    test = splits.select_classes(data.test, train.class_names)
    np.savez(
        path,
        train_images=train.images,
        train_labels=train.labels,
        test_images=test.images,
        test_labels=test.labels,
    )


def _measure_run(arguments: list[str]) -> tuple[float, float, float]:
    """Return the default readout's final and average accuracy, and the seconds."""
    usage, results = measure_cold_run(arguments)
    metrics = next(iter(results["readouts"].values()))
    return metrics["final_accuracy"], metrics["average_accuracy"], usage.seconds


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("methods", nargs="*", choices=list(_SHARED_FLAGS), help="by default, all")
    parser.add_argument("--data_dir", help="CIFAR-100's path; by default it is downloaded")
    parser.add_argument("--tasks", type=int, default=4)
    parser.add_argument("--classes_per_task", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    """Run each method in both libraries, and print a Markdown table."""
    flags, rows = _parse_flags(), []
    task_sizes = [flags.classes_per_task] * flags.tasks
    jaxinc_arguments = ["experiments.cifar100", f"--task_sizes={','.join(map(str, task_sizes))}"]
    jaxinc_arguments += [f"--data_dir={flags.data_dir}"] if flags.data_dir else []
    with tempfile.TemporaryDirectory() as directory:
        arrays_path = Path(directory, "arrays.npz")
        _write_arrays(arrays_path, task_sizes, flags.data_dir)
        avalanche_arguments = [
            "scripts.benchmarks.avalanche_run",
            f"--arrays={arrays_path}",
            f"--increments={flags.tasks}",
            f"--momentum={recipes.SHORT_COLUMN.momentum}",
        ]
        for method in flags.methods or _SHARED_FLAGS:
            shared_flags = [f"--method={method}", f"--seed={flags.seed}", *_SHARED_FLAGS[method]]
            results = {
                "Avalanche": _measure_run([*avalanche_arguments, *shared_flags]),
                "jaxinc": _measure_run([*jaxinc_arguments, *shared_flags, _JAXINC_FLAG[method]]),
            }
            *_, avalanche_seconds = results["Avalanche"]
            for library, (*accuracies, seconds) in results.items():
                rows.append((method, library, *accuracies, seconds, avalanche_seconds / seconds))
    print(tabulate(rows, _COLUMNS, "pipe", ("", "", ".1f", ".1f", ".0f", ".2f")))


if __name__ == "__main__":
    try:
        main()
    except ProcessError as error:
        sys.exit(str(error))

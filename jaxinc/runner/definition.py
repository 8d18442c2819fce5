"""`Experiment`, which a module in `experiments` defines: a data set and its presets."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

from jaxinc.core.exemplar_memory import DEFAULT_BUDGET
from jaxinc.data.splits import Dataset
from jaxinc.recipes.presets import Preset


class PublishedResult(NamedTuple):
    """A paper's accuracy for one readout.

    Attributes:
        source: The citation to print.
        readout: The readout's name.
        final_accuracy: The accuracy after the last task, in percent.
        average_accuracy: The mean of the accuracies after each task, in percent.
        conditions: The `Settings` and `DataSummary` values that a comparable run must have.
    """

    source: str
    readout: str
    final_accuracy: float
    average_accuracy: float
    conditions: Mapping[str, object]


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A data set, with the defaults of its command.

    Attributes:
        name: The module's name in `experiments`, and the prefix of default work directories.
        description: The introduction of `--help`.
        load: Returns the data set, from `--data_dir` and the image size.
        class_count: The number of classes, or None if it depends on the data.
        increments: The default number of tasks.
        presets: The choices of `--preset`, which must include "default".
        published: Results to print beside those of a comparable run.
        method: The default method.
        memory: The default exemplar budget.
        shows_top5: Whether tables include the top-5 accuracy.
        max_in_memory_bytes: Streamed images up to this decoded size are loaded into memory once.
    """

    name: str
    description: str
    load: Callable[[str | None, int], Dataset]
    class_count: int | None
    increments: int
    presets: Mapping[str, Preset]
    published: tuple[PublishedResult, ...] = ()
    method: str = "heads"
    memory: int = DEFAULT_BUDGET
    shows_top5: bool = False
    max_in_memory_bytes: int = 2**30

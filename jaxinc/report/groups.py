"""Grouping runs that differ only in their seeds, and partitioning them into comparable sets."""

import collections
import dataclasses
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinc.report.runs import Results
from jaxinc.utils.text import format_count

TASK_GIVEN = "task_given"
_SEED_SETTINGS = ("seed", "class_order_seed")
_DATA_SETTINGS = ("dataset", "task_sizes", "train_per_class", "test_per_class")
# Seeds vary within a group, older results lack "drop", and "scored" already lists the readouts.
_IGNORED_METHOD_KEYS = re.compile(r".*\.(seed|drop)|readouts.*\.kind")


class Statistics(NamedTuple):
    """The mean and the sample standard deviation over runs. `std` is None for a single run."""

    mean: Float[np.ndarray, "*shape"]
    std: Float[np.ndarray, "*shape"] | None


def compute_statistics(values: Sequence[Any]) -> Statistics:
    """Reduce `values`, which has one number or nested list per run."""
    array = np.array(values, float)
    return Statistics(array.mean(axis=0), array.std(axis=0, ddof=1) if len(array) > 1 else None)


@dataclasses.dataclass(frozen=True)
class Group:
    """Runs that differ only in their seeds.

    Attributes:
        runs: The results, ordered by seed.
        label: The method, the backbone, and any settings required to make the label unique.
        differences: The group's value of each setting that varies within its comparison.
    """

    runs: list[Results]
    label: str
    differences: dict[str, str]

    @property
    def first_run(self) -> Results:
        """The run with the lowest seed, which represents the group's settings."""
        return self.runs[0]

    @property
    def readouts(self) -> list[str]:
        """The names of the class-incremental readouts. The first is the default."""
        return [name for name in self.first_run["readouts"] if name != TASK_GIVEN]

    def aggregate_metric(self, readout: str, metric: str) -> Statistics:
        """Return the statistics of a readout's metric, such as "final_accuracy", over the runs."""
        return compute_statistics([run["readouts"][readout][metric] for run in self.runs])


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Groups with the same data and task sizes, in descending order of final accuracy."""

    title: str
    groups: list[Group]


def build_comparisons(results_list: Iterable[Results]) -> list[Comparison]:
    """Partition runs by data and task sizes, and group the runs of each partition by settings."""
    partitions: list[list[Results]] = []
    for run in results_list:
        for partition in partitions:
            if all(_is_comparable(run, member) for member in partition):
                partition.append(run)
                break
        else:
            partitions.append([run])
    titles = [_format_title(runs[0]) for runs in partitions]
    return [
        Comparison(
            title + (f"; data {_get_data_digest(runs[0])[:8]}" if titles.count(title) > 1 else ""),
            _group_runs(runs),
        )
        for title, runs in zip(titles, partitions, strict=True)
    ]


def format_settings(settings: dict[str, str]) -> str:
    """Join `settings` as comma-separated name=value pairs."""
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def get_settings(run: Results) -> dict[str, str]:
    """Return a run's settings as strings, without the seeds. An override is named "--set NAME"."""
    settings = {k: v for k, v in run["settings"].items() if k not in (*_SEED_SETTINGS, "options")}
    # Not flattened: an override to false or null differs from the absence of an override.
    overrides = sorted((run["settings"].get("options") or {}).items())
    return dict(_flatten_json(settings)) | {
        f"--set {name}": _format_value(value) for name, value in overrides
    }


def _is_comparable(first: Results, second: Results) -> bool:
    def get_protocol(run: Results) -> list[Any]:
        return [run["experiment"], *map(run["settings"].get, _DATA_SETTINGS)]

    def get_order_and_shape(run: Results) -> list[Any]:
        return [run["settings"]["class_order_seed"], run["data"].get("image_shape")]

    def get_classes_and_sizes(run: Results) -> list[Any]:
        return [sorted(itertools.chain(*run["tasks"])), run["data"] | {"digest": None}]

    if get_protocol(first) != get_protocol(second):
        return False
    if first.get("image_digest") and second.get("image_digest"):
        return first["image_digest"] == second["image_digest"]
    # Results of format 3 and older have only a digest that depends on class order and image shape.
    if get_order_and_shape(first) == get_order_and_shape(second):
        return first["data"]["digest"] == second["data"]["digest"]
    # Another order may select other classes, but "source" identifies the entire data set.
    if first.get("source") and second.get("source"):
        return first["source"] == second["source"]
    return get_classes_and_sizes(first) == get_classes_and_sizes(second)


def _get_data_digest(run: Results) -> str:
    return run.get("image_digest") or run["data"]["digest"]


def _format_title(run: Results) -> str:
    task_sizes, data = run["settings"]["task_sizes"], run["data"]
    size_counts = [(size, len(list(equal))) for size, equal in itertools.groupby(task_sizes)]
    split = " + ".join(
        f"{count} \u00d7 {size}" if count > 1 else f"{size}" for size, count in size_counts
    )
    return (
        f"{run['settings'].get('dataset') or run['experiment']}: "
        f"{format_count(sum(task_sizes), 'class')} in {format_count(len(task_sizes), 'task')}"
        f"{f' ({split})' if len(task_sizes) > 1 else ''}; "
        f"{data['train_images']:,} training and {data['test_images']:,} test images"
    )


def _group_runs(runs: Sequence[Results]) -> list[Group]:
    runs_by_key = collections.defaultdict(list)
    for run in runs:
        key = json.dumps([get_settings(run), _get_method_config(run)], sort_keys=True)
        runs_by_key[key].append(run)
    representatives = [members[0] for members in runs_by_key.values()]
    setting_names = dict.fromkeys(name for run in representatives for name in get_settings(run))
    all_settings = [_complete_settings(run, setting_names) for run in representatives]

    groups = []
    for settings, members in zip(all_settings, runs_by_key.values(), strict=True):
        # Runs with equal settings can still differ in their weights, or in a version's defaults.
        method_configs = [
            _get_method_config(run)
            for run, other in zip(representatives, all_settings, strict=True)
            if other == settings
        ]
        config_differences = _select_differences(_get_method_config(members[0]), method_configs)
        names = [settings["method"], settings["backbone"]]
        same_method = [s for s in all_settings if [s["method"], s["backbone"]] == names]
        label_settings = _select_differences(settings, same_method) | config_differences
        label = ", ".join(filter(None, [*names, format_settings(label_settings)]))
        differences = _select_differences(settings, all_settings) | config_differences
        members.sort(key=lambda run: [run["settings"][name] for name in _SEED_SETTINGS])
        groups.append(Group(members, label, differences))
    return sorted(groups, key=_get_sort_key)


def _complete_settings(run: Results, names: Collection[str]) -> dict[str, str]:
    """Return the run's value of each of `names`, including the defaults of its method."""
    settings, values = get_settings(run), run.get("option_values", {})
    for name in names:
        option = name.removeprefix("--set ")
        # A flag that is null does not apply, whereas null is a valid value of an option.
        if option in values and (option != name or values[option] is not None):
            settings.setdefault(name, _format_value(values[option]))
    return {name: settings[name] for name in names if name in settings}


def _get_sort_key(group: Group) -> tuple[float, str]:
    """Sort by descending final accuracy, so that a legend has the vertical order of its lines."""
    if not group.readouts:
        return 0, group.label
    return -float(group.aggregate_metric(group.readouts[0], "final_accuracy").mean), group.label


def _select_differences(values: dict[str, str], others: Sequence[dict[str, str]]) -> dict[str, str]:
    """Return the entries of `values` that are absent or different in any of `others`."""
    return {k: v for k, v in values.items() if any(other.get(k) != v for other in others)}


def _get_method_config(run: Results) -> dict[str, str]:
    config = {
        **run["method"],
        "weights": (run["pretraining"].get("digest") or "")[:8] or None,
        "scored": "+".join(run["readouts"]),
        "code": "+".join(version[:8] for version in run.get("method_versions", ())) or None,
    }
    return {k: v for k, v in _flatten_json(config) if not _IGNORED_METHOD_KEYS.fullmatch(k)}


def _flatten_json(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield dotted names and values. Disabled settings are omitted, as in files predating them."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten_json(item, f"{name}.{key}" if name else key)
    elif value is not None and value is not False and value != []:
        yield name, _format_value(value)


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), sort_keys=True)

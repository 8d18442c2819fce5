"""Sweeps: one run for each combination of several values. Each run resumes independently."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxinc.runner import inputs, run, workdir
from jaxinc.runner.definition import Experiment
from jaxinc.runner.method_flags import FLAG_PREFIX
from jaxinc.runner.overrides import merge_overrides
from jaxinc.runner.settings import Settings, resolve_settings
from jaxinc.runtime import processes
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.storage.paths import RUN_FILE
from jaxinc.utils import hashing
from jaxinc.utils.errors import InputError

type ValueLists = Mapping[str, Sequence[Any]]  # by "--flag" or option name

# Every run's name starts with these. They are the outermost loops, in this order.
_OUTER_KEYS = ("--class_order_seed", "--seed", "--method")
_MAX_NAME_SUFFIX_LENGTH = 120


def expand_sweep(
    experiment: Experiment,
    values: ValueLists,
    environment: inputs.RunEnvironment,
    config_values: ValueLists | None = None,
) -> dict[str, Settings]:
    """Return the settings of every distinct combination, by the name of its directory.

    An override goes only to the methods that have it. A flag that no method has is kept, so that
    validation rejects it.

    Args:
        experiment: The source of the defaults.
        values: The values from the command line.
        environment: The run's directories and logging options.
        config_values: The values from a config file, over which `values` take precedence.

    Raises:
        InputError: If a value is invalid, or none of several methods has an option.
    """
    merged = {**(config_values or {}), **values}
    combinations = [
        merge_overrides(experiment, combination, values.keys(), environment)
        for combination in _generate_combinations(merged)
    ]
    used_keys = {key for combination in combinations for key in combination.targets}
    unused_keys = {key for combination in combinations for key in combination.unused_keys}
    unknown = sorted(k for k in unused_keys - used_keys if not k.startswith(FLAG_PREFIX))
    if unknown and len(set(method_names := merged.get("--method", ()))) > 1:
        raise InputError(
            f"None of the methods {', '.join(method_names)} has the option {unknown[0]!r}. "
            "`jaxinc methods NAME` lists a method's options."
        )
    swept_keys = {key for key, choices in merged.items() if len(choices) > 1} - set(_OUTER_KEYS)
    swept_flags = {key for key in swept_keys if key.startswith(FLAG_PREFIX)}
    runs: dict[str, Settings] = {}
    identities = []
    for combination, targets, unused_keys in combinations:
        overrides = {k: v for k, v in combination.items() if k not in unused_keys & used_keys}
        settings = Settings().apply_overrides(overrides)
        labels = {k.removeprefix(FLAG_PREFIX): overrides[k] for k in swept_flags & overrides.keys()}
        labels |= {targets.get(key, key): value for key, value in settings.options.items()}
        identity: object = settings  # `run_sweep` detects the duplicates that depend on the data.
        if experiment.class_count and inputs.is_class_count_known(
            experiment, settings, environment
        ):
            identity = resolve_settings(experiment, settings, experiment.class_count)
        if identity not in identities:
            identities.append(identity)
            runs[_create_run_name(experiment, settings, labels)] = settings
    return runs


def run_sweep(
    experiment: Experiment,
    runs: Mapping[str, Settings],
    environment: inputs.RunEnvironment,
    execution: ExecutionConfig | None = None,
) -> None:
    """Run the result of `expand_sweep`, then print and write the comparison.

    Raises:
        InputError: If the work directory is a file, or is that of a single run.
    """
    if environment.workdir and (
        environment.workdir.is_file() or (environment.workdir / RUN_FILE).exists()
    ):
        raise InputError(
            f"{environment.workdir} is a file, or contains a single run. Choose a new --workdir."
        )
    results = []
    for number, (name, settings) in enumerate(runs.items(), 1):
        print(f"Run {number} of {len(runs)}: {name}")
        run_environment = environment._replace(
            workdir=environment.workdir and environment.workdir / name,
            sweep_directory=environment.workdir,
        )
        result = run.run_experiment(experiment, settings, run_environment, execution)
        if result not in results:  # Equal runs share a directory, and so their stored result.
            results.append(result)
        print()
    if processes.is_primary():
        from jaxinc.report import page, tables  # Imported here, since matplotlib is slow to import.

        digest = hashing.hash_tree(repr((list(runs.values()), environment.data_dir)))
        default_directory = workdir.DEFAULT_ROOT / f"{experiment.name}-comparison-{digest[:8]}"
        file = (environment.workdir or default_directory) / workdir.REPORT_FILE
        file.parent.mkdir(parents=True, exist_ok=True)
        print(tables.as_text(results))
        page.write(results, file)
        print(f"\nComparison: {file}")


def _generate_combinations(values: ValueLists) -> Iterator[dict[str, Any]]:
    keys = [*filter(values.__contains__, _OUTER_KEYS), *(k for k in values if k not in _OUTER_KEYS)]
    for combination in itertools.product(*(values[key] for key in keys)):
        yield dict(zip(keys, combination, strict=True))


def _create_run_name(experiment: Experiment, settings: Settings, labels: Mapping[str, Any]) -> str:
    """Return a directory name that is valid, and unique, on case-insensitive file systems too."""
    suffix = "".join(f"-{name}={_format_value(labels[name])}" for name in sorted(labels))
    safe_suffix = re.sub(r"[^a-z0-9_.=+-]+", "_", suffix.lower())[:_MAX_NAME_SUFFIX_LENGTH]
    if safe_suffix != suffix or suffix.endswith("."):
        safe_suffix += f"-{hashing.hash_tree(suffix)[:8]}"
    method_name = settings.method or experiment.method
    return f"{method_name}-seed{settings.seed}-order{settings.class_order_seed}{safe_suffix}"


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, default=str).removesuffix(".0")  # 2 and 2.0 are the same run.

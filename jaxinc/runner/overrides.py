"""Combining one run's values from the command line and from a config file."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from jaxinc.recipes import precedence
from jaxinc.recipes.presets import RunContext
from jaxinc.recipes.registry import RECIPES, require_distinct_targets
from jaxinc.runner import inputs, method_flags
from jaxinc.runner.definition import Experiment
from jaxinc.runner.method_flags import FLAG_PREFIX, METHOD_FLAGS
from jaxinc.runner.settings import Settings, create_run_context
from jaxinc.utils.errors import InputError

_BACKBONE_PATH = "learner.backbone"


class MergedOverrides(NamedTuple):
    """One run's values, and how its method interprets their keys.

    Attributes:
        values: The value of each key that the command line does not shadow.
        targets: The option or part field that each key of the method sets.
        unused_keys: The keys that would configure a method, but that this method lacks.
    """

    values: dict[str, Any]
    targets: dict[str, str]
    unused_keys: set[str]


def merge_overrides(
    experiment: Experiment,
    values: Mapping[str, Any],
    priority_keys: Collection[str],
    environment: inputs.RunEnvironment,
    stored: Settings | None = None,
) -> MergedOverrides:
    """Find each key's target, and omit the config file's keys that the command line shadows.

    Args:
        experiment: The source of the defaults.
        values: One value for each "--flag" or option name, from both sources.
        priority_keys: The keys from the command line.
        environment: The run's directories.
        stored: The settings of the stored run to which `values` refer, if any.

    Raises:
        InputError: If a value is invalid, or two keys from one source have the same target.
    """
    config_values = {key: value for key, value in values.items() if key not in priority_keys}
    priority_values = _expand_backbone_table(
        {k: v for k, v in values.items() if k in priority_keys}
    )
    values = _expand_backbone_table(config_values) | priority_values
    if stored:
        context = create_run_context(experiment, stored, sum(stored.task_sizes or ()))
    else:
        requested = Settings().apply_overrides(values)
        placeholder = inputs.resolve_placeholder_settings(experiment, requested, environment)
        context = create_run_context(experiment, *placeholder)
    _require_preset_limits(context, values)
    overrides = {key: value for key, value in values.items() if is_method_key(key)}
    if not overrides:  # A stored run can be restored without its recipe.
        return MergedOverrides(values, {}, set())

    # The stored options determine which parts exist.
    stored_overrides = stored.get_method_overrides() if stored else {}
    targets = method_flags.resolve_override_paths(context, stored_overrides | overrides)
    options_class = RECIPES.lookup(context.method_name).options_class
    shadowed = precedence.find_shadowed_keys(options_class, overrides, targets, priority_values)
    keys = [key for key in overrides if key not in shadowed]
    targets = {key: targets[key] for key in keys if key in targets}
    require_distinct_targets(targets)
    remaining = {key: value for key, value in values.items() if key not in shadowed}
    return MergedOverrides(remaining, targets, set(keys) - targets.keys())


def is_method_key(key: str) -> bool:
    """Return whether `key` is an option name, or a flag that configures the method."""
    return not key.startswith(FLAG_PREFIX) or key.removeprefix(FLAG_PREFIX) in METHOD_FLAGS


def _expand_backbone_table(values: dict[str, Any]) -> dict[str, Any]:
    """Replace a backbone table with its fields, since presets and `Settings` depend on them."""
    if not isinstance(table := values.get(_BACKBONE_PATH), Mapping):
        return values
    fields = {f"backbone.{name}": value for name, value in table.items()}
    if repeated := sorted(fields.keys() & values.keys()):
        raise InputError(f"{_BACKBONE_PATH} and {repeated[0]} set the same field. Pass only one.")
    return {key: value for key, value in values.items() if key != _BACKBONE_PATH} | fields


def _require_preset_limits(context: RunContext, values: Mapping[str, Any]) -> None:
    """Reject "none" for a preset's image limit, since `Settings` reads None as the default."""
    for flag in ("train_per_class", "test_per_class"):
        limit = getattr(context.preset, flag)
        if limit and values.get(FLAG_PREFIX + flag, limit) is None:
            raise InputError(
                f"{flag}=none cannot remove the preset's limit of {limit} images. Pass a larger "
                "number, or choose another --preset."
            )

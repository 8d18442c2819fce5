"""The precedence of the command line's overrides over those of a config file."""

from collections.abc import Collection, Mapping
from typing import Any

from jaxinc.recipes.options import RecipeOptions

# These options determine a field, but unlike those in `field_paths` are not aliases of it.
_DETERMINED_PATHS = {"exemplars_per_class": "memory.per_class"}


def find_shadowed_keys(
    options_class: type[RecipeOptions],
    overrides: Mapping[str, Any],
    targets: Mapping[str, str],
    priority_keys: Collection[str],
) -> set[str]:
    """Return the keys whose field one of `priority_keys` sets, directly or as part of its value.

    Args:
        options_class: The method's declared options.
        overrides: The values from both sources.
        targets: The option or part field that each key sets. By default, the key itself.
        priority_keys: The keys from the command line.

    Example:
        >>> overrides = {"epochs": 7, "rank": 8, "recipe": {"epochs": 1}}
        >>> find_shadowed_keys(RecipeOptions, overrides, {"epochs": "recipe.epochs"}, ["recipe"])
        {'epochs'}
    """
    field_paths = options_class.collect_field_paths()

    def get_path(key: str) -> str:
        target = targets.get(key, key)
        return field_paths.get(target, target).removeprefix("learner.")

    def is_shadowed(path: str, priority_key: str) -> bool:
        priority_path = get_path(priority_key)
        if path in (priority_path, _DETERMINED_PATHS.get(priority_path)):
            return True
        # True only enables a part, such as the adapter, so that part's fields still apply.
        return overrides[priority_key] is not True and _contains_path(priority_path, path)

    return {
        key
        for key in overrides
        if key not in priority_keys
        and any(is_shadowed(get_path(key), other) for other in overrides if other in priority_keys)
    }


def _contains_path(outer: str, inner: str) -> bool:
    """Return whether `inner` is within `outer`. A path without an index covers every element."""
    unindexed = ".".join(component for component in inner.split(".") if not component.isdigit())
    return any(f"{path}.".startswith(f"{outer}.") for path in (inner, unindexed))

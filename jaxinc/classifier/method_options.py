"""The method that `ModelOptions` specify, and its comparison with a stored method.

Importing this module imports every recipe, which prediction does not need.
"""

import contextlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from jaxinc.classifier.options import ModelOptions
from jaxinc.core.method import Method
from jaxinc.recipes import (
    RECIPES,
    FrozenBackboneOptions,
    RecipeFunction,
    RecipeOptions,
    part_fields,
)
from jaxinc.recipes.describe import get_option_value
from jaxinc.recipes.precedence import find_shadowed_keys
from jaxinc.recipes.registry import resolve_names, validate_options
from jaxinc.storage import model_info
from jaxinc.utils.errors import InputError

DEFAULT_METHOD, DEFAULT_BACKBONE = "frozen", "dinov2_small"
# `Info` has these for every model, including one whose method has no recipe.
_INFO_OPTION_NAMES = ("backbone", "image_size", "exemplars_per_class", "memory")


def create_method(options: ModelOptions) -> Method:
    """Return the method of a new model.

    Raises:
        InputError: If the method is unknown, or an option is unknown or invalid.
    """
    if not isinstance(options.method, Method):
        recipe = RECIPES.lookup(DEFAULT_METHOD if options.method is None else options.method)
        return _build_method(recipe, options.overrides)
    if names := options.overrides.keys() - ({"backbone"} if options.custom_backbone else set()):
        raise InputError(
            f"method is a Method, which determines all options; got {', '.join(sorted(names))} "
            "too. Pass only the Method."
        )
    return options.method


def require_match(options: ModelOptions, directory: Path, stored: Method) -> None:
    """Raise `InputError` if a setting differs from `stored`, the method in `directory`."""
    if isinstance(options.method, Method) and not _is_same_method(options.method, stored):
        raise InputError(f"{directory} has another method. Omit method, or use a new directory.")
    if isinstance(options.method, str):
        _require_equal(directory, "method", stored.name, options.method)
    if not options.overrides:
        return
    info, remaining = model_info.read_info(directory), dict(options.overrides)
    for name in _INFO_OPTION_NAMES:
        if name in remaining:
            _require_equal(directory, name, getattr(info, name), remaining.pop(name))
    if not remaining:
        return
    recipe = RECIPES.get(info.method)
    # A declared option may correspond to no field, so whole methods are compared first.
    overrides = {"backbone": info.backbone, "image_size": info.image_size, **options.overrides}
    with contextlib.suppress(InputError):  # The checks below report it.
        if recipe and _is_same_method(_build_method(recipe, overrides), stored):
            return
    for name, value in remaining.items():
        _require_matching_option(directory, stored, recipe, name, value)


def get_default_backbone(recipe: RecipeFunction) -> str | None:
    """Return the backbone that a `Classifier` uses instead of the recipe's default.

    It is None if the recipe trains its backbone, or overrides the inherited default.
    """
    default = recipe.options_class.model_fields["backbone"].default
    is_inherited = default == FrozenBackboneOptions.model_fields["backbone"].default
    is_frozen = issubclass(recipe.options_class, FrozenBackboneOptions)
    return DEFAULT_BACKBONE if is_frozen and is_inherited else None


def find_shadowed_options(
    directory: Path,
    method_name: str | None,
    overrides: Mapping[str, Any],
    priority_names: Collection[str],
) -> set[str]:
    """Return the names in `overrides` whose field one of `priority_names` also sets.

    Args:
        directory: The model, which need not exist.
        method_name: A name in `RECIPES`. By default, the model's method or `DEFAULT_METHOD`.
        overrides: The options from the command line and from a config file.
        priority_names: The names from the command line.
    """
    if not 0 < len(priority_names) < len(overrides):
        return set()
    info = model_info.read_info(directory) if model_info.contains_model(directory) else None
    recipe = RECIPES.get(method_name or (info.method if info else DEFAULT_METHOD))
    if recipe is None:
        return find_shadowed_keys(RecipeOptions, overrides, {}, priority_names)
    backbone = info.backbone if info else get_default_backbone(recipe)
    values = ({"backbone": backbone} if backbone else {}) | dict(overrides)
    targets = {}
    with contextlib.suppress(InputError):  # Creating or matching the model reports it.
        targets = resolve_names(recipe, values, skip_inapplicable=True)
    return find_shadowed_keys(recipe.options_class, overrides, targets, priority_names)


def _build_method(recipe: RecipeFunction, overrides: Mapping[str, Any]) -> Method:
    overrides, fields = dict(overrides), recipe.options_class.model_fields
    if "exemplars_per_class" not in fields and overrides.get("exemplars_per_class") == 0:
        del overrides["exemplars_per_class"]
    for name in _INFO_OPTION_NAMES:
        if name in overrides and name not in fields:
            methods = [
                m for m, other in RECIPES.items() if name in other.options_class.model_fields
            ]
            raise InputError(f"--{name} is for {', '.join(methods)}; got method {recipe.name!r}.")
    if "backbone.name" not in overrides and (backbone := get_default_backbone(recipe)):
        overrides.setdefault("backbone", backbone)
    return recipe(**overrides)


def _require_matching_option(
    directory: Path, stored: Method, recipe: RecipeFunction | None, name: str, value: Any
) -> None:
    """Compare `value` after validation, which converts a list to a tuple, for example."""
    if recipe and name in recipe.options_class.model_fields:
        value = getattr(validate_options(recipe, {name: value}), name)
        try:
            stored_value = get_option_value(stored, name)
        except part_fields.UnknownOptionError:
            raise InputError(
                f"The options with {name}={value!r} do not produce the method of {directory}. Pass "
                "all the options that created it, or none, or use a new directory."
            ) from None
    else:
        field = part_fields.find_field(stored, name)
        stored_value = field.get_value(stored)
        value = field.get_value(part_fields.replace_fields(stored, {field.path: value}))
    _require_equal(directory, name, stored_value, value)


def _require_equal(directory: Path, name: str, stored_value: Any, value: Any) -> None:
    if stored_value != value:
        raise InputError(
            f"{directory} has {name} {stored_value}, not {value}, and an existing model cannot "
            f"change it. Omit {name}, or use a new directory."
        )


def _is_same_method(method: Method, stored: Method) -> bool:
    """Allow extra readouts in `method`, since a newer version of a recipe may add some."""
    has_same_parts = (method.learner, method.memory) == (stored.learner, stored.memory)
    return has_same_parts and set(stored.readouts) <= set(method.readouts)

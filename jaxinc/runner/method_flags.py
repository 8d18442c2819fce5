"""The mapping between a run's flags and the options of its method.

An override's key is "--flag" for a flag, and otherwise an option's name or a part field's path.
"""

from collections.abc import Mapping
from typing import Any

import pydantic_core

from jaxinc.core.method import Method
from jaxinc.recipes import part_fields, registry
from jaxinc.recipes.options import RanPACOptions
from jaxinc.recipes.presets import RunContext
from jaxinc.recipes.registry import RECIPES
from jaxinc.training.optimizers import Recipe
from jaxinc.utils.errors import InputError

FLAG_PREFIX = "--"
TRAINING_FLAGS = ("epochs", "batch_size", "learning_rate", "optimizer")
# These apply only to a method that declares an option of the same name.
_DECLARED_FLAGS = ("mirror", "adapter", "pretrained", "exemplars_per_class", "memory")
METHOD_FLAGS = ("backbone", "image_size", "width", *_DECLARED_FLAGS, *TRAINING_FLAGS)
# A method that lacks one of these options accepts this value for the flag, and stores it.
DISABLED_FLAG_VALUES: Mapping[str, Any] = {
    "mirror": False,
    "adapter": False,
    "exemplars_per_class": 0,
}


def resolve_override_paths(context: RunContext, overrides: Mapping[str, Any]) -> dict[str, str]:
    """Map each key that the method has to the option or part field that it sets."""
    recipe = RECIPES.lookup(context.method_name)
    names = {key: name for key in overrides if (name := _get_option_name(recipe, key))}
    # A flag that is None selects the default, which need not be a valid value of the option.
    defaulted = {
        key: name
        for key, name in names.items()
        if key != name and overrides[key] is None and name in recipe.options_class.model_fields
    }
    values = {name: overrides[key] for key, name in names.items() if key not in defaulted}
    targets = registry.resolve_names(recipe, values, context, skip_inapplicable=True)
    return {key: targets[name] for key, name in names.items() if name in targets} | defaulted


def resolve_method(
    context: RunContext, overrides: Mapping[str, Any]
) -> tuple[Method, dict[str, Any], dict[str, Any]]:
    """Build a run's method, and normalize its overrides so that equal methods have equal ones.

    Args:
        context: The run.
        overrides: The values by key. Of two keys with the same target, the later one applies.

    Returns:
        The method; its values of `METHOD_FLAGS`; and, by target and as JSON values, the overrides
        that those flags do not imply.

    Raises:
        InputError: If the method lacks a key, or a value is invalid.
    """
    recipe = RECIPES.lookup(context.method_name)
    method, values = _build_method(context, overrides)
    options, fields = _resolve_options(context, values)
    flags = _read_flag_values(recipe, method, options)

    def is_redundant(key: str) -> bool:
        remaining = {other: value for other, value in normalized.items() if other != key}
        try:
            return _build_method(context, remaining)[0] == method
        except InputError:
            return False

    normalized = {FLAG_PREFIX + flag: value for flag, value in flags.items()} | values
    # `epochs` is always recorded, and the other training flags only if they differ from the preset.
    for key in [*values, *(FLAG_PREFIX + flag for flag in TRAINING_FLAGS[1:] if flag in flags)]:
        if is_redundant(key):
            del normalized[key]
    validated = {
        target: options[target] if target in options else fields[target].get_value(method)
        for target in sorted(normalized.keys() & values.keys())
    }
    flags = {flag: value for flag, value in flags.items() if FLAG_PREFIX + flag in normalized}
    declared = recipe.options_class.model_fields
    flags |= {flag: value for flag, value in DISABLED_FLAG_VALUES.items() if flag not in declared}
    return method, flags, pydantic_core.to_jsonable_python(validated)


def collect_option_values(context: RunContext, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON value of every flag, option and part field of a method, defaults included."""
    method, values = _build_method(context, overrides)
    options, fields = _resolve_options(context, values)
    field_values = {path: field.get_value(method) for path, field in fields.items()}
    result = {path: x for path, x in field_values.items() if not part_fields.is_part(x)}
    result |= options | _read_flag_values(RECIPES.lookup(context.method_name), method, options)
    return pydantic_core.to_jsonable_python(result, fallback=str)


def _resolve_options(
    context: RunContext, values: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, part_fields.PartField]]:
    """Return the validated declared options, and the part fields that `values` can refer to."""
    recipe = RECIPES.lookup(context.method_name)
    declared = {n: value for n, value in values.items() if n in recipe.options_class.model_fields}
    # The paths are those before any field is replaced, since a field can rename its readout.
    fields = part_fields.list_fields(registry.build_method(recipe, declared, context))
    return dict(registry.validate_options(recipe, declared, context)), fields


def _get_option_name(recipe: registry.RecipeFunction, key: str) -> str | None:
    flag = key.removeprefix(FLAG_PREFIX)
    if key == "--width" and flag not in recipe.options_class.model_fields:
        return "backbone.width"  # The bare name also matches the width of heads and projections.
    is_undeclared = flag in _DECLARED_FLAGS and flag not in recipe.options_class.model_fields
    return None if key != flag and is_undeclared else flag


def _build_method(
    context: RunContext, overrides: Mapping[str, Any]
) -> tuple[Method, dict[str, Any]]:
    """Return the method, and the overrides by target."""
    targets = resolve_override_paths(context, overrides)
    flags = [key for key in overrides if key not in targets and key.startswith(FLAG_PREFIX)]
    # An unknown option is passed on, so that the recipe's error suggests the nearest name.
    values = {targets.get(key, key): overrides[key] for key in overrides if key not in flags}
    method = registry.build_method(RECIPES.lookup(context.method_name), values, context)
    for key in flags:
        flag, value = key.removeprefix(FLAG_PREFIX), overrides[key]
        stores_all_images = method.memory and method.memory.guarantees_capacity(None)
        if (flag, value) in DISABLED_FLAG_VALUES.items() or (
            stores_all_images and (flag, value) == ("exemplars_per_class", "all")
        ):
            continue
        paths = [path for path in part_fields.list_fields(method) if path.endswith(".width")]
        advice = f", or use --set with {' or '.join(paths)}" if paths and flag == "width" else ""
        raise InputError(f"{method.name} {_explain_unused_flag(method, flag)}. Omit {key}{advice}.")
    return method, values


def _explain_unused_flag(method: Method, flag: str) -> str:
    if flag in ("memory", "exemplars_per_class"):
        declared = RECIPES.lookup(str(method.name)).options_class.model_fields
        if alternatives := sorted(declared.keys() & {"memory", "exemplars_per_class"}):
            return f"stores images by --{alternatives[0]}"
        if not method.memory:
            return "stores no images"
        if method.memory.guarantees_capacity(None):
            return "stores all images"
    if flag in TRAINING_FLAGS:
        return "has no gradient training"
    if flag == "width":
        return "has a pretrained backbone"
    return f"has no {flag} option"


def _read_flag_values(
    recipe: registry.RecipeFunction, method: Method, options: Mapping[str, Any]
) -> dict[str, Any]:
    inferred = recipe.options_class.infer_values(method)
    if issubclass(recipe.options_class, RanPACOptions):
        inferred["adapter"] = False  # Validation converts False to None.
    backbone, main_recipe = method.learner.backbone, part_fields.find_main_recipe(method)
    values = {
        "backbone": options["backbone"],
        "image_size": options["image_size"] or backbone.image_size,
        "width": getattr(backbone, "width", None),
    }
    for flag in options.keys() & _DECLARED_FLAGS:
        value = inferred.get(flag) if options[flag] is None else options[flag]
        values[flag] = True if isinstance(value, Recipe) else value
    for flag in TRAINING_FLAGS:
        if flag in options:
            values[flag] = options[flag]
        elif main_recipe:
            values[flag] = getattr(getattr(method.learner, main_recipe), flag)
    return {flag: value for flag, value in values.items() if value is not None}

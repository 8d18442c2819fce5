"""A registered method's capabilities and options, derived from the method that it builds."""

import dataclasses
from typing import Any

from jaxinc.core.forgetting import get_non_separable_reason
from jaxinc.core.method import Method
from jaxinc.core.readout import Readout
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.recipes import annotations, part_fields
from jaxinc.recipes.docstrings import read_attribute_descriptions
from jaxinc.recipes.options import RecipeOptions
from jaxinc.recipes.registry import RECIPES, RecipeFunction, describe_options

# Stand-in values for required options that only an experiment run provides.
_SAMPLE_RUN_VALUES = {"task_count": 10, "class_count": 100, "seed": 0}


@dataclasses.dataclass(frozen=True)
class Capabilities:
    """What a method supports.

    Attributes:
        is_pretrained: Whether it starts from pretrained weights, rather than from scratch.
        has_frozen_backbone: Whether those weights stay frozen.
        stores_images: Whether it keeps exemplars.
        adds_to_known_classes: Whether a task may add images to a learned class.
        supports_forget: Whether `forget` is possible: for single classes if
            `adds_to_known_classes`, and otherwise for entire tasks.
        supports_merge: Whether `merge` is possible.
        readouts: The readout names. The first is the default.
        exportable_readouts: The names of those that `export` accepts.
    """

    is_pretrained: bool
    has_frozen_backbone: bool
    stores_images: bool
    adds_to_known_classes: bool
    supports_forget: bool
    supports_merge: bool
    readouts: tuple[str, ...]
    exportable_readouts: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class OptionDescription:
    """A name that an override can set.

    Attributes:
        name: A declared option's name, or the dotted path of a part field.
        type: The type, as text.
        default: The value outside an experiment. None if the option is required.
        description: The documentation, which may be empty.
        is_declared: Whether it is a field of the recipe's options class.
    """

    name: str
    type: str
    default: Any
    description: str
    is_declared: bool


@dataclasses.dataclass(frozen=True)
class MethodDescription:
    """A registered method with its default options. Declared options precede part fields."""

    name: str
    summary: str
    capabilities: Capabilities
    options: tuple[OptionDescription, ...]


def describe_method(name: str) -> MethodDescription:
    """Describe a registered method with its default options.

    Args:
        name: A name in `RECIPES`.

    Returns:
        Its summary, capabilities and options.

    Raises:
        UnregisteredNameError: If `name` is not registered.

    Example:
        >>> describe_method("frozen").capabilities.supports_merge
        True
        >>> [option.name for option in describe_method("slda").options][-1]
        'slda.shrinkage'
    """
    recipe = RECIPES.lookup(name)
    fields = recipe.options_class.model_fields
    required = {option for option, field in fields.items() if field.is_required()}
    values: dict[str, Any] = {option: _SAMPLE_RUN_VALUES[option] for option in required}
    method = recipe(**values)
    options = (*_describe_declared_options(recipe), *_describe_part_fields(recipe, method))
    return MethodDescription(name, recipe.summary, get_capabilities(method), options)


def get_capabilities(method: Method) -> Capabilities:
    """Return what `method` supports."""
    is_separable = get_non_separable_reason(method) is None
    return Capabilities(
        is_pretrained=isinstance(method.learner.backbone, Backbone),
        has_frozen_backbone=method.learner.has_frozen_encoder,
        stores_images=method.memory is not None,
        adds_to_known_classes=not method.learner.requires_new_classes,
        supports_forget=is_separable and all(_is_supported(r, "forget") for r in method.readouts),
        supports_merge=is_separable and all(_is_supported(r, "merge") for r in method.readouts),
        readouts=tuple(readout.name for readout in method.readouts),
        exportable_readouts=tuple(r.name for r in method.readouts if r.is_exportable),
    )


def get_option_value(method: Method, name: str) -> Any:
    """Return the value of an option in a built or restored method.

    Args:
        method: The method. If its `name` is registered, that recipe's options are recognized too.
        name: A part field's name or dotted path, or a declared option that the method determines.

    Raises:
        InputError: If `name` is unknown or ambiguous.

    Example:
        >>> get_option_value(RECIPES["lwf"](temperature=3), "temperature")
        3.0
    """
    recipe = RECIPES.get(method.name) if method.name else None
    options_class = recipe.options_class if recipe else RecipeOptions
    if name in (inferred := options_class.infer_values(method)):
        return inferred[name]
    path = options_class.collect_field_paths().get(name, name)
    return part_fields.find_field(method, path, inferred).get_value(method)


def _is_supported(readout: Readout, operation: str) -> bool:
    """Return whether the readout implements `operation`, or has no state to edit."""
    cls = type(readout)
    return getattr(cls, operation) is not getattr(Readout, operation) or cls.fit is Readout.fit


def _describe_declared_options(recipe: RecipeFunction) -> list[OptionDescription]:
    descriptions = describe_options(recipe.options_class)
    return [
        OptionDescription(
            name,
            annotations.format_type(field.annotation),
            None if field.is_required() else field.get_default(call_default_factory=True),
            descriptions[name],
            is_declared=True,
        )
        for name, field in recipe.options_class.model_fields.items()
    ]


def _describe_part_fields(recipe: RecipeFunction, method: Method) -> list[OptionDescription]:
    declared_paths = recipe.options_class.collect_field_paths().values()
    return [
        OptionDescription(
            path,
            annotations.format_type(annotations.get_field_annotations(field.owner)[field.name]),
            field.get_value(method),
            read_attribute_descriptions(field.owner).get(field.name, ""),
            is_declared=False,
        )
        for path, field in part_fields.list_fields(method).items()
        if path not in declared_paths
        and not field.is_indexed
        and not part_fields.is_part(field.get_value(method))
    ]

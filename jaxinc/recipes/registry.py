"""`RECIPES`, `register_recipe`, and the construction of a method from named overrides."""

import dataclasses
import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, Protocol, cast

from jaxinc.core.method import Method
from jaxinc.recipes import part_fields
from jaxinc.recipes.docstrings import read_attribute_descriptions
from jaxinc.recipes.options import RUN_OPTION_NAMES, RecipeOptions
from jaxinc.recipes.presets import RunContext
from jaxinc.utils.config import translate_validation_errors
from jaxinc.utils.errors import InputError
from jaxinc.utils.registry import Registry

_POSITIONAL_OPTIONS = ("backbone", "image_size")
_OVERRIDES_DESCRIPTION = (
    "Fields of the learner, readouts or memory, by name or dotted path. `jaxinc methods {name}` "
    "lists them."
)


class RecipeFunction(Protocol):
    """A registered function from options to a `Method`.

    Attributes:
        name: The registered name, as in `--method`.
        summary: The first paragraph of its docstring.
        options_class: The declared options.
        build: The decorated function, which takes an instance of `options_class`.
    """

    name: str
    summary: str
    options_class: type[RecipeOptions]
    build: Callable[[Any], Method]

    def __call__(
        self, backbone: str = ..., image_size: int | None = ..., **options: Any
    ) -> Method: ...


RECIPES: Registry[RecipeFunction] = Registry("method")


def register_recipe[Options: RecipeOptions](
    name: str, options_class: type[Options]
) -> Callable[[Callable[[Options], Method]], RecipeFunction]:
    """Return a decorator that registers a function from validated options to a `Method`.

    Args:
        name: The name for `--method` and `RECIPES`.
        options_class: `RecipeOptions` or a subclass. Every field needs a default, except
            `task_count`, `class_count` and `seed`.

    Returns:
        The decorator. Its result is called as `(backbone, image_size, **options)`, and also accepts
        the fields of the method's parts, by name or dotted path.

    Raises:
        InputError: If `name` is invalid or already registered, or `options_class` is invalid.

    Example:
        >>> from jaxinc import learners, readouts, recipes
        >>> @register_recipe("two_readouts", recipes.FrozenBackboneOptions)
        ... def two_readouts(options):
        ...     learner = learners.Frozen(options.create_backbone())
        ...     return Method(learner, [readouts.Gaussian(), readouts.SimpleCIL()])
        >>> two_readouts("resnet18", rank=8).get_readout("gaussian").rank
        8
        >>> RECIPES.unregister("two_readouts")
    """
    _validate_options_class(options_class)

    def register(build: Callable[[Options], Method]) -> RecipeFunction:
        @functools.wraps(build, ("__module__", "__name__", "__qualname__"), ())
        def call(*arguments: Any, **options: Any) -> Method:
            positional = dict(zip(_POSITIONAL_OPTIONS, arguments, strict=False))
            if len(arguments) > len(positional) or positional.keys() & options.keys():
                signature.bind(*arguments, **options)  # Raises the standard `TypeError`.
            return build_method(recipe, positional | options)

        signature, docstring = _create_signature(options_class), inspect.getdoc(build) or ""
        call.__doc__ = _create_docstring(name, docstring, options_class)
        vars(call).update(
            __signature__=signature,
            name=name,
            summary=" ".join(docstring.partition("\n\n")[0].split()),
            options_class=options_class,
            build=build,
        )
        recipe = cast(RecipeFunction, call)
        return RECIPES.register(name, recipe)

    return register


def build_method(
    recipe: RecipeFunction, overrides: Mapping[str, Any], context: RunContext | None = None
) -> Method:
    """Build a recipe's method.

    Args:
        recipe: An entry of `RECIPES`.
        overrides: Values of declared options, and of part fields by name or dotted path.
        context: The experiment run that provides the defaults, if any.

    Raises:
        InputError: If a name is unknown, ambiguous or repeated, or a value is invalid.
    """
    canonical_names = resolve_names(recipe, overrides, context)
    require_distinct_targets(canonical_names)
    values = {canonical_names[name]: value for name, value in overrides.items()}
    declared = {n: value for n, value in values.items() if n in recipe.options_class.model_fields}
    method = _build_from_options(recipe, declared, context)
    fields = {path: value for path, value in values.items() if path not in declared}
    return part_fields.replace_fields(method, fields) if fields else method


def resolve_names(
    recipe: RecipeFunction,
    overrides: Mapping[str, Any],
    context: RunContext | None = None,
    *,
    skip_inapplicable: bool = False,
) -> dict[str, str]:
    """Map each override's name to a declared option, or else to the path of a part field.

    Args:
        recipe: An entry of `RECIPES`.
        overrides: As for `build_method`. The values determine which parts exist.
        context: As for `build_method`.
        skip_inapplicable: Whether to omit the names that this method does not have.

    Raises:
        InputError: If a name is ambiguous, or is unknown and not skipped.
    """
    options_class = recipe.options_class
    option_by_name = {path: option for option, path in options_class.collect_field_paths().items()}
    option_by_name |= {option: option for option in options_class.model_fields}
    names = {name: option_by_name[name] for name in overrides if name in option_by_name}
    remaining = [name for name in overrides if name not in names]
    declared = {option: overrides[name] for name, option in names.items()}
    if skip_inapplicable:
        applicable = options_class.list_applicable_options(declared)
        names = {name: option for name, option in names.items() if option in applicable}
        declared = {option: declared[option] for option in names.values()}
    if not remaining:
        return names
    method = _build_from_options(recipe, declared, context)
    for name in remaining:
        try:
            path = part_fields.find_field(method, name, options_class.model_fields).path
        except part_fields.UnknownOptionError:
            if not skip_inapplicable:
                raise
        else:
            names[name] = option_by_name.get(path, path)
    return names


def require_distinct_targets(canonical_names: Mapping[str, str]) -> None:
    """Raise `InputError` if two names from `resolve_names` set the same option."""
    first_names: dict[str, str] = {}
    for name, target in canonical_names.items():
        if first_names.setdefault(target, name) != name:
            raise InputError(f"{first_names[target]} and {name} both set {target}. Pass only one.")


def validate_options(
    recipe: RecipeFunction, values: Mapping[str, Any], context: RunContext | None = None
) -> RecipeOptions:
    """Return the recipe's declared options, with `values` in place of the defaults."""
    if context:
        values = recipe.options_class.add_experiment_defaults(context, values)
    with translate_validation_errors(recipe.name):
        return recipe.options_class(**values)


def _build_from_options(
    recipe: RecipeFunction, values: Mapping[str, Any], context: RunContext | None
) -> Method:
    method = recipe.build(validate_options(recipe, values, context))
    if not isinstance(method, Method):
        raise InputError(
            f"The recipe {recipe.name!r} must return a Method; got {type(method).__name__}."
        )
    return dataclasses.replace(method, name=recipe.name)


def _validate_options_class(options_class: type[RecipeOptions]) -> None:
    if not (isinstance(options_class, type) and issubclass(options_class, RecipeOptions)):
        raise InputError(
            f"options_class must be RecipeOptions or a subclass of it; got {options_class!r}."
        )
    for name, field in options_class.model_fields.items():
        if field.is_required() and name not in RUN_OPTION_NAMES:
            raise InputError(f"The option {name} of {options_class.__name__} must have a default.")


def _create_signature(options_class: type[RecipeOptions]) -> inspect.Signature:
    parameter = inspect.Parameter
    parameters = [
        parameter(
            name,
            parameter.POSITIONAL_OR_KEYWORD
            if name in _POSITIONAL_OPTIONS
            else parameter.KEYWORD_ONLY,
            default=parameter.empty
            if field.is_required()
            else field.get_default(call_default_factory=True),
            annotation=field.annotation,
        )
        for name, field in options_class.model_fields.items()
    ]
    overrides = parameter("overrides", parameter.VAR_KEYWORD, annotation=Any)
    return inspect.Signature([*parameters, overrides], return_annotation=Method)


def describe_options(options_class: type[RecipeOptions]) -> dict[str, str]:
    """Return each declared option's description, from its `Field` or the class docstring."""
    descriptions = read_attribute_descriptions(options_class)
    return {
        name: field.description or descriptions.get(name, "")
        for name, field in options_class.model_fields.items()
    }


def _create_docstring(name: str, docstring: str, options_class: type[RecipeOptions]) -> str:
    arguments = describe_options(options_class)
    arguments["**overrides"] = _OVERRIDES_DESCRIPTION.format(name=name)
    entries = (
        textwrap.fill(f"{argument}: {text}", 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for argument, text in arguments.items()
    )
    introduction, heading, example = docstring.partition("\n\nExample:")
    sections = [
        introduction,
        "\n".join(["Args:", *entries]),
        "Returns:\n    The `Method`.",
        "Raises:\n    InputError: If an option is unknown or ambiguous, or its value is invalid.",
    ]
    return "\n\n".join(filter(None, sections)) + heading + example

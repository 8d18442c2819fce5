"""Frozen, validated dataclasses, which serve as configuration, cache key and stored JSON."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, dataclass_transform

import pydantic
from pydantic_core import ErrorDetails, core_schema

from jaxinc.utils.errors import InputError
from jaxinc.utils.registry import Registry

type Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]
type OpenFraction = Annotated[float, pydantic.Field(gt=0, lt=1)]
type DropoutRate = Annotated[float, pydantic.Field(ge=0, lt=1)]

_PYDANTIC_CONFIG = pydantic.ConfigDict(extra="forbid", validate_by_name=True, allow_inf_nan=False)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def config_class[Class: type](cls: Class) -> Class:
    """Make `cls` a frozen dataclass whose constructor validates its annotations.

    Args:
        cls: A class with annotated, hashable, JSON-serializable fields.

    Returns:
        The dataclass. Its constructor raises `InputError` for an invalid value.

    Example:
        >>> @config_class
        ... class Options:
        ...     rank: pydantic.PositiveInt = 8
        >>> Options(rank=0)
        Traceback (most recent call last):
        jaxinc.utils.errors.InputError: Options: rank should be greater than 0; got 0.
    """
    result: Any = pydantic.dataclasses.dataclass(frozen=True, config=_PYDANTIC_CONFIG)(cls)
    initialize, field_names = result.__init__, [field.name for field in dataclasses.fields(result)]

    @functools.wraps(initialize)
    def initialize_validated(self: Any, /, *arguments: Any, **keywords: Any) -> None:
        with translate_validation_errors(cls.__name__, field_names):
            initialize(self, *arguments, **keywords)
        for name, value in [*zip(field_names, arguments, strict=False), *keywords.items()]:
            # Pydantic converts True to 1, but `epochs=true` is a mistake.
            if isinstance(value, bool) and type(getattr(self, name, None)) is int:
                raise InputError(f"{cls.__name__}: {name} should be an integer; got {value}.")

    result.__init__, result.__signature__ = initialize_validated, _create_signature(result)
    return result


def create_registration_decorator(
    registry: Registry[Any], base: type, kind: str
) -> Callable[[Any], Any]:
    """Return a decorator that applies `config_class` to a subclass of `base`, and registers it."""
    decorator_name = f"register_{registry.category}"
    if not isinstance(kind, str):
        raise InputError(f'kind must be a string, as in @{decorator_name}("name"); got {kind!r}.')

    def register(cls: Any) -> Any:
        if not (isinstance(cls, type) and issubclass(cls, base)):
            raise InputError(f"{decorator_name} requires a {base.__name__} subclass; got {cls!r}.")
        # A method or a string in place of a set would be truthy, or iterable, without an error.
        for name in ("non_separable_reason", "provided_outputs", "required_outputs"):
            value = getattr(cls, name, None)
            if callable(value):
                raise InputError(f"{cls.__name__}.{name} must be a value or a @property.")
            if name.endswith("_outputs") and isinstance(value, str | Collection):
                setattr(cls, name, frozenset([value] if isinstance(value, str) else value))
        cls = config_class(cls)
        registry.register(kind, cls).kind = kind
        return cls

    return register


def stored_as(key: str) -> Any:
    """Return an `Annotated` marker that pins a field's JSON key, so that it can be renamed."""
    return pydantic.Field(alias=key)


@dataclasses.dataclass(frozen=True, eq=False)
class TaggedByKind:
    """An `Annotated` marker for a field that holds any registered subclass of its type.

    The JSON has the subclass's fields and its `kind`, which is resolved through `registry`.
    """

    registry: Registry[Any]

    def __get_pydantic_core_schema__(self, base: type, _handler: Any) -> core_schema.CoreSchema:
        def validate(value: Any) -> Any:
            if isinstance(value, base):
                return value
            if not isinstance(value, dict) or "kind" not in value:
                raise ValueError(f"should be an instance of {base.__name__}")
            fields = {key: field for key, field in value.items() if key != "kind"}
            return get_type_adapter(self.registry.lookup(value["kind"])).validate_python(fields)

        def serialize(value: Any) -> dict[str, Any]:
            return {**dump_config(value), "kind": getattr(value, "kind", type(value).__name__)}

        serializer = core_schema.plain_serializer_function_ser_schema(serialize)
        return core_schema.no_info_plain_validator_function(validate, serialization=serializer)


@functools.cache
def get_type_adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    """Return the cached pydantic validator and serializer of a type."""
    return pydantic.TypeAdapter(annotation)


def dump_config(config: Any) -> dict[str, Any]:
    """Return a dataclass as JSON values, under its stored keys."""
    config_type: Any = type(config)
    return get_type_adapter(config_type).dump_python(config, mode="json", by_alias=True)


@contextlib.contextmanager
def translate_validation_errors(
    subject: str, field_names: list[str] | None = None
) -> Iterator[None]:
    """Re-raise a pydantic error as an `InputError` with the parameter, constraint and value.

    Args:
        subject: The class or method that was being configured.
        field_names: The names of the positional parameters, which pydantic reports by index.
    """
    try:
        yield
    except pydantic.ValidationError as error:
        details = error.errors()
        for detail in details:
            if isinstance(cause := detail.get("ctx", {}).get("error"), InputError):
                raise cause from None
        raise InputError(f"{subject}: {_describe_errors(details, field_names or [])}") from None


def _create_signature(cls: Any) -> inspect.Signature:
    """Return the signature with the fields' Python names. Pydantic's has their stored keys."""
    parameters = [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY
            if field.kw_only is True
            else inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=inspect.Parameter.empty if info.is_required() else info.default,
            annotation=info.annotation,
        )
        for field in dataclasses.fields(cls)
        if (info := cls.__pydantic_fields__.get(field.name))
    ]
    return inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))


def _describe_errors(details: list[ErrorDetails], field_names: list[str]) -> str:
    first = details[0]
    field, *nested = first["loc"] or ("value",)
    if isinstance(field, int) and field < len(field_names):
        field = field_names[field]
    # A union reports one error per member, with the member's type appended to the location.
    alternatives = [d for d in details if nested and d["loc"][:-1] == first["loc"][:-1]]
    if len(alternatives) > 1 and all(d["input"] is first["input"] for d in alternatives):
        nested = nested[:-1]
    else:
        alternatives = [first]
    name = ".".join(map(str, [field, *nested]))
    if first["type"] in ("missing", "missing_argument"):
        return f"{name} is required."
    if first["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        return f"{name} is not a parameter."
    messages = (d["msg"].removeprefix("Input ").removeprefix("Value error, ") for d in alternatives)
    return f"{name} {', or '.join(dict.fromkeys(messages))}; got {repr(first['input'])[:80]}."

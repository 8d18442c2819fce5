"""Inspecting the type annotations of options classes and parts."""

import dataclasses
import types
import typing
from typing import Any


def get_field_annotations(cls: Any) -> dict[str, Any]:
    """Return the annotation of each field of a pydantic model or a dataclass."""
    if fields := getattr(cls, "__pydantic_fields__", None):
        return {name: field.annotation for name, field in fields.items()}
    return {field.name: field.type for field in dataclasses.fields(cls)}


def list_union_members(annotation: Any) -> list[Any]:
    """Return the alternatives of a type, with aliases expanded and `Annotated` removed."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, typing.TypeAliasType):
        return list_union_members(annotation.__value__)
    if origin is typing.Annotated:
        return list_union_members(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return [member for argument in arguments for member in list_union_members(argument)]
    return [annotation]


def format_type(annotation: Any) -> str:
    """Return a short form of a type, such as "int | 'all'"."""
    return " | ".join(map(_format_member, list_union_members(annotation)))


def _format_member(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return " | ".join(map(repr, arguments))
    if origin:
        return f"{_format_member(origin)}[{', '.join(map(format_type, arguments))}]"
    if annotation is Ellipsis:
        return "..."
    return "None" if annotation is type(None) else getattr(annotation, "__name__", str(annotation))

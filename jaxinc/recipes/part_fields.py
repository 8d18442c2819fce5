"""Naming, reading and replacing the fields of a method's learner, readouts and memory.

A path starts with `learner`, `memory`, a readout's name, or a learner field that is a part itself:
`learner.temperature`, `gaussian.rank`, `recipe.momentum`. `augmentations.flip` is that field in
every stage, and `augmentations.0.flip` is the first stage's.
"""

import collections
import dataclasses
import difflib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from jaxinc.core.method import Method
from jaxinc.training.optimizers import Recipe
from jaxinc.utils.errors import InputError

type Location = tuple[str | int, ...]  # attribute names and tuple indices, from the `Method`


class UnknownOptionError(InputError):
    """A name is neither an option of a recipe nor a field of the method's parts."""


class PartField(NamedTuple):
    """A field of one of a method's parts.

    Attributes:
        path: Its canonical dotted name.
        locations: One location, or one for each element of a tuple of parts.
        owner: The class that has the field.
    """

    path: str
    locations: tuple[Location, ...]
    owner: type

    @property
    def name(self) -> str:
        """The last component of `path`."""
        return self.path.rpartition(".")[2]

    @property
    def is_indexed(self) -> bool:
        """Whether `path` selects one element of a tuple of parts."""
        return any(component.isdigit() for component in self.path.split("."))

    def get_value(self, method: Method) -> Any:
        """Return its value, or a tuple of values if the elements of a tuple of parts differ."""
        values = tuple(_get_at(method, location) for location in self.locations)
        return values[0] if all(value == values[0] for value in values) else values


def list_fields(method: Method) -> dict[str, PartField]:
    """Return every field of the method's parts, by path."""
    fields = list(_walk_fields(method.learner, "learner", ("learner",)))
    for index, readout in enumerate(method.readouts):
        fields += _walk_fields(readout, readout.name, ("readouts", index))
    fields += _walk_fields(method.memory, "memory", ("memory",))
    return {field.path: field for field in fields}


def find_field(method: Method, name: str, option_names: Collection[str] = ()) -> PartField:
    """Return the field that a path, or the end of a path, identifies.

    The learner's main `Recipe` takes precedence, so that `epochs` means the same in every method.

    Args:
        method: The method to search.
        name: A dotted path or a bare field name.
        option_names: Other valid names, to suggest in the error message.

    Raises:
        UnknownOptionError: If no field matches.
        InputError: If several fields match.
    """
    fields, subject = list_fields(method), method.name or "This method"
    main_recipe = find_main_recipe(method)
    for path in (name, _shorten_path(name), f"{main_recipe}.{name}"):
        if path in fields:
            return fields[path]
    unindexed = [field for field in fields.values() if not field.is_indexed]
    matches = [field for field in unindexed if field.path.endswith(f".{name}")]
    if len(matches) > 1:
        paths = ", ".join(field.path for field in matches)
        raise InputError(f"The option {name!r} of {subject} is ambiguous. Use one of {paths}.")
    if matches:
        return matches[0]
    names = [*option_names, *(field.name for field in unindexed)]
    candidates = [*names, *fields] if "." in name else names
    if nearest := difflib.get_close_matches(name, candidates, 1, cutoff=0.7):
        advice = f"Did you mean {nearest[0]!r}?"
    else:
        advice = f"Choose from {', '.join(dict.fromkeys(names))}."
    raise UnknownOptionError(f"{subject} has no option {name!r}. {advice}")


def find_main_recipe(method: Method) -> str | None:
    """Return the name of the learner's first field that holds a `Recipe`, or None."""
    names = _list_field_names(method.learner)
    return next((name for name in names if isinstance(getattr(method.learner, name), Recipe)), None)


def replace_fields(method: Method, values: Mapping[str, Any]) -> Method:
    """Return `method` with new field values, which the parts' constructors validate.

    Reducing the `epochs` of a `Recipe` reduces its `min_steps` in proportion, unless `values` sets
    that too. Otherwise fewer epochs would not shorten a small task.

    Args:
        method: The method to copy.
        values: The new values, by canonical path.
    """
    fields = list_fields(method)
    # An indexed path takes precedence over the path of all elements.
    paths = sorted(values, key=lambda path: fields[path].is_indexed)
    updates = {location: values[path] for path in paths for location in fields[path].locations}
    return _replace_at(method, updates)


def is_part(value: Any) -> bool:
    """Return whether `value` is a dataclass instance, or a non-empty tuple of them."""
    elements = value if isinstance(value, tuple) and value else (value,)
    return all(dataclasses.is_dataclass(x) and not isinstance(x, type) for x in elements)


def _list_field_names(part: Any) -> list[str]:
    fields = dataclasses.fields(part) if dataclasses.is_dataclass(part) else ()
    return [field.name for field in fields if field.init and field.name != "kind"]


def _shorten_path(path: str) -> str:
    return path.removeprefix("learner.") if path.count(".") > 1 else path


def _walk_fields(part: Any, path: str, location: Location) -> Iterator[PartField]:
    if isinstance(part, tuple):
        by_path: dict[str, list[PartField]] = collections.defaultdict(list)
        for index, element in enumerate(part):
            yield from _walk_fields(element, f"{path}.{index}", (*location, index))
            for field in _walk_fields(element, path, (*location, index)):
                by_path[field.path].append(field)
        for fields in by_path.values():
            yield fields[0]._replace(locations=sum((field.locations for field in fields), ()))
        return
    for name in _list_field_names(part):
        yield PartField(_shorten_path(f"{path}.{name}"), ((*location, name),), type(part))
        if is_part(value := getattr(part, name)):
            yield from _walk_fields(value, f"{path}.{name}", (*location, name))


def _get_at(node: Any, location: Location) -> Any:
    for key in location:
        node = node[key] if isinstance(key, int) else getattr(node, key)
    return node


def _replace_at(node: Any, updates: Mapping[Location, Any]) -> Any:
    """Rebuild each part once, so that its constructor never sees a partial update."""
    changes = {location[0]: value for location, value in updates.items() if len(location) == 1}
    nested: dict[str | int, dict[Location, Any]] = collections.defaultdict(dict)
    for location, value in updates.items():
        if len(location) > 1:
            nested[location[0]][location[1:]] = value
    if conflicts := sorted(map(str, changes.keys() & nested.keys())):
        raise InputError(f"Set either {conflicts[0]} or its fields; got both.")
    changes |= {key: _replace_at(_get_at(node, (key,)), inner) for key, inner in nested.items()}
    if isinstance(node, tuple):
        return tuple(changes.get(index, element) for index, element in enumerate(node))
    result = dataclasses.replace(node, **{str(name): value for name, value in changes.items()})
    if isinstance(node, Recipe) and "min_steps" not in changes and result.epochs < node.epochs:
        return dataclasses.replace(result, min_steps=node.min_steps * result.epochs // node.epochs)
    return result

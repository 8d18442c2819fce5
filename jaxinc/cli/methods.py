"""`jaxinc methods`: the registered methods, options and backbones. This module imports JAX."""

import argparse
import dataclasses
import json
import shutil
import textwrap
from collections.abc import Sequence
from typing import Any

from jaxinc.classifier.method_options import get_default_backbone
from jaxinc.cli.output import format_table
from jaxinc.nn.backbones.catalog import BACKBONES
from jaxinc.nn.backbones.column import ARCHITECTURES
from jaxinc.recipes import RECIPES
from jaxinc.recipes.describe import MethodDescription, OptionDescription, describe_method
from jaxinc.utils import plugins, text

_MAX_LINE_WIDTH = 100


def run_command(arguments: argparse.Namespace) -> None:
    """Load any plugins, and print all methods or the one called `arguments.name`."""
    for source in arguments.plugins:
        plugins.load_plugin(source)
    names = RECIPES if arguments.name is None else [arguments.name]
    descriptions = [describe_method(name) for name in names]
    if arguments.name is None:
        (_print_methods_json if arguments.format == "json" else _print_methods)(descriptions)
    elif arguments.format == "json":
        _print_json(descriptions[0])
    else:
        _print_method(descriptions[0])


def list_capability_rows(descriptions: Sequence[MethodDescription]) -> list[dict[str, str]]:
    """Return the table of each method's capabilities with its default options.

    Args:
        descriptions: Results of `describe_method`.

    Returns:
        A row for each method, from column header to cell text.

    Example:
        >>> [row] = list_capability_rows([describe_method("heads")])
        >>> row["method"], row["backbone"], row["forget"]
        ('heads', 'frozen', 'tasks')
    """
    rows = []
    for description in descriptions:
        capabilities = description.capabilities
        trained_backbone = "fine-tuned" if capabilities.is_pretrained else "from scratch"
        forget_unit = "classes" if capabilities.adds_to_known_classes else "tasks"
        has_memory_option = any(o.name == "exemplars_per_class" for o in description.options)
        optional_memory = "optional" if has_memory_option else "no"
        rows.append(
            {
                "method": description.name,
                "backbone": "frozen" if capabilities.has_frozen_backbone else trained_backbone,
                "stores images": "yes" if capabilities.stores_images else optional_memory,
                "adds to a class": "yes" if capabilities.adds_to_known_classes else "no",
                "forget": forget_unit if capabilities.supports_forget else "no",
                "merge": "yes" if capabilities.supports_merge else "no",
            }
        )
    return rows


def _print_methods(descriptions: Sequence[MethodDescription]) -> None:
    name_width = max(len(description.name) for description in descriptions) + 2
    for description in descriptions:
        _print_wrapped(description.summary, f"{description.name:{name_width}}", name_width)
    print(f"\n{_format_capabilities(descriptions)}\n")
    _print_wrapped(", ".join(BACKBONES), "Pretrained backbones: ", 2)
    _print_wrapped(", ".join(ARCHITECTURES), "Backbones to train from scratch: ", 2)
    print("\njaxinc methods NAME lists a method's options and readouts.")


def _print_method(description: MethodDescription) -> None:
    _print_wrapped(description.summary, f"{description.name}: ", 2)
    print(f"\n{_format_capabilities([description])}\n")
    default_readout, *other_readouts = description.capabilities.readouts
    _print_wrapped(", ".join([f"{default_readout} (default)", *other_readouts]), "Readouts: ", 2)
    print("\nOptions, for --set NAME=VALUE. An experiment's preset may change the defaults.")
    if backbone := get_default_backbone(RECIPES[description.name]):
        print(f"In jaxinc learn, the default backbone is {backbone}.")
    for option in description.options:
        _print_wrapped(f"{option.name}: {option.type} = {_format_default(option)}", "  ", 10)
        if option.description:
            _print_wrapped(option.description, " " * 6, 6)


def _print_methods_json(descriptions: Sequence[MethodDescription]) -> None:
    methods = [
        {"name": d.name, "summary": d.summary, "capabilities": d.capabilities} for d in descriptions
    ]
    backbones = {"pretrained": list(BACKBONES), "from_scratch": list(ARCHITECTURES)}
    _print_json({"methods": methods, "backbones": backbones})


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=1, default=_convert_to_json))


def _convert_to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return str(value)  # A plugin's option may have any type.


def _format_capabilities(descriptions: Sequence[MethodDescription]) -> str:
    rows = list_capability_rows(descriptions)
    return format_table([list(row.values()) for row in rows], list(rows[0]), "<" * len(rows[0]))


def _format_default(option: OptionDescription) -> str:
    """Return the default in the syntax of `--set`, unless it has fields that are options too."""
    if option.default is None:
        return "none"
    try:
        return json.dumps(option.default)
    except TypeError:
        return repr(option.default)


def _print_wrapped(content: str, prefix: str, indent: int) -> None:
    width = min(shutil.get_terminal_size().columns, _MAX_LINE_WIDTH)
    line = text.escape_unprintable(prefix + content)
    print(textwrap.fill(line, width, subsequent_indent=" " * indent, break_on_hyphens=False))

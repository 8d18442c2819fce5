"""The `jaxinc` command's arguments and help text. This module imports neither JAX nor pydantic."""

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import jaxinc

_COMMAND_SUMMARIES = {
    "learn": "Learn classes from images. Creates MODEL, or adds to it.",
    "predict": "Classify image files and directories.",
    "evaluate": "Show the accuracy for each class, and the most confident mistakes.",
    "info": "Show a model's method and classes.",
    "forget": "Delete classes, and all data derived from them.",
    "merge": "Combine several models into OUT.",
    "copy": "Create an independent MODEL from an experiment's work directory, or from a model.",
    "export": "Write a model as one jax.export file, which runs without jaxinc.",
    "report": "Compare experiment runs in an HTML page, and write its tables as files.",
    "methods": "List the methods and backbones, or one method's options and readouts.",
}
_DESCRIPTION = "Train an image classifier incrementally, a few classes at a time."
_EPILOG = """example, where images/ has a subdirectory for each class:
  jaxinc learn pets images
  jaxinc predict pets holiday.jpg

jaxinc COMMAND --help lists a command's flags, and jaxinc methods lists the methods."""


class _Argument(NamedTuple):
    name: str
    commands: list[str]
    settings: dict[str, Any]  # the keywords of `ArgumentParser.add_argument`


def _define_argument(name: str, commands: str, help_text: str, **settings: Any) -> _Argument:
    return _Argument(name, commands.split(), {"help": help_text, **settings})


def _parse_count_or_all(value: str) -> int | str:
    if value != "all" and not value.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a non-negative integer or all; got {value!r}")
    return value if value == "all" else int(value)


_POSITIONAL_ARGUMENTS = (
    _define_argument(
        "model", "learn predict evaluate info forget export", "the model directory", metavar="MODEL"
    ),
    _define_argument("model", "merge", "a new directory, or one of the models", metavar="OUT"),
    _define_argument("model", "copy", "a work directory, or a model directory", metavar="RUN"),
    _define_argument("destination", "copy", "a new or empty directory", metavar="MODEL"),
    _define_argument(
        "paths",
        "learn evaluate",
        "a directory with a subdirectory for each class, or a table of images and labels",
        metavar="DIRECTORY",
        nargs="+",
    ),
    _define_argument(
        "paths", "predict", "an image file, or a directory of images", metavar="PATH", nargs="+"
    ),
    _define_argument("paths", "merge", "a model directory", metavar="MODEL", nargs="+"),
    _define_argument(
        "classes",
        "forget",
        "a class name; put -- before a name that starts with -",
        metavar="CLASS",
        nargs="+",
    ),
    _define_argument("file", "export", "the output file", metavar="FILE"),
    _define_argument(
        "paths",
        "report",
        "a work directory, a results.json file, or a directory that contains several",
        metavar="RUN",
        nargs="+",
    ),
    _define_argument(
        "name", "methods", "a method whose options and readouts to list", metavar="NAME", nargs="?"
    ),
)
_INPUT_FLAGS = (
    _define_argument(
        "--label",
        "learn evaluate",
        "the class of all the images; DIRECTORY may then be an image file",
        metavar="NAME",
    ),
    _define_argument(
        "--skip_unreadable",
        "learn evaluate",
        "continue without the images that cannot be decoded",
        action="store_true",
    ),
    _define_argument(
        "--class_level",
        "learn evaluate",
        "in a layout such as Fruit/Apple/: whether Fruit (top) or Apple (leaf) is the class",
        choices=("top", "leaf"),
    ),
    _define_argument(
        "--distinct_labels",
        "learn evaluate merge",
        "treat labels such as Cat and cat, or 1 and 01, as different classes",
        action="store_true",
    ),
    _define_argument(
        "--assume_disjoint",
        "merge",
        "assume that no image is in two of the models, where their hashes cannot show it",
        action="store_true",
    ),
    _define_argument(
        "--encoding",
        "learn evaluate",
        "the text encoding of a table, such as cp1250",
        metavar="NAME",
    ),
    _define_argument(
        "--path_column",
        "learn evaluate",
        "a table's column of image paths or ids: its name, or its number from 1",
        metavar="COLUMN",
    ),
    _define_argument(
        "--label_column",
        "learn evaluate",
        "a table's column of labels, or its one-hot columns separated by commas",
        metavar="COLUMN",
    ),
    _define_argument(
        "--image_directory",
        "learn evaluate",
        "the directory that contains a table's images",
        metavar="DIRECTORY",
    ),
    _define_argument(
        "--bit_depth",
        "learn predict evaluate",
        "the significant bits, 8 to 16, of 16-bit files that declare none; the first value that "
        "learn receives becomes the model's default",
        type=int,
        metavar="BITS",
    ),
)
_MODEL_FLAGS = (
    _define_argument(
        "--method",
        "learn",
        "a new model's method, from jaxinc methods (default: frozen)",
        metavar="NAME",
    ),
    _define_argument(
        "--backbone",
        "learn",
        "a new model's backbone, from jaxinc methods (default for a frozen backbone: dinov2_small)",
        metavar="NAME",
    ),
    _define_argument(
        "--image_size",
        "learn",
        "the side length of a new model's input",
        type=int,
        metavar="PIXELS",
    ),
    _define_argument(
        "--exemplars_per_class",
        "learn",
        "the number of images that a new model stores per class, or all, if its method has this "
        "option",
        type=_parse_count_or_all,
        metavar="N",
    ),
    _define_argument(
        "--memory",
        "learn",
        "the total number of images that a new model stores, if its method has this option",
        type=int,
        metavar="N",
    ),
    _define_argument(
        "--set",
        "learn",
        "set any option of a new model's method, from jaxinc methods NAME; repeatable",
        action="append",
        default=[],
        dest="assignments",
        metavar="NAME=VALUE",
    ),
    _define_argument(
        "--config", "learn", "a TOML file of options, which --set overrides", metavar="FILE"
    ),
    _define_argument(
        "--readout",
        "predict evaluate export",
        "a readout from jaxinc info (default: the first)",
        metavar="NAME",
    ),
    _define_argument(
        "--weights_dir",
        "learn predict evaluate forget merge export",
        "a directory with the backbone's model.safetensors, which replaces the download",
        metavar="DIRECTORY",
    ),
    _define_argument(
        "--plugin",
        "learn predict evaluate forget merge copy export methods",
        "a Python file or module to import, which registers methods or backbones; repeatable",
        action="append",
        default=[],
        dest="plugins",
        metavar="FILE_OR_MODULE",
    ),
    _define_argument(
        "--plugin",
        "info report",
        "ignored, since this command needs no plugin",
        metavar="FILE_OR_MODULE",
    ),
)
_OUTPUT_FLAGS = (
    _define_argument(
        "--format",
        "predict",
        "the output format (default: %(default)s)",
        choices=("table", "jsonl", "csv"),
        default="table",
    ),
    _define_argument(
        "--format",
        "evaluate info methods",
        "the output format (default: %(default)s)",
        choices=("table", "json"),
        default="table",
    ),
    _define_argument(
        "--top",
        "predict",
        "the number of classes to list for each image (default: %(default)s)",
        type=int,
        default=3,
        metavar="N",
    ),
    _define_argument(
        "--mistakes",
        "evaluate",
        "the number of mistakes to list (default: %(default)s)",
        type=int,
        default=10,
        metavar="N",
    ),
    _define_argument(
        "--report",
        "evaluate",
        "also write an HTML page, with a confusion matrix and thumbnails of the mistakes",
        metavar="FILE.html",
    ),
    _define_argument(
        "--output",
        "report",
        "the HTML file; the .csv, .md and .tex files are written beside it (default: %(default)s)",
        default="report.html",
        metavar="FILE.html",
    ),
)


class _Parser(argparse.ArgumentParser):
    """A parser that reports an error in one line, without the usage text."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See {self.prog} --help.\n")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse a command line.

    Args:
        argv: The arguments after the program name.

    Returns:
        The command's name as `command`, and the values of its arguments.

    Raises:
        SystemExit: With status 0 after printing help or the version, or 2 for a usage error.
    """
    is_help = not argv or argv[0] == "help"
    command = _create_main_parser().parse_args(["--help"] if is_help else argv[:1]).command
    # Flags may appear between paths. That needs `parse_intermixed_args`, which rejects subparsers.
    namespace = argparse.Namespace(command=command)
    return _create_command_parser(command).parse_intermixed_args(argv[1:], namespace)


def _create_main_parser() -> _Parser:
    commands = "".join(f"  {name:10}{summary}\n" for name, summary in _COMMAND_SUMMARIES.items())
    parser = _Parser(
        "jaxinc",
        usage="jaxinc COMMAND ...",
        description=f"{_DESCRIPTION}\n\ncommands:\n{commands}",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"jaxinc {jaxinc.__version__}")
    parser.add_argument(
        "command", choices=_COMMAND_SUMMARIES, metavar="COMMAND", help=argparse.SUPPRESS
    )
    return parser


def _create_command_parser(command: str) -> _Parser:
    summary = _COMMAND_SUMMARIES[command]
    parser = _Parser(f"jaxinc {command}", description=summary, allow_abbrev=False)
    arguments = (*_POSITIONAL_ARGUMENTS, *_INPUT_FLAGS, *_MODEL_FLAGS, *_OUTPUT_FLAGS)
    for name, commands, settings in arguments:
        if command in commands:
            action = parser.add_argument(name, **settings)
            if "_" in name:  # Also accept the hyphenated spelling that many other programs use.
                hidden_alias: dict[str, Any] = {"help": argparse.SUPPRESS, "dest": action.dest}
                parser.add_argument(name.replace("_", "-"), **settings | hidden_alias)
    return parser

"""The commands that open a model as a `Classifier`. Importing this module imports JAX."""

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxinc.classifier.api import Classifier
from jaxinc.classifier.prediction import Prediction
from jaxinc.cli import output
from jaxinc.runtime import allocator, compilation_cache
from jaxinc.storage import model_info, orbax_io
from jaxinc.storage.paths import resolve_path
from jaxinc.utils import plugins, progress, text
from jaxinc.utils.config import get_type_adapter, translate_validation_errors
from jaxinc.utils.errors import InputError

# These flags have the names of the keyword arguments that they set.
_CLASSIFIER_FLAGS = (
    "method",
    "backbone",
    "image_size",
    "exemplars_per_class",
    "memory",
    "weights_dir",
    "bit_depth",
)
# `--config` and `--set` can contain these flags of `learn`, which are not options of a method.
_SETTING_TYPES = {
    "method": str,
    "weights_dir": str,
    "bit_depth": int,
    "skip_unreadable": bool,
    "class_level": str,
    "distinct_labels": bool,
    "encoding": str,
    "path_column": str,
    "label_column": str,
    "image_directory": str,
}
_LABEL_FLAGS = tuple(name for name in _SETTING_TYPES if name not in _CLASSIFIER_FLAGS)


def run_command(directory: Path, arguments: argparse.Namespace) -> None:
    """Configure the process, load any plugins, and run `arguments.command` on a model."""
    compilation_cache.enable_compilation_cache()
    allocator.keep_freed_memory()
    orbax_io.hide_duplicate_errors()
    for source in arguments.plugins:
        plugins.load_plugin(source)
    options = _read_overrides(directory, arguments) if arguments.command == "learn" else None
    keywords = {name: getattr(arguments, name, None) for name in _CLASSIFIER_FLAGS}
    classifier = Classifier(directory, options=options, **keywords)
    with progress.enable_progress_bars(), warnings.catch_warnings():
        # Pillow warns about large images and malformed tags, which the user need not fix.
        warnings.filterwarnings("ignore", module="PIL")
        _COMMANDS[arguments.command](classifier, arguments)


def _read_overrides(directory: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the options in `--set` and `--config`, and set their flags in `arguments`.

    The command line takes precedence over `--config`.
    """
    # These import every recipe, which only `learn` needs.
    from jaxinc.classifier.method_options import find_shadowed_options
    from jaxinc.recipes import parsing

    config = {} if arguments.config is None else parsing.read_config(arguments.config)
    assignments = parsing.parse_assignments(arguments.assignments)
    if "plugin" in config | assignments:
        raise InputError("--config and --set cannot load a plugin. Pass it as --plugin.")
    flags = {
        name: value
        for name in (*_CLASSIFIER_FLAGS, *_LABEL_FLAGS)
        if (value := getattr(arguments, name)) is not None and value is not False
    }
    values_by_name = {name: config[name] for name in config if name not in flags} | assignments
    for name, value_type in _SETTING_TYPES.items():
        if name not in values_by_name:
            continue
        if (value := _get_single_value(name, values_by_name.pop(name))) is None:
            continue
        with translate_validation_errors(name):
            value = get_type_adapter(value_type).validate_python(value)
        if flags.get(name, value) != value:
            raise InputError(f"--{name} is {flags[name]}, but --set has {value}. Pass only one.")
        setattr(arguments, name, value)

    option_flags = {name: value for name, value in flags.items() if name not in _SETTING_TYPES}
    overrides = {name: values[0] for name, values in values_by_name.items()} | option_flags
    priority_names = overrides.keys() & {*flags, *assignments}
    shadowed = find_shadowed_options(directory, arguments.method, overrides, priority_names)
    return {
        name: _get_single_value(name, values)
        for name, values in values_by_name.items()
        if name not in shadowed
    }


def _get_single_value(name: str, values: list[Any]) -> Any:
    if len(values) != 1:
        raise InputError(
            f"jaxinc learn trains one model, so {name} must have one value; got {values}. Only an "
            "experiment can sweep over several."
        )
    return values[0]


def _run_learn(classifier: Classifier, arguments: argparse.Namespace) -> None:
    label_options = {name: getattr(arguments, name) for name in _LABEL_FLAGS}
    output.print_learn_result(classifier.learn(arguments.paths, arguments.label, **label_options))


def _run_predict(classifier: Classifier, arguments: argparse.Namespace) -> None:
    rows = classifier.predict_each(arguments.paths, top=arguments.top, readout=arguments.readout)
    error_count = 0

    def iterate_predictions() -> Iterator[Prediction]:
        nonlocal error_count
        for row in rows:
            error_count += row.error is not None
            yield row

    output.print_predictions(iterate_predictions(), arguments.format)
    if error_count:
        sys.stdout.flush()
        raise InputError(f"Cannot read {error_count} of the images. Their rows have the reasons.")


def _run_evaluate(classifier: Classifier, arguments: argparse.Namespace) -> None:
    result = classifier.evaluate(
        arguments.paths,
        arguments.label,
        mistakes=arguments.mistakes,
        readout=arguments.readout,
        report=arguments.report,
        **{name: getattr(arguments, name) for name in _LABEL_FLAGS},
    )
    (output.print_json if arguments.format == "json" else output.print_evaluation)(result)
    output.print_warnings(result.warnings, result.skipped)
    if arguments.report:
        output.print_message(f"Wrote {arguments.report}.")


def _run_forget(classifier: Classifier, arguments: argparse.Namespace) -> None:
    classifier.forget(arguments.classes)
    names = ", ".join(map(repr, arguments.classes))
    output.print_message(f"Forgot {names}. {_describe_class_count(arguments.model)}")


def _run_merge(classifier: Classifier, arguments: argparse.Namespace) -> None:
    input_paths = [os.path.realpath(resolve_path(path)) for path in arguments.paths]
    is_input = os.path.realpath(classifier.folder) in input_paths
    if model_info.contains_model(classifier.folder) and not is_input:
        raise InputError(
            f"{arguments.model} is a model already. Pass a new directory as OUT or, to add to that "
            "model, also list it as a MODEL."
        )
    merge_warnings = classifier.merge(
        *arguments.paths,
        distinct_labels=arguments.distinct_labels,
        assume_disjoint=arguments.assume_disjoint,
    )
    output.print_warnings(merge_warnings)
    output.print_message(f"Merged. {_describe_class_count(arguments.model)}")


def _run_copy(classifier: Classifier, arguments: argparse.Namespace) -> None:
    output.print_warnings(classifier.copy(arguments.destination))
    output.print_message(f"Copied. {_describe_class_count(arguments.destination)}")


def _run_export(classifier: Classifier, arguments: argparse.Namespace) -> None:
    classifier.export(arguments.file, readout=arguments.readout)
    megabytes = resolve_path(arguments.file).stat().st_size / 1e6
    output.print_message(f"Wrote {arguments.file}, {megabytes:.1f} MB.")


def _describe_class_count(model_path: str) -> str:
    class_count = len(model_info.read_info(resolve_path(model_path)).classes)
    return f"{model_path} has {text.format_count(class_count, 'class')}."


_COMMANDS: dict[str, Callable[[Classifier, argparse.Namespace], None]] = {
    "learn": _run_learn,
    "predict": _run_predict,
    "evaluate": _run_evaluate,
    "forget": _run_forget,
    "merge": _run_merge,
    "copy": _run_copy,
    "export": _run_export,
}

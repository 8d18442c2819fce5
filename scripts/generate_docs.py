"""Regenerate the table of methods and the API reference in the manual, from the source.

python -m scripts.generate_docs
"""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxinc.cli.methods import list_capability_rows
from jaxinc.recipes import RECIPES
from jaxinc.recipes.describe import describe_method

_DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
_SECTIONS = {
    "Learning and editing": "init learn forget merge",
    "Inference": "predict scores assess evaluate build_predictor Predictor",
    "Storage": "save restore export FeatureCache Snapshots",
    "Data": "Task read_images stream_images",
    "Configuration": "Method State Recipe Shift Zoom Memory Budget CustomBackbone Preprocessing",
    "Hardware": "ExecutionConfig join_processes keep_freed_memory",
    "Classifier": "Classifier",
    "Plugins": (
        "load_plugin register_learner register_readout register_recipe register_backbone "
        "BackboneSpec register_architecture ArchitectureSpec check_method"
    ),
    "Extension interfaces": (
        "Learner TrainingInputs TrainedVariables TrainingPhase Program TaskContext Readout "
        "ReadoutInputs OutputLayout"
    ),
}
_METHODS_BY_CLASS = {
    "Classifier": "learn predict predict_each evaluate info forget merge copy export load",
    "Predictor": "apply predict",
    "Snapshots": "clear",
    "Learner": "train build_forward select_exemplars",
    "TrainingInputs": "run_phase",
    "TaskContext": "train train_with_teacher create_next_phase",
    "Readout": "fit build_params compute_scores compute_novelty forget merge",
}
# These are abstract or created by the library, so their constructors are not documented.
_RESULT_CLASSES = (
    *("State", "Predictor", "Learner", "TrainingInputs", "TaskContext", "Readout"),
    *("ReadoutInputs", "OutputLayout"),
)
# The names that `jaxinc` does not export, by their module.
_OTHER_NAMES = {
    "jaxinc.testing": "check_method",
    "jaxinc.core.learner": "TrainingInputs TrainedVariables",
    "jaxinc.training.phase": "TrainingPhase",
    "jaxinc.runtime.execution": "Program",
    "jaxinc.learners": "TaskContext",
    "jaxinc.core.readout": "ReadoutInputs",
    "jaxinc.core.outputs": "OutputLayout",
}
_MAX_LINE_LENGTH = 100


def render_pages() -> dict[Path, str]:
    """Return the text of each page, with its generated block replaced."""
    blocks = {"api.md": render_reference(), "methods.md": render_method_table()}
    pages = {}
    for name, block in blocks.items():
        head, marker, rest = re.split(
            "(<!-- generated -->\n)", (_DOCS_DIRECTORY / name).read_text("utf-8")
        )
        pages[_DOCS_DIRECTORY / name] = f"{head}{marker}{block}\n{rest[rest.index('<!-- end') :]}"
    return pages


def render_method_table() -> str:
    """Return the capabilities and the default readout of each built-in method."""
    names = [name for name, recipe in RECIPES.items() if recipe.__module__.startswith("jaxinc.")]
    descriptions = [describe_method(name) for name in names]
    rows = [
        {
            **row,
            "method": f"`{description.name}`",
            "default readout": f"`{description.capabilities.readouts[0]}`",
        }
        for row, description in zip(list_capability_rows(descriptions), descriptions, strict=True)
    ]
    lines = [map(str.capitalize, rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def render_reference() -> str:
    """Return the signature and docstring of every public name, by section."""
    modules = {name: module for module, names in _OTHER_NAMES.items() for name in names.split()}
    parts = []
    for title, names in _SECTIONS.items():
        parts.append(f"## {title}")
        for name in names.split():
            value = getattr(importlib.import_module(modules.get(name, "jaxinc")), name)
            parts += _describe_object(f"{modules[name]}.{name}" if name in modules else name, value)
            for method_name in _METHODS_BY_CLASS.get(name, "").split():
                parts += _describe_object(f"{name}.{method_name}", getattr(value, method_name))
    return "\n\n".join(parts)


def _describe_object(name: str, value: Any) -> Iterator[str]:
    docstring = re.split(r"\n\nExamples?:", inspect.getdoc(value) or "")[0]
    signature = "" if value.__name__ in _RESULT_CLASSES else _format_signature(value)
    header = textwrap.fill(name + signature, _MAX_LINE_LENGTH, subsequent_indent=" " * 8)
    header = header.replace("\N{NO-BREAK SPACE}", " ")
    yield f"### `{name}`"
    yield f"```text\n{header}\n\n{textwrap.indent(docstring, ' ' * 4)}\n```"


def _format_signature(value: Any) -> str:
    """Return the signature without module paths. Only the spaces between parameters can wrap."""
    signature = inspect.signature(value)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "self"]
    text = str(signature.replace(parameters=parameters))
    text = re.sub(r"Annotated\[([\w.]+), \w+\(.*?\)\]", r"\1", text)
    text = re.sub(r"\b(?:[a-z_]\w*\.)+(?=[A-Za-z])|<class '|'>", "", text)
    text = re.sub(r"(?<== )(\w+)\(mean=.*?'\)", r"\1()", text)  # the default `Preprocessing`
    if inspect.isclass(value):
        text = text.removesuffix(" -> None")
    return re.sub(r"(?<!,) | (?![*\w]+[:,])", "\N{NO-BREAK SPACE}", text)


def main() -> None:
    for path, text in render_pages().items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()

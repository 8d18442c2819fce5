"""The version of a method's source code, which tells a stored run from one with newer code."""

import ast
import functools
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

import jaxinc
from jaxinc.core.method import Method
from jaxinc.nn.backbones.catalog import BACKBONES
from jaxinc.utils import hashing

_PACKAGE_DIRECTORY = Path(jaxinc.__file__).parent
# From these packages, only the modules that a method's classes import are hashed.
_METHOD_PACKAGES = ("learners", "readouts")
# These cannot change a result, or change only what `run.json` stores as the method.
_EXCLUDED_PATHS = (
    *("classifier", "cli", "exporters", "recipes", "report", "runner", "testing"),
    *("data/labels/tables.py", "storage/model_info.py"),
)


def compute_method_version(method: Method) -> str:
    """Hash the source files of the method's parts, of their imports, and of the shared packages.

    A hash also covers editable installs, git URLs and plugins, whose version number stays the same.
    A recipe function is not hashed, since a run stores and compares the method that it returns.
    """
    skipped = [_PACKAGE_DIRECTORY / path for path in (*_METHOD_PACKAGES, *_EXCLUDED_PATHS)]
    files = set(_PACKAGE_DIRECTORY.rglob("*.py"))
    files -= {file for path in skipped for file in (path, *path.rglob("*.py"))}
    classes = [base for part in (method.learner, *method.readouts) for base in type(part).__mro__]
    if spec := BACKBONES.get(method.learner.backbone.name):
        classes.append(type(spec.module))  # A plugin may define it.
    pending = list({cls.__module__ for cls in classes} - sys.stdlib_module_names)
    while pending:
        if (file := _get_source_file(name := pending.pop())) and file not in files:
            files.add(file)
            pending += _find_method_imports(name, file)
    return hashing.hash_tree(sorted(map(_hash_source, files)))[:16]


def _get_source_file(module_name: str) -> Path | None:
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return Path(file) if file and file.endswith(".py") and Path(file).is_file() else None


@functools.cache
def _hash_source(file: Path) -> str:
    """Hash a file once, since a running process keeps the code that it imported."""
    return hashing.hash_tree(file.read_bytes().replace(b"\r\n", b"\n"))


def _find_method_imports(module_name: str, file: Path) -> Iterator[str]:
    """Yield the imported modules that are jaxinc's method code, or a plugin's helper modules."""
    prefixes = tuple(f"jaxinc.{package}." for package in _METHOD_PACKAGES)
    top_level = module_name.partition(".")[0]
    for name in _list_imports(file, sys.modules[module_name].__package__):
        if not (imported := _get_source_file(name)):
            continue
        is_helper = name.partition(".")[0] == top_level or imported.parent == file.parent
        if name.startswith(prefixes) or (is_helper and top_level != "jaxinc"):
            yield name


def _list_imports(file: Path, package: str | None) -> Iterator[str]:
    """Yield every absolute name that the file imports. Some are not modules."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))

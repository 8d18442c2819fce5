"""Importing the modules that register third-party learners, readouts, recipes and backbones."""

import functools
import importlib
import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

from jaxinc.utils import hashing
from jaxinc.utils.errors import InputError

ENTRY_POINT_GROUP = "jaxinc.plugins"


def load_plugin(source: str | os.PathLike[str]) -> ModuleType:
    """Import a plugin, which runs its `register_*` calls. A repeated call has no effect.

    Args:
        source: The path of a `.py` file, or the name of an importable module.

    Returns:
        The imported module.

    Raises:
        InputError: If the file or module does not exist. Errors in its code propagate unchanged.
    """
    source = os.fspath(source)
    if source.endswith(".py") or os.sep in source:
        return _import_file(Path(os.path.realpath(os.path.expanduser(source))))  # noqa: PTH111
    message = f"plugin must be a .py file or an importable module; got {source!r}."
    if not all(part.isidentifier() for part in source.split(".")):
        raise InputError(message)
    try:
        return _import_module_once(source)
    except ModuleNotFoundError as error:
        if f"{source}.".startswith(f"{error.name}."):
            raise InputError(f"{message} Install it, or pass the path of its file.") from None
        raise


@functools.cache
def load_installed_plugins() -> None:
    """Import every module in the entry-point group, once per process.

    Raises:
        InputError: If one fails to import. The message names its distribution.
    """
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        if entry_point.module in sys.modules:  # It may be the module that is being imported.
            continue
        try:
            _import_module_once(entry_point.module)
        except Exception as error:
            distribution = entry_point.dist.name if entry_point.dist else entry_point.name
            raise InputError(
                f"The installed plugin {entry_point.value} failed to import "
                f"({type(error).__name__}: {error}). Upgrade or uninstall {distribution}."
            ) from error


def _find_imported_module(file: str | Path) -> ModuleType | None:
    """Return the module that was imported from `file`, under any name."""
    path = os.path.realpath(file)
    for module in list(sys.modules.values()):
        origin = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        # Comparing names first avoids resolving the path of every module.
        if origin and origin.endswith(Path(file).name) and os.path.realpath(origin) == path:
            return module
    return None


def _import_module_once(name: str) -> ModuleType:
    """Import `name`, unless its file was loaded by path, which would register everything twice."""
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    imported = _find_imported_module(spec.origin) if spec and spec.origin else None
    return imported or importlib.import_module(name)


def _import_file(file: Path) -> ModuleType:
    if file.suffix != ".py" or not file.is_file():
        raise InputError(f"plugin must be an existing .py file; got {str(file)!r}.")
    if module := _find_imported_module(file):
        return module
    # A unique name, so that a file such as json.py shadows nothing.
    name = f"jaxinc_plugin_{hashing.hash_to_uint64(str(file)):016x}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    # As for a script, modules beside the file are importable. They rank after installed ones.
    sys.path.append(str(file.parent))
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module

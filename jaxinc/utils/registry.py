"""The name-to-entry mapping behind every `register_*` function."""

import importlib
import re
from collections.abc import Iterator, Mapping

from jaxinc.utils import plugins
from jaxinc.utils.errors import InputError, UnregisteredNameError

# Names appear in flags, comma-separated lists, directory names and checkpoint keys.
_NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


class Registry[Entry](Mapping[str, Entry]):
    """A read-only mapping that `register` extends.

    Built-in entries are imported on first use. Installed plugins are imported when a name is
    missing or all names are listed; which modules those are never depends on the name.

    Args:
        category: What the entries are, for error messages, such as "learner".
        builtin_module: The module whose import registers the built-in entries.
    """

    def __init__(self, category: str, builtin_module: str | None = None) -> None:
        self.category, self._builtin_module = category, builtin_module
        self._entries: dict[str, Entry] = {}

    def register(self, name: str, entry: Entry) -> Entry:
        """Add `entry` as `name`, and return it.

        Raises:
            InputError: If `name` is invalid or already registered.
        """
        self._load_builtins()
        if not isinstance(name, str) or not _NAME_PATTERN.fullmatch(name):
            raise InputError(
                f"A {self.category} name must be a letter followed by up to 63 letters, digits, _ "
                f"or -; got {name!r}."
            )
        if name in self._entries:
            raise InputError(
                f"The {self.category} {name!r} is already registered. Choose another name."
            )
        self._entries[name] = entry
        return entry

    def unregister(self, name: str) -> None:
        """Remove `name`, so that a test or a notebook can register it again."""
        self._entries.pop(name, None)

    def lookup(self, name: str) -> Entry:
        """Return the entry registered as `name`.

        Raises:
            UnregisteredNameError: If there is none. The message lists the registered names.
        """
        if name not in self:
            message = (
                f"Unknown {self.category} {name!r}. Choose from {', '.join(self)}, or load the "
                "plugin that registers it."
            )
            raise UnregisteredNameError(message, self.category, name)
        return self[name]

    def __getitem__(self, name: str) -> Entry:
        self._load_builtins()
        if name not in self._entries:
            plugins.load_installed_plugins()
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        self._load_builtins()
        plugins.load_installed_plugins()
        return iter(list(self._entries))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _load_builtins(self) -> None:
        if self._builtin_module:
            importlib.import_module(self._builtin_module)

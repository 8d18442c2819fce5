import sys

import pytest

from jaxinc.utils.errors import InputError, UnregisteredNameError
from jaxinc.utils.registry import Registry


@pytest.fixture
def registry():
    (registry := Registry("widget")).register("first", 1)
    return registry


def test_entries_are_listed_in_registration_order(registry):
    assert registry.register("another", 2) == 2
    assert list(registry.items()) == [("first", 1), ("another", 2)]
    assert (len(registry), registry.lookup("first"), registry.get("absent")) == (2, 1, None)


def test_duplicate_name_is_rejected_until_unregistered(registry):
    with pytest.raises(InputError, match="widget 'first' is already registered"):
        registry.register("first", 2)
    assert registry["first"] == 1
    registry.unregister("first")
    assert registry.register("first", 2) == registry["first"] == 2


@pytest.mark.parametrize("name", ["", "1st", "a b", "a,b", "../a", "a.b", "a\n", "a" * 65, None])
def test_invalid_name_is_rejected(registry, name):
    with pytest.raises(InputError, match="widget name must be"):
        registry.register(name, 2)


def test_lookup_error_has_category_name_and_choices(registry):
    with pytest.raises(UnregisteredNameError, match="Choose from first") as raised:
        registry.lookup("absent")
    assert (raised.value.category, raised.value.name) == ("widget", "absent")


def test_builtin_module_is_imported_on_first_use(tmp_path, monkeypatch):
    (tmp_path / "widget_builtins.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    registry = Registry("widget", "widget_builtins")
    assert "widget_builtins" not in sys.modules
    assert "absent" not in registry
    assert sys.modules.pop("widget_builtins")

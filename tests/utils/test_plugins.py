import json
import sys
from types import SimpleNamespace

import pytest

from jaxinc.utils import plugins
from jaxinc.utils.errors import InputError
from jaxinc.utils.registry import Registry

PLUGIN_SOURCE = "from plugin_host import WIDGETS\nWIDGETS.register('added', 1)\n"


@pytest.fixture(autouse=True)
def registry(tmp_path, monkeypatch):
    """A registry that plugins can import. The import state is restored after the test."""
    registry = Registry("widget")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "plugin_host", SimpleNamespace(WIDGETS=registry))
    original_modules = set(sys.modules)
    plugins.load_installed_plugins.cache_clear()
    yield registry
    plugins.load_installed_plugins.cache_clear()
    for name in set(sys.modules) - original_modules:
        if str(tmp_path) in (getattr(sys.modules[name], "__file__", None) or ""):
            del sys.modules[name]


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    def install_distribution(source):
        (metadata_directory := tmp_path / "my_widgets-1.0.dist-info").mkdir()
        (metadata_directory / "METADATA").write_text("Name: my-widgets\nVersion: 1.0\n")
        (metadata_directory / "entry_points.txt").write_text("[jaxinc.plugins]\nw = my_widgets\n")
        (tmp_path / "my_widgets.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    return install_distribution


def test_entry_point_is_imported_only_when_a_name_is_missing(registry, install_plugin):
    install_plugin(PLUGIN_SOURCE)
    registry.register("builtin", 0)
    assert registry["builtin"] == 0 and "my_widgets" not in sys.modules
    assert registry.lookup("added") == 1


def test_listing_includes_entry_point_plugins(registry, install_plugin):
    install_plugin(PLUGIN_SOURCE)
    assert list(registry) == ["added"]


def test_entry_point_plugin_may_query_the_registry_during_import(registry, install_plugin):
    install_plugin(f"{PLUGIN_SOURCE}assert list(WIDGETS) == ['added']\n")
    assert registry.lookup("added") == 1


def test_broken_entry_point_error_names_its_distribution(registry, install_plugin):
    install_plugin("1 / 0")
    with pytest.raises(InputError, match=r"ZeroDivisionError.*uninstall my-widgets"):
        registry.lookup("added")


def test_plugin_is_imported_once_by_name_and_by_path(registry, install_plugin, tmp_path):
    install_plugin(PLUGIN_SOURCE)
    assert plugins.load_plugin("my_widgets") is plugins.load_plugin(tmp_path / "my_widgets.py")
    assert list(registry) == ["added"]


def test_installed_plugin_loaded_by_path_first_is_imported_once(registry, install_plugin, tmp_path):
    install_plugin(PLUGIN_SOURCE)
    plugins.load_plugin(tmp_path / "my_widgets.py")
    assert list(registry) == ["added"]


def test_file_plugin_imports_siblings_and_shadows_no_module(registry, tmp_path):
    (tmp_path / "widget_sibling.py").write_text(PLUGIN_SOURCE)
    (file := tmp_path / "json.py").write_text("import widget_sibling")
    assert plugins.load_plugin(file) is plugins.load_plugin(str(file))
    assert registry["added"] == 1 and sys.modules["json"] is json


def test_file_plugin_can_be_loaded_again_after_an_error(registry, tmp_path):
    (file := tmp_path / "widgets.py").write_text("import absent_dependency")
    with pytest.raises(ModuleNotFoundError, match="absent_dependency"):
        plugins.load_plugin(file)
    file.write_text(PLUGIN_SOURCE)
    plugins.load_plugin(file)
    assert registry["added"] == 1


@pytest.mark.parametrize("source", ["absent.py", "absent/", "absent_module.child", "a b", "", ".a"])
def test_missing_plugin_is_rejected(source):
    with pytest.raises(InputError, match="plugin must be"):
        plugins.load_plugin(source)

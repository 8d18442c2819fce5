"""Intact checkpoints that require a plugin or a newer version."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys

import pytest

import jaxinc
from jaxinc import CheckpointError
from jaxinc.checkpoint import saving
from jaxinc.core.readout import READOUTS, Readout, register_readout
from jaxinc.storage import model_info
from tests.generated_images import COLOR_BACKBONE, create_classifier, read_directory_contents
from tests.storage.models import FROZEN_METHOD, IMAGES, create_task, edit_record, learn_state


@pytest.fixture(scope="module")
def state():
    return learn_state(create_task("a", 8))


@pytest.fixture(scope="module")
def saved_directory(state, tmp_path_factory):
    jaxinc.save(directory := tmp_path_factory.mktemp("saved"), FROZEN_METHOD, state)
    return directory


@pytest.fixture
def directory(saved_directory, tmp_path):
    return shutil.copytree(saved_directory, tmp_path / "model")


def get_restore_error(directory):
    with pytest.raises(CheckpointError) as raised:
        jaxinc.restore(directory, backbone=COLOR_BACKBONE)
    message = str(raised.value).replace(str(directory), "MODEL")
    assert "damage" not in message
    return message


@pytest.mark.parametrize(
    ("key", "category"),
    [
        ("method.network.kind", "learner"),
        ("method.readouts.0.kind", "readout"),
        ("method.network.backbone.name", "backbone"),
    ],
)
def test_unregistered_name_is_reported_as_missing_plugin(directory, key, category):
    edit_record(directory / "manifest.json", key, "third_party")
    expected = f"{category} 'third_party'.*--plugin or jaxinc.load_plugin, or upgrade jaxinc"
    assert re.search(expected, get_restore_error(directory))


@pytest.mark.parametrize("recipe", [jaxinc.recipes.finetune, jaxinc.recipes.columns])
def test_unregistered_architecture_is_reported_as_missing_plugin(tmp_path, recipe):
    jaxinc.save(tmp_path, method := recipe("resnet20"), jaxinc.init(method))
    edit_record(tmp_path / "manifest.json", "method.network.backbone.name", "third_party")
    assert re.search("'third_party'.*--plugin", get_restore_error(tmp_path))


@pytest.mark.parametrize(
    "kind", ["marker_module", "marker_module.Learner", "marker_module:Learner"]
)
@pytest.mark.parametrize("key", ["method.network.kind", "method.network.backbone.name"])
def test_loading_imports_no_module_that_the_model_names(
    directory, tmp_path, monkeypatch, key, kind
):
    (tmp_path / "marker_module.py").write_text("class Learner: pass")
    monkeypatch.syspath_prepend(tmp_path)
    edit_record(directory / "manifest.json", key, kind)
    assert repr(kind) in get_restore_error(directory)
    model_info.read_info(directory)
    assert "marker_module" not in sys.modules


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("added", 1, "unknown key 'added'"),
        ("steps.1.added", 1, "unknown key 'steps.1.added'"),
        ("steps.1.ledger.a.added", 1, "unknown key 'steps.1.ledger.a.added'"),
        ("method.added", 1, "unknown key 'method.added'"),
        ("method.network.added", 1, "unknown key 'method.network.added'"),
        ("method.network.backbone.added", 1, "backbone.added'"),
        ("method.readouts.0.added", 1, "unknown key 'method.readouts.0.added'"),
        ("method.memory", {"total": 5, "added": 1}, "Budget.added'"),
        ("method.readouts.0.rank", "adaptive", "unsupported value 'adaptive'"),
        ("method.readouts.0.kind", ["gaussian"], "list"),
        ("method.readouts", [], "readouts"),
        ("steps.1", {}, "missing key 'tasks'"),
    ],
)
def test_unknown_key_or_value_is_reported_as_newer_version(directory, key, value, expected):
    edit_record(directory / "manifest.json", key, value)
    message = get_restore_error(directory)
    assert expected in message and "newer jaxinc or plugin version" in message


def test_info_reports_unknown_structure_as_newer_version(directory):
    edit_record(directory / "manifest.json", "folders", [])
    with pytest.raises(CheckpointError, match="newer jaxinc"):
        model_info.read_info(directory)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [("method.network.kind", "third_party", "--plugin"), ("added", "shared/9", "unknown key")],
)
def test_failed_open_or_save_changes_nothing(directory, state, key, value, expected):
    edit_record(directory / "manifest.json", key, value)
    shutil.copytree(directory / "shared/1", directory / "shared/9")
    (directory / "manifest.json.unfinished").write_text("{")
    original_contents = read_directory_contents(directory)
    for operation in (
        lambda: jaxinc.save(directory, FROZEN_METHOD, state, replace=True),
        lambda: create_classifier(directory).learn(IMAGES),
        lambda: create_classifier(directory).forget("a"),
    ):
        with pytest.raises(CheckpointError, match=expected):
            operation()
    with pytest.raises(ZeroDivisionError), saving.lock_for_writing(directory):
        raise ZeroDivisionError
    assert read_directory_contents(directory) == original_contents


def test_info_describes_plugin_model_without_plugin_jax_or_pydantic(tmp_path):
    @register_readout("third_party")
    class ThirdPartyReadout(Readout):
        required_outputs = frozenset({"pooled"})
        name = "display_name"

        def compute_scores(self, params, outputs):
            return outputs["pooled"][:, :1]

    try:
        method = dataclasses.replace(FROZEN_METHOD, readouts=(ThirdPartyReadout(),), name="mine")
        jaxinc.save(tmp_path, method, learn_state(create_task("a", 8), method=method))
        assert jaxinc.restore(tmp_path, backbone=COLOR_BACKBONE)[0] == method
    finally:
        READOUTS.unregister("third_party")
    assert "readout 'third_party'" in get_restore_error(tmp_path)
    program = (
        "import json, pathlib, sys; sys.modules.update(jax=None, pydantic=None);"
        "from jaxinc.storage.model_info import read_info;"
        "print(json.dumps(vars(read_info(pathlib.Path(sys.argv[1])))))"
    )
    info = json.loads(subprocess.check_output([sys.executable, "-c", program, tmp_path]))
    expected = {"method": "mine", "readouts": ["display_name"], "classes": {"a": 3}}
    assert {key: info[key] for key in expected} == expected

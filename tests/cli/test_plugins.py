import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from jaxinc.core.readout import READOUTS
from jaxinc.recipes import RECIPES
from tests.generated_images import read_directory_contents

PLUGIN_SOURCE = '''
import numpy as np

import jaxinc
from jaxinc import learners, recipes


@jaxinc.register_readout("nearest_mean")
class NearestMean(jaxinc.Readout):
    scale: float = 1.0
    required_outputs = frozenset({"pooled"})

    def fit(self, stored, inputs, key):
        pooled = inputs.outputs["pooled"]
        means = [pooled[inputs.labels == label].mean(axis=0) for label in np.unique(inputs.labels)]
        return {"means": np.array([*stored.get("means", []), *means])}

    def compute_scores(self, params, outputs):
        differences = outputs["pooled"][:, None] - params["means"][None]
        return -self.scale * (differences**2).sum(axis=-1)


@jaxinc.register_recipe("nearest", recipes.FrozenBackboneOptions)
def nearest(options):
    """The nearest mean by Euclidean distance."""
    return jaxinc.Method(learners.Frozen(options.create_backbone()), [NearestMean()])
'''
PLUGIN_FLAG = "--plugin=nearest.py"


def unload_plugin():
    """Restore the state of a process that has not imported the plugin."""
    if recipe := RECIPES.get("nearest"):
        del sys.modules[recipe.__module__]
    RECIPES.unregister("nearest")
    READOUTS.unregister("nearest_mean")


@pytest.fixture
def run_without_loaded_plugin(run_command, monkeypatch):
    """Like `run_command`, but each command must load nearest.py itself."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("nearest.py").write_text(PLUGIN_SOURCE)

    def run(*arguments, **keywords):
        try:
            return run_command(*arguments, **keywords)
        finally:
            unload_plugin()

    return run


def test_plugin_method_supports_every_command(run_without_loaded_plugin):
    run = run_without_loaded_plugin
    assert "The nearest mean by Euclidean distance." in run(f"methods {PLUGIN_FLAG}").out
    assert "nearest_mean.scale" in run(f"methods nearest {PLUGIN_FLAG}").out
    model_flags = "--method=nearest --image_size=32 --set scale=0.5"
    run(f"learn model images/cat --label=cat {model_flags} {PLUGIN_FLAG}")
    run(f"learn model images/dog --label=dog {PLUGIN_FLAG} --plugin=json")
    assert "Accuracy: 100.0% on 8 images" in run(f"evaluate model images {PLUGIN_FLAG}").out

    run(f"copy model copy {PLUGIN_FLAG}")
    info = json.loads(run("info copy --format=json").out)
    assert (info["method"], info["backbone"]) == ("nearest", "tiny")
    assert (info["readouts"], info["classes"]) == (["nearest_mean"], {"cat": 4, "dog": 4})

    row = json.loads(run(f"predict copy images/dog/0.jpg --format=jsonl {PLUGIN_FLAG}").out)
    assert (row["label"], row["known"]) == ("dog", None)
    run(f"export copy model.jax {PLUGIN_FLAG}")
    exported = jax.export.deserialize(bytearray(Path("model.jax").read_bytes()))
    result = exported.call(np.asarray(Image.open("images/dog/0.jpg"))[None])
    assert result["probabilities"][0, 1] == pytest.approx(row["probability"], abs=0.01)


def test_missing_plugin_is_reported_and_model_is_unchanged(run_without_loaded_plugin, tmp_path):
    run = run_without_loaded_plugin
    run(f"learn model images/cat --label=cat --method=nearest --image_size=32 {PLUGIN_FLAG}")
    contents = read_directory_contents(tmp_path)
    for command_line in (
        "learn model images",
        "predict model images",
        "evaluate model images",
        "forget model cat",
        "merge merged model",
        "copy model copy",
        "export model model.jax",
    ):
        message = run(command_line, expected_status=1).err
        assert "'nearest_mean'" in message and "--plugin" in message and "damaged" not in message
        assert read_directory_contents(tmp_path) == contents


def test_config_file_cannot_load_plugin(run_command):
    Path("marker.py").write_text("open('imported', 'w').close()")
    Path("options.toml").write_text('plugin = "marker.py"')
    message = run_command("learn model images --config=options.toml", expected_status=1).err
    assert "cannot load a plugin" in message
    assert not Path("imported").exists() and not Path("model").exists()

import jax
import numpy as np
import pytest

import jaxinc
from jaxinc import CheckpointError, InputError
from jaxinc.checkpoint import manifest, saving
from jaxinc.storage import orbax_io
from tests.classifier.helpers import generate_classes, train_classifier
from tests.generated_images import create_classifier, generate_image, read_directory_contents


def test_forget_equals_never_learning(model, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXINC_CACHE", str(tmp_path / "cache"))
    image_hashes = set().union(*model.load()[1].image_index["bee"].list_fingerprints())
    model.forget("bee")
    expected = train_classifier(tmp_path / "expected", generate_classes("ant", "cat"))
    [part], [expected_part] = (list(m.folder.glob("*/*/")) for m in (model, expected))
    [digest] = manifest.read_manifest(expected.folder).part_paths
    trees = (orbax_io.read_tree(path, digest) for path in (part, expected_part))
    jax.tree.map(np.testing.assert_array_equal, *trees)
    manifest_text = (model.folder / "manifest.json").read_text()
    assert not any(value in manifest_text for value in ['"bee"', *image_hashes])
    assert not jaxinc.FeatureCache().file.exists()


def test_forget_with_unknown_class_changes_nothing(model):
    contents = read_directory_contents(model.folder)
    with pytest.raises(InputError, match="Did you mean 'bee'"):
        model.forget("ant", "bea")
    assert read_directory_contents(model.folder) == contents


def test_forgetting_every_class_leaves_an_empty_model(model):
    model.forget("bee", ["ant", "cat"])
    assert not list(model.folder.glob("*/*/"))
    with pytest.raises(InputError, match="no class"):
        model.predict(generate_image(0))
    assert model.learn(generate_classes("bee")).added == {"bee": 4}


def test_repeating_a_crashed_forget_deletes_orphaned_parts(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saving, "_delete_orphaned_parts", lambda *_: None)
        model.forget("bee")
    assert len(list(model.folder.glob("shared/*"))) == 2
    with pytest.raises(InputError, match="not learned"):
        model.forget("bee")
    assert len(list(model.folder.glob("shared/*"))) == 1


@pytest.mark.parametrize("file_name", ["notes.txt", "manifest.json", "run.json"])
def test_unrelated_directory_is_not_modified(reference_model, tmp_path, file_name):
    (tmp_path / file_name).write_text('{"name": "unrelated"}')
    contents, model = read_directory_contents(tmp_path), create_classifier(tmp_path)
    calls = {
        model.learn: generate_classes("ant"),
        model.merge: reference_model,
        model.forget: "ant",
    }
    for function, argument in calls.items():
        with pytest.raises(CheckpointError, match="not a jaxinc model"):
            function(argument)
    with pytest.raises(InputError, match="not an exported model"):
        reference_model.export(tmp_path / file_name)
    assert read_directory_contents(tmp_path) == contents


def test_export_into_model_directory_is_rejected(model):
    with pytest.raises(InputError, match="file must be outside the model"):
        model.export(model.folder / "copy.jax")

"""An exported file must return the predictions of the `Classifier` that wrote it."""

import json

import jax
import numpy as np
import pytest

import jaxinc
from jaxinc import ExecutionConfig, InputError, recipes
from tests.generated_images import COLOR_BACKBONE, generate_image
from tests.helpers import create_tiny_method

RECIPE = jaxinc.Recipe(1, 4, 0.01)
HEADS = create_tiny_method(RECIPE, width=4, exemplars_per_class="all", confidence=True)


def train_classifier(directory, **options):
    classifier = jaxinc.Classifier(directory / "model", **options)
    for labels in ((0, 1), (2, 3)):
        classifier.learn({f"../é{x}": [generate_image(x, n) for n in range(4)] for x in labels})
    return classifier


def assert_export_matches(classifier, directory, readout=None, image_sizes=((48, 40),)):
    path = directory / "model.jax"
    classifier.export(path, readout=readout)
    exported = jax.export.deserialize(bytearray(path.read_bytes()))
    for batch_size, image_size in enumerate(image_sizes, 1):
        images = np.stack([generate_image(label, 9, image_size) for label in range(batch_size)])
        outputs = exported.call(images)
        class_names = json.loads(np.asarray(outputs["class_names"]).tobytes())
        for index, prediction in enumerate(classifier.predict(images, top=9, readout=readout)):
            actual = dict(zip(class_names, outputs["probabilities"][index].tolist(), strict=True))
            expected = {entry.label: entry.probability for entry in prediction.top}
            assert actual == pytest.approx(expected, abs=5e-3)
            assert class_names[outputs["label"][index]] == prediction.label
            assert (outputs["known"][index] if "known" in outputs else None) == prediction.known


@pytest.fixture(scope="module")
def heads_classifier(tiny_weights, tmp_path_factory):
    directory = tmp_path_factory.mktemp("heads")
    return train_classifier(directory, method=HEADS, weights_dir=tiny_weights)


def test_exported_vit_accepts_any_batch_size_and_image_size(tiny_vit_weights, tmp_path):
    classifier = train_classifier(
        tmp_path, backbone="tiny_vit", image_size=32, weights_dir=tiny_vit_weights
    )
    assert_export_matches(classifier, tmp_path, image_sizes=[(20, 24), (90, 17), (130, 70)])


@pytest.mark.parametrize(
    ("name", "options"),
    [("frozen", {"mirror": True}), ("simplecil", {}), ("slda", {}), ("ranpac", {"width": 60})],
)
def test_frozen_method_export_matches_classifier(name, options, tmp_path):
    method = recipes.RECIPES[name]("custom", 32, **options)
    classifier = train_classifier(tmp_path, method=method, backbone=COLOR_BACKBONE)
    assert_export_matches(classifier, tmp_path)


@pytest.mark.parametrize(
    "readout", ["fc_all", "task_mean", "class_mean", "mean_mode", "confidence"]
)
def test_heads_readout_export_matches_classifier(readout, heads_classifier, tmp_path):
    assert_export_matches(heads_classifier, tmp_path, readout)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("columns", {"exemplars_per_class": 3}),
        ("icarl", {"pretrained": False}),
        ("bic", {"pretrained": False}),
        ("packnet", {"pretrained": False}),
    ],
)
def test_end_to_end_method_export_matches_classifier(name, options, tmp_path):
    method = recipes.RECIPES[name]("tiny", recipe=RECIPE, **options)
    assert_export_matches(train_classifier(tmp_path, method=method), tmp_path)


def test_export_is_independent_of_cached_execution_config(heads_classifier, tmp_path):
    (method, state), path = heads_classifier.load(), tmp_path / "model.jax"
    images = np.asarray(generate_image(0, 9, state.image_shape[::-1]))[None]
    jaxinc.scores(method, state, images, "max_logit", execution=ExecutionConfig(False, "bfloat16"))
    jaxinc.export(path, method, state, "max_logit")
    actual = jax.export.deserialize(bytearray(path.read_bytes())).call(images)["probabilities"]
    predictor = jaxinc.build_predictor(method, state, "max_logit", execution=ExecutionConfig())
    np.testing.assert_allclose(actual, predictor.predict(images)["probabilities"], atol=1e-4)


def test_task_given_readout_error(heads_classifier, tmp_path):
    with pytest.raises(InputError, match="Choose the readout from gaussian") as error:
        heads_classifier.export(tmp_path / "model.jax", readout="task_given")
    assert str(error.value).count("task_given") == 1
    assert not any(tmp_path.iterdir())

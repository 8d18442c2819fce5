"""Models and runs in format 3, with the scores that its last release computed from them.

The archive contains a two-task model of every method, one with an adapter, one with a custom
backbone, a `Classifier` model with its image files, and three interrupted runs.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import jaxinc
from experiments import custom, digits
from jaxinc.cli.experiment import main
from jaxinc.nn.backbones import weights
from jaxinc.nn.backbones.catalog import BACKBONES
from jaxinc.nn.backbones.vit import ViT
from jaxinc.storage import model_info
from tests import reference, tiny_imagenet
from tests.generated_images import COLOR_BACKBONE, create_classifier, generate_image

LABELS = np.arange(30) % 5
NOISE = np.random.RandomState(0).randint(0, 100, (30, 8, 8, 3))
IMAGES = (NOISE + 35 * LABELS[:, None, None, None]).astype(np.uint8)
METHOD_NAMES = [
    *("frozen", "simplecil", "slda", "ranpac", "heads", "heads_confidence", "columns"),
    *(
        "columns_no_lateral",
        "finetune",
        "replay",
        "joint",
        "lwf",
        "icarl",
        "eeil",
        "bic",
        "packnet",
    ),
]
METHOD_BY_MODEL = {name: name for name in METHOD_NAMES}
METHOD_BY_MODEL |= {"adapter": "ranpac", "custom_backbone": "frozen"}


@pytest.fixture(scope="module")
def unpacked_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_3")
    shutil.unpack_archive(reference.FIXTURES / "format_3.tar.xz", directory, filter="data")
    shapes = {
        name: [size if size % 384 else size // 6 for size in shape]
        for name, shape in reference.read_torch_shapes("vit_small").items()
    }
    safetensors.numpy.save_file(
        reference.generate_seeded_weights(shapes), directory / "vit.safetensors"
    )
    return directory


@pytest.fixture(autouse=True)
def enter_unpacked_directory(unpacked_directory, tiny_weights, monkeypatch):
    def get_weights_file(repository, _revision):
        return (
            Path("vit.safetensors") if "vit" in repository else tiny_weights / weights.WEIGHTS_FILE
        )

    monkeypatch.chdir(unpacked_directory)
    monkeypatch.setattr(weights, "download_weights", get_weights_file)
    BACKBONES.register("narrow_vit", BACKBONES["vit_small"]._replace(module=ViT(64, 2)))
    yield
    BACKBONES.unregister("narrow_vit")


def restore_model(directory, name):
    return jaxinc.restore(
        directory, backbone=COLOR_BACKBONE if name in ("slda", "custom_backbone") else None
    )


@pytest.mark.parametrize("name", METHOD_BY_MODEL)
def test_stored_model_gives_stored_scores(name, tmp_path):
    jaxinc.save(tmp_path, *restore_model(f"models/{name}", name))
    method, state = restore_model(tmp_path, name)
    expected_scores = json.loads(Path("scores.json").read_text())[name]
    assert state.class_names == tuple("abcd")
    assert [readout.name for readout in method.readouts] == list(expected_scores)
    assert method.name == METHOD_BY_MODEL[name]
    for directory in (Path("models", name), tmp_path):
        info = model_info.read_info(directory)
        assert (info.method, info.readouts) == (method.name, tuple(expected_scores))
    for readout, expected in expected_scores.items():
        options = {"given_task": [0, 0, 1, 1, 1]} if readout == "task_given" else {}
        scores = jaxinc.scores(method, state, IMAGES[:5], readout, **options)
        np.testing.assert_allclose(scores, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("experiment", [digits, custom, tiny_imagenet])
def test_interrupted_run_resumes_to_stored_metrics(experiment, tmp_path, monkeypatch, capsys):
    name, data_directory = experiment.EXPERIMENT.name, Path("data").absolute()
    expected = json.loads(Path("run_figures.json").read_text())[name]
    shutil.copytree("runs", tmp_path / "runs")
    monkeypatch.chdir(tmp_path)
    flags = [f"--data_dir={data_directory}", "--increments=2"]
    if experiment is not tiny_imagenet:
        flags += ["--method=simplecil", "--backbone=tiny", "--image_size=32"]
    if experiment is custom:  # These flags select the decoding of format 3.
        flags += ["--class_level=top", "--bit_depth=16"]
    main(experiment.EXPERIMENT, flags)
    assert "Resuming after task 1" in capsys.readouterr().out
    (results_file,) = Path("runs").glob("*/results.json")
    assert json.loads(results_file.read_text())["readouts"] == expected


def test_stored_model_recognizes_images_that_now_decode_differently(tmp_path):
    model = create_classifier(shutil.copytree("photo_model", tmp_path / "model"))
    expected = json.loads(Path("photo_predictions.json").read_text())
    for row in model.predict(list(expected)):
        assert [row.label, row.probability] == pytest.approx(expected[row.path], abs=1e-4)
    assert "learned from 16 images" in model.evaluate("data/test").warnings[0]
    assert model.learn("data/test").repeated == 16
    pil_images = [Image.open(file) for file in sorted(Path("data/test/a").iterdir())]
    assert model.learn({"a": pil_images, "e": Image.open("data/train/a/a_day/0.jpg")}).repeated == 5

    # Format 3 does not record whether such files were learned as 16-bit images.
    samples = np.asarray(generate_image(0).convert("L"), np.uint16) * 16
    Image.fromarray(samples).save(tmp_path / "new.tif", tiffinfo={281: 4095})
    assert "--bit_depth=16" in model.predict(tmp_path / "new.tif")[0].error
    with pytest.raises(jaxinc.InputError, match="learned it as 16 bits"):
        create_classifier(model.folder, bit_depth=12).learn("data/test")
    assert not create_classifier(model.folder, bit_depth=16).learn("data/test").added
    assert model.predict(tmp_path / "new.tif")[0].error is None
    assert len(list(model.folder.glob("shared/*"))) == 1


def test_unmerged_ocdbt_part_under_square_brackets_restores(tmp_path):
    model = create_classifier(shutil.copytree("Trip [2026]", tmp_path / "Trip [2026]") / "pets")
    assert not list(model.folder.glob("*/*/manifest.ocdbt"))
    assert [row.label for row in model.predict(generate_image(0, 9), generate_image(1, 9))] == [
        "a",
        "b",
    ]
    model.forget("a")
    assert create_classifier(model.folder).predict(generate_image(1, 9))[0].label == "b"


def test_info_reports_missing_arrays(tmp_path):
    model = create_classifier(shutil.copytree("photo_model", tmp_path / "model"))
    shutil.rmtree(next(model.folder.glob("shared/*/ocdbt.process_0/d")))
    with pytest.raises(jaxinc.CheckpointError, match="is damaged or missing"):
        model.info()


def test_stored_model_keeps_normalization_despite_config(tiny_weights, tmp_path):
    weights_dir = shutil.copytree(tiny_weights, tmp_path / "weights")
    (weights_dir / "config.json").write_text('{"mean": 0.5, "std": 0.5}')
    jaxinc.save(tmp_path / "model", *jaxinc.restore("models/frozen", weights_dir=weights_dir))
    scores = jaxinc.scores(*jaxinc.restore(tmp_path / "model"), IMAGES[:5])
    expected = json.loads(Path("scores.json").read_text())["frozen"]["gaussian"]
    np.testing.assert_allclose(scores, expected, rtol=2e-3, atol=2e-3)


def test_merge_of_diverged_copies_without_hashes_is_rejected(tmp_path):
    first, second, third = (
        create_classifier(shutil.copytree("models/custom_backbone", tmp_path / name))
        for name in "123"
    )
    first.learn(generate_image(0), "a")
    second.learn(generate_image(1), "a")
    with pytest.raises(jaxinc.InputError, match=r"without image hashes.*--assume_disjoint"):
        first.merge(second)
    (new_model := create_classifier(tmp_path / "new")).learn(IMAGES[:1], "a")
    with pytest.raises(jaxinc.InputError, match="without image hashes"):
        new_model.merge(second)
    new_model.merge(second, assume_disjoint=True)
    assert new_model.info().classes["a"] == 1 + 6 + 1
    third.learn(generate_image(2), "e")
    third.merge("models/custom_backbone")
    assert third.info().classes == {**dict.fromkeys("abcd", 6), "e": 1}

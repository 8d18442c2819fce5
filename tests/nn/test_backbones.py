"""The built-in backbones, against outputs recorded from PyTorch."""

import jax
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from jaxinc.nn.backbones.catalog import BACKBONES
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.runtime.execution import ExecutionConfig
from tests import reference

CONVNETS = ["resnet18", "resnet34", "resnet50", "densenet201"]
VITS = ["vit_small", "vit_base", "dinov2_small", "dinov2_base", "dinov2_large"]
CPU, PORTABLE = ExecutionConfig(optimize_for_cpu=True), ExecutionConfig()


def write_seeded_weights(directory, name):
    tensors = reference.generate_seeded_weights(reference.read_torch_shapes(name))
    safetensors.numpy.save_file(tensors, directory / "model.safetensors")
    return directory


def assert_matches_pytorch(backbone, name, fixture_key, execution):
    encoder = backbone.get_encoder(execution)

    @jax.jit
    def apply_module(variables, images):
        return encoder.module.apply(variables, encoder.preprocess(images))

    image = reference.create_probe_image(224 if name in VITS else 32)
    with jax.default_matmul_precision("highest"):
        actual = apply_module(backbone.get_device_variables(execution), image)
    if name in VITS:
        maps, pooled = actual
        width = maps.shape[-1]
        np.testing.assert_allclose(pooled[:, width:], maps[:, 4:-4, 4:-4].mean((1, 2)), atol=1e-4)
        tokens = np.hstack([pooled[:, None, :width], maps.reshape(1, -1, width)])
        actual = tokens[:, :: reference.TOKEN_STEP]
    actual = actual[..., :: reference.CHANNEL_STEP]
    expected = np.load(reference.FIXTURES / f"{name}.npz")[fixture_key]
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max()
    assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "size", "execution"),
    [*((name, 224, CPU) for name in CONVNETS), ("resnet18", 75, CPU), ("resnet18", 75, PORTABLE)],
)
def test_seeded_convnet_matches_pytorch(name, size, execution, tmp_path):
    backbone = Backbone(name, size).load(write_seeded_weights(tmp_path, name))
    assert_matches_pytorch(backbone, name, f"seeded_{size}", execution)


@pytest.mark.parametrize(
    ("name", "execution"), [*((name, CPU) for name in VITS), ("dinov2_small", PORTABLE)]
)
def test_seeded_vit_blocks_match_pytorch(name, execution, tmp_path, register_temporary_backbone):
    spec = BACKBONES[name]
    assert spec.module.depth == np.load(reference.FIXTURES / f"{name}.npz")["depth"]
    truncated = spec._replace(module=spec.module.clone(depth=reference.SEEDED_DEPTH))
    config = Backbone(register_temporary_backbone(truncated))
    backbone = config.load(write_seeded_weights(tmp_path, name))
    assert_matches_pytorch(backbone, name, "seeded_224", execution)


@pytest.mark.pretrained
@pytest.mark.parametrize("name", CONVNETS + VITS)
def test_pretrained_backbone_matches_pytorch(name):
    execution = CPU if jax.default_backend() == "cpu" else PORTABLE
    assert_matches_pytorch(Backbone(name).load(), name, "pretrained_224", execution)


def test_vit_resizes_like_pillow_to_a_multiple_of_the_patch_size(tiny_vit_weights):
    encoder = Backbone("tiny_vit", 100).load(tiny_vit_weights).encoder
    image = reference.create_probe_image()
    red = Image.fromarray(image[0, ..., 0] / np.float32(255)).resize((96, 96), Image.LANCZOS)
    expected = 2 * np.asarray(red).clip(0, 1) - 1
    np.testing.assert_allclose(encoder.preprocess(image)[0, ..., 0], expected, atol=1e-4)

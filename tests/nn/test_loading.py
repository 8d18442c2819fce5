"""Backbone configuration, weight files and digests."""

import flax.linen as nn
import numpy as np
import pytest

from jaxinc.nn.backbones.column import Architecture
from jaxinc.nn.backbones.loading import Backbone, CustomBackbone
from jaxinc.nn.encoder import Preprocessing
from jaxinc.utils.config import dump_config, get_type_adapter
from jaxinc.utils.errors import InputError


def test_missing_tensor_is_rejected(tiny_weights):
    with pytest.raises(InputError, match=r"layer1\.1.* is missing"):
        Backbone("resnet18", 32).load(tiny_weights)


def test_extra_tensor_is_rejected(resnet18_weights):
    with pytest.raises(InputError, match="extra tensor"):
        Backbone("tiny", 32).load(resnet18_weights)


def test_missing_weights_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="--weights_dir"):
        Backbone("tiny", 32).load(tmp_path)


def test_truncated_weights_file_is_rejected(tiny_weights, tmp_path):
    content = (tiny_weights / "model.safetensors").read_bytes()
    (tmp_path / "model.safetensors").write_bytes(content[:-10])
    with pytest.raises(InputError, match="Cannot read the weights"):
        Backbone("tiny", 32).load(tmp_path)


@pytest.mark.parametrize(
    ("preprocessing", "stored_digest"),
    [
        (Preprocessing(), "a0b43484e7e4f870290c21cee107b184"),
        (Preprocessing([0.5], [0.25, 0.5, 1], "lanczos3"), "1136b615f97f5307c7d9e686cc3d96e3"),
    ],
)
def test_custom_backbone_digest_matches_existing_checkpoints(preprocessing, stored_digest):
    kernel = np.arange(24, dtype=np.float32).reshape(2, 2, 3, 2)
    variables = {"params": {"kernel": kernel, "bias": np.ones(2, np.float32)}}
    custom = CustomBackbone(nn.Conv(2, (2, 2)), variables, preprocessing)
    assert Backbone("custom", 32).load(custom=custom).digest == stored_digest


@pytest.mark.parametrize("config", [Backbone("resnet18", 64), Architecture("resnet18", 64, 8)])
def test_union_distinguishes_backbone_from_architecture(config):
    assert get_type_adapter(Architecture | Backbone).validate_python(dump_config(config)) == config
    assert get_type_adapter(Backbone | Architecture).validate_python(dump_config(config)) == config


@pytest.mark.parametrize("image_size", [31, 513, 32.5])
def test_invalid_image_size_is_rejected(image_size):
    with pytest.raises(InputError, match=f"image_size .*got {image_size}"):
        Backbone("resnet18", image_size)
    with pytest.raises(InputError, match=f"image_size .*got {image_size}"):
        Architecture("resnet18", image_size, 8)

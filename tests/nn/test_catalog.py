"""The registries, and plugin backbones that use nothing of the package but `register_backbone`."""

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxinc.nn import features
from jaxinc.nn.backbones import weights
from jaxinc.nn.backbones.catalog import BackboneSpec, is_vit, register_backbone
from jaxinc.nn.backbones.column import Architecture, ArchitectureSpec, register_architecture
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.nn.encoder import Preprocessing
from jaxinc.nn.traits import BackboneTraits
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils.errors import InputError, UnregisteredNameError

CPU = ExecutionConfig(optimize_for_cpu=True)
KERNEL = np.random.default_rng(0).standard_normal((3, 3), np.float32)
BIAS = np.float32([0, 1, 2])
FLAX_TENSORS = {"params/linear/kernel": KERNEL, "params/linear/bias": BIAS}


class MeanColor(nn.Module):
    # A field with this name, but of another type, must not be replaced.
    execution: str = "linear"

    @nn.compact
    def __call__(self, x):
        return nn.Dense(3, name=self.execution)(x.mean(axis=(1, 2)))


def write_tensors(directory, tensors):
    safetensors.numpy.save_file(tensors, directory / weights.WEIGHTS_FILE)
    return directory


@pytest.mark.parametrize(
    ("tensors", "convert_weights"),
    [
        (FLAX_TENSORS, dict),
        ({"linear.kernel": KERNEL, "linear.bias": BIAS}, dict),
        ({"linear.weight": KERNEL.T.copy(), "linear.bias": BIAS, "fc.bias": BIAS}, dict),
        ({"kernel": KERNEL, "bias": BIAS}, lambda file: {f"linear.{k}": file[k] for k in file}),
    ],
    ids=["flax", "flax_without_collection", "pytorch", "converted"],
)
def test_plugin_backbone_matches_numpy(
    tensors, convert_weights, tmp_path, register_temporary_backbone
):
    preprocessing = Preprocessing([0.5], [2])
    spec = BackboneSpec(MeanColor(), preprocessing=preprocessing, convert_weights=convert_weights)
    name = register_temporary_backbone(spec)
    backbone = Backbone(name, 32).load(write_tensors(tmp_path, tensors))
    images = np.random.default_rng(0).integers(0, 256, (3, 1, 1, 3), np.uint8)
    expected = (images[:, 0, 0] / 255 - 0.5) / 2 @ KERNEL + BIAS
    with jax.default_matmul_precision("highest"):
        actual = features.extract_features(backbone, images, CPU).pooled
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    assert not is_vit(name)


def test_plugin_backbone_downloads_its_revision(tmp_path, monkeypatch, register_temporary_backbone):
    files = {("owner/name", "abc"): write_tensors(tmp_path, FLAX_TENSORS) / weights.WEIGHTS_FILE}
    monkeypatch.setattr(weights, "download_weights", lambda *source: files[source])
    name = register_temporary_backbone(BackboneSpec(MeanColor(), "owner/name", "abc"))
    params = Backbone(name).load().variables["params"]
    np.testing.assert_array_equal(params["linear"]["kernel"], KERNEL)


def test_plugin_backbone_without_repository_requires_weights_dir(register_temporary_backbone):
    with pytest.raises(InputError, match=r"no repository.*weights_dir"):
        Backbone(register_temporary_backbone(BackboneSpec(MeanColor()))).load()


def test_tensor_shape_mismatch_reports_both_shapes(tmp_path, register_temporary_backbone):
    write_tensors(tmp_path, {**FLAX_TENSORS, "params/linear/bias": BIAS[:2]})
    with pytest.raises(InputError, match=r"linear\.bias has shape \(2,\).*\(3,\)"):
        Backbone(register_temporary_backbone(BackboneSpec(MeanColor()))).load(tmp_path)


def test_declared_traits_replace_the_defaults(tmp_path, register_temporary_backbone):
    class DeclaredMeanColor(MeanColor):
        backbone_traits = BackboneTraits(10, 3, casts_matrices=True, accepts_block_inputs=True)

    name = register_temporary_backbone(BackboneSpec(DeclaredMeanColor()))
    backbone = Backbone(name, 38).load(write_tensors(tmp_path, FLAX_TENSORS))
    program = features.build_encoder_program(backbone, ExecutionConfig(True, "bfloat16"))
    dtypes = jax.tree.map(lambda x: x.dtype.name, program.params["params"]["linear"])
    assert dtypes == {"kernel": "bfloat16", "bias": "float32"}
    assert (backbone.encoder.image_size, program.batch_size, is_vit(name)) == (40, 3, True)


def test_is_vit_on_builtin_and_unknown_names():
    names = ["vit_base", "dinov2_small", "resnet50", "custom", "unknown"]
    assert list(filter(is_vit, names)) == ["vit_base", "dinov2_small"]


def test_unregistered_names_list_the_choices():
    with pytest.raises(UnregisteredNameError, match=r"'resnet20'.*densenet201"):
        Backbone("resnet20")
    with pytest.raises(UnregisteredNameError, match=r"'densenet201'.*resnet20"):
        Architecture("densenet201", 32, 16)


@pytest.mark.parametrize(
    ("register", "name", "spec", "message"),
    [
        (register_backbone, "resnet18", BackboneSpec(MeanColor()), "already registered"),
        (register_backbone, "custom", BackboneSpec(MeanColor()), "reserved"),
        (register_backbone, "new", BackboneSpec(MeanColor), "module instance"),
        (register_backbone, "new", BackboneSpec(nn.Conv(1, [1, 1])), "hashable"),
        (register_architecture, "resnet18", ArchitectureSpec((1,), 1, 32), "already registered"),
        (register_architecture, "new", ArchitectureSpec((), 1, 32), "at least one level"),
        (register_architecture, "new", ArchitectureSpec((1, 0), 1, 32), r"depths\[1\]"),
    ],
)
def test_invalid_registration_is_rejected(register, name, spec, message):
    with pytest.raises(InputError, match=message):
        register(name, spec)

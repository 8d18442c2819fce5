import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxinc
from jaxinc import CheckpointError, CustomBackbone, InputError, Preprocessing, Task, recipes

METHOD = recipes.frozen("custom", 32)


class PatchEmbedding(nn.Module):
    output_format: str

    @nn.compact
    def __call__(self, x):
        maps = nn.relu(nn.Conv(16, (8, 8), 8)(x))
        vectors = maps.reshape(len(x), -1)
        outputs = {"maps": maps, "vectors": vectors, "both": (maps, vectors), "unbatched": maps[0]}
        return outputs[self.output_format]


def create_backbone(output_format, seed=0):
    module = PatchEmbedding(output_format)
    variables = module.init(jax.random.key(seed), np.zeros((1, 32, 32, 3)))
    return CustomBackbone(module, variables, Preprocessing([0] * 3, [1] * 3))


@pytest.mark.parametrize("output_format", ["maps", "vectors", "both"])
def test_restore_requires_same_custom_backbone(output_format, data, tmp_path):
    initial = jaxinc.init(METHOD, backbone=create_backbone(output_format))
    jaxinc.save(tmp_path, METHOD, jaxinc.learn(METHOD, initial, data.train))
    restored = jaxinc.restore(tmp_path, backbone=create_backbone(output_format))
    assert jaxinc.evaluate(*restored, data.test)["gaussian"].overall > 60
    with pytest.raises(CheckpointError, match="custom weights"):
        jaxinc.restore(tmp_path, backbone=create_backbone(output_format, seed=1))
    with pytest.raises(InputError, match="CustomBackbone"):
        jaxinc.restore(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"module": PatchEmbedding("unbatched")}, "must return maps"),
        ({"module": PatchEmbedding}, "module instance"),
        ({"variables": {"Conv_0": {}}}, "all the variables"),
        ({"preprocessing": Preprocessing((0, 0), 1)}, "one or three values for mean"),
        ({"preprocessing": Preprocessing(0.5, 0)}, "positive values for deviation"),
        ({"preprocessing": Preprocessing(resize="smooth")}, "smooth"),
    ],
)
def test_invalid_custom_backbone_error(changes, message):
    with pytest.raises(InputError, match=message):
        jaxinc.init(METHOD, backbone=create_backbone("maps")._replace(**changes))


def test_too_many_pooled_features_error(data):
    method = recipes.frozen("custom", 192)
    initial = jaxinc.init(method, backbone=create_backbone("vectors"))
    with pytest.raises(InputError, match=r"at most 8192 .*9216"):
        jaxinc.learn(method, initial, Task(["a"], data.test.images[:1], [0]))

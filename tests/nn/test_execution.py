"""Modules take their algorithms and precision from `execution`, and from nothing global."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxinc.nn.backbones.column import Architecture, Column
from jaxinc.nn.backbones.densenet import DenseNet
from jaxinc.nn.backbones.fine_tuned import FineTunedBackbone
from jaxinc.nn.backbones.resnet import ResNet
from jaxinc.nn.backbones.vit import ViT
from jaxinc.nn.encoder import Encoder, Preprocessing
from jaxinc.nn.layers.head import Head
from jaxinc.runtime.execution import ExecutionConfig

MODULES = {
    "resnet": ResNet((1, 1)),
    "densenet": DenseNet((1, 1), growth_rate=4),
    "vit": ViT(64, 1),
    "column": Column(Architecture("brief", 32, 4)),
    "head": Head(3, 8, has_confidence=True),
    "fine_tuned": FineTunedBackbone(ResNet((1,))),
}


def infer_variable_shapes(module):
    return jax.eval_shape(module.init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))


@pytest.mark.parametrize("name", MODULES)
def test_default_execution_exports_with_symbolic_batch_in_float32(name, monkeypatch):
    monkeypatch.setenv("JAXINC_PRECISION", "bfloat16")
    module = MODULES[name]
    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 32, 32, 3"), np.float32)
    export = jax.export.export(jax.jit(module.apply), platforms=["cpu", "cuda"])
    exported = export(infer_variable_shapes(module), images)
    assert {str(output.shape[0]) for output in exported.out_avals} == {"batch"}
    assert "bf16" not in exported.mlir_module()


@pytest.mark.parametrize("name", MODULES)
def test_with_execution_reaches_every_convolution_and_dense_layer(name):
    encoder = Encoder(MODULES[name], Preprocessing(), 32)
    configured = encoder.with_execution(ExecutionConfig(matmul_dtype="bfloat16"))
    arguments = infer_variable_shapes(encoder.module), encoder.create_dummy_input()
    products = [
        equation
        for equation in jax.make_jaxpr(configured.module.apply)(*arguments).eqns
        if equation.primitive.name in ("conv_general_dilated", "dot_general")
    ]
    # The patch embedding and the classifiers are plain Flax layers.
    expected_float32_count = {"vit": 1, "column": 1, "head": 2}.get(name, 0)
    dtypes = [equation.invars[1].aval.dtype.name for equation in products]
    assert dtypes.count("float32") == expected_float32_count < len(dtypes)
    assert configured.with_execution(ExecutionConfig()) == encoder

import jax
import numpy as np
import pytest

import jaxinc
from jaxinc import ExecutionConfig, InputError
from jaxinc.data import splits
from jaxinc.nn import features
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.runtime import devices, precision
from tests.helpers import create_tiny_method, learn_tasks


def compute_relative_error(actual, expected):
    actual, expected = np.float64(actual), np.float64(expected)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("has_bfloat16", "default"), [(True, "bfloat16"), (False, "float32")])
def test_precedence_is_jax_config_then_environment_then_hardware(
    has_bfloat16, default, monkeypatch
):
    monkeypatch.setattr(precision, "_has_bfloat16_instructions", lambda: has_bfloat16)
    monkeypatch.setenv("JAXINC_PRECISION", "")
    assert precision.select_matmul_dtype() == default
    for requested in ("float32", "bfloat16"):
        monkeypatch.setenv("JAXINC_PRECISION", requested)
        assert precision.select_matmul_dtype() == requested
    with jax.default_matmul_precision("highest"):
        assert precision.select_matmul_dtype() == "float32"


def test_invalid_environment_variable_error(monkeypatch):
    monkeypatch.setenv("JAXINC_PRECISION", "half")
    with pytest.raises(InputError, match="JAXINC_PRECISION"):
        precision.select_matmul_dtype()


@pytest.mark.parametrize("name", ["tiny", "tiny_vit"])
def test_bfloat16_features_are_close_and_batch_independent(name, data, request):
    images, weights_dir = data.test.images[:6], request.getfixturevalue(f"{name}_weights")

    def extract_pooled(backbone, images, matmul_dtype):
        execution = ExecutionConfig(devices.is_cpu_backend(), matmul_dtype)
        return features.extract_features(backbone, images, execution).pooled

    backbone, unused_backbone = (Backbone(name, 32).load(weights_dir) for _ in range(2))
    actual = extract_pooled(backbone, images, "bfloat16")
    np.testing.assert_array_equal(extract_pooled(backbone, images[5:], "bfloat16"), actual[5:])
    # The cached bfloat16 parameters must not be reused for float32.
    expected = extract_pooled(unused_backbone, images, "float32")
    np.testing.assert_array_equal(extract_pooled(backbone, images, "float32"), expected)
    assert 1e-4 < compute_relative_error(actual, expected) < 0.02


def test_heads_trained_in_bfloat16_score_similarly_in_float32(data, tiny_weights):
    method, images = create_tiny_method(), data.test.images[:40]
    tasks = splits.split_tasks(data.train, (2, 3, 5), per_class=16)[:2]
    with jax.default_matmul_precision("bfloat16"):
        state = learn_tasks(method, tiny_weights, tasks)[-1]
        bfloat16_scores = jaxinc.scores(method, state, images, "max_logit")
        single_image_scores = jaxinc.scores(method, state, images[7:8], "max_logit")
    with jax.default_matmul_precision("highest"):
        float32_scores = jaxinc.scores(method, state, images, "max_logit")
    assert 1e-5 < compute_relative_error(bfloat16_scores, float32_scores) < 0.02
    assert compute_relative_error(single_image_scores, bfloat16_scores[7:8]) < 1e-5

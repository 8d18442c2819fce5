"""Each of a ViT's per-block inputs, against a NumPy transformer."""

import jax
import numpy as np
import pytest
from scipy.special import erf, softmax

from jaxinc.nn.backbones.vit import ViT
from jaxinc.nn.layers.adapter import ADAPTER_COLLECTION, Adapter, init_adapter
from jaxinc.nn.layers.block_inputs import BlockInputs, LowRankUpdate
from jaxinc.nn.layers.common import BATCH_STATS
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils.errors import InputError

WIDTH, HEAD_WIDTH, BATCH_SIZE, PATCH_COUNT = 12, 4, 2, 4
VIT = ViT(WIDTH, 2, patch_size=2, position_grid_size=2, head_width=HEAD_WIDTH, mlp_ratio=1.5)
RANDOM = np.random.default_rng(0)


def sample_normal(*shape):
    return 0.5 * RANDOM.standard_normal(shape, np.float32)


def sample_update():
    return LowRankUpdate(sample_normal(WIDTH, 3), sample_normal(3, WIDTH))


def sample_prefixes(*shape):
    return {name: sample_normal(*shape, WIDTH) for name in ("key_prefix", "value_prefix")}


IMAGES = sample_normal(BATCH_SIZE, 4, 4, 3)
ADAPTER_PARAMS = {
    "down": sample_normal(WIDTH, 5),
    "down_bias": sample_normal(1, 1, 5),
    "up": sample_normal(5, WIDTH),
    "up_bias": sample_normal(1, 1, WIDTH),
}
CASES = {
    "none": [None, None],
    "shared_prompts": [BlockInputs(sample_normal(3, WIDTH)), None],
    "per_example_prompts": [BlockInputs(sample_normal(BATCH_SIZE, 3, WIDTH), True), None],
    "replaced_prompts": [BlockInputs(sample_normal(length, WIDTH)) for length in (3, 2)],
    "shared_prefixes": [None, BlockInputs(**sample_prefixes(3))],
    "per_example_prefixes": [BlockInputs(**sample_prefixes(BATCH_SIZE, 3)), None],
    "adapter": [BlockInputs(adapter=Adapter(ADAPTER_PARAMS, scale=0.7)), None],
    "query_update": [BlockInputs(query_update=sample_update()), None],
    "key_update": [None, BlockInputs(key_update=sample_update())],
    "value_update": [None, BlockInputs(value_update=sample_update())],
    "all": [
        BlockInputs(
            prompts=sample_normal(BATCH_SIZE, 1, WIDTH),
            adapter=Adapter(ADAPTER_PARAMS),
            **sample_prefixes(2),
            **{f"{name}_update": sample_update() for name in ("query", "key", "value")},
        ),
        None,
    ],
}


@pytest.fixture(autouse=True)
def use_highest_precision():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="module")
def variables():
    shapes, random = jax.eval_shape(VIT.init, jax.random.key(0), IMAGES), np.random.default_rng(1)
    return jax.tree.map(lambda x: 0.5 * random.standard_normal(x.shape, np.float32), shapes)


def apply_layer_norm(params, x):
    normalized = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
    return normalized * params["scale"] + params["bias"]


def apply_dense(params, x, update=None):
    kernel = params["kernel"] + (update.down @ update.up if update else 0)
    return x @ kernel + params["bias"]


def apply_block(params, x, inputs, example_index):
    """Apply one block to one example's tokens, and return its output and its attention's input."""
    normalized = apply_layer_norm(params["norm1"], x)
    query, key, value = (
        apply_dense(params[f"attn.{name}"], normalized, getattr(inputs, f"{name}_update"))
        for name in ("query", "key", "value")
    )
    if inputs.key_prefix is not None:
        key = np.vstack([select_example(inputs.key_prefix, example_index), key])
        value = np.vstack([select_example(inputs.value_prefix, example_index), value])
    heads = [
        softmax(query[:, head] @ key[:, head].T / np.sqrt(HEAD_WIDTH), axis=1) @ value[:, head]
        for head in np.arange(WIDTH).reshape(-1, HEAD_WIDTH)
    ]
    x = x + apply_dense(params["attn.proj"], np.hstack(heads))
    hidden = apply_dense(params["mlp.fc1"], apply_layer_norm(params["norm2"], x))
    assert hidden.shape[1] == 18
    y = x + apply_dense(params["mlp.fc2"], hidden * (1 + erf(hidden / np.sqrt(2))) / 2)
    if adapter := inputs.adapter:
        hidden = np.maximum(x @ adapter.params["down"] + adapter.params["down_bias"][0], 0)
        y = y + adapter.scale * (hidden @ adapter.params["up"] + adapter.params["up_bias"][0])
    return y, normalized


def select_example(extra_tokens, example_index):
    return extra_tokens[example_index] if extra_tokens.ndim == 3 else extra_tokens


def encode_example(params, block_inputs, example_index):
    image, embedding = np.float64(IMAGES[example_index]), params["patch_embed.proj"]
    patches = np.einsum("hiwjc,ijco->hwo", image.reshape(2, 2, 2, 2, 3), embedding["kernel"])
    x = np.vstack([params["cls_token"][0], patches.reshape(-1, WIDTH) + embedding["bias"]])
    x, attention_inputs = x + params["pos_embed"][0], []
    for index, inputs in enumerate(inputs or BlockInputs() for inputs in block_inputs):
        if inputs.prompts is not None:
            position = params["pos_embed"][0, 0] * inputs.adds_class_position
            prompts = select_example(inputs.prompts, example_index) + position
            x = np.vstack([x[:1], prompts, x[-PATCH_COUNT:]])
        x, attention_input = apply_block(params[f"blocks.{index}"], x, inputs, example_index)
        attention_inputs.append(attention_input)
    return apply_layer_norm(params["norm"], x), attention_inputs


@pytest.mark.parametrize(
    ("case", "optimize_for_cpu"), [*((case, False) for case in CASES), ("all", True)]
)
def test_outputs_match_numpy(case, optimize_for_cpu, variables):
    vit = VIT.clone(execution=ExecutionConfig(optimize_for_cpu))

    @jax.jit
    def apply_methods(block_inputs):
        methods = "encode_tokens", "compute_attention_inputs", "__call__"
        return [vit.apply(variables, IMAGES, None, block_inputs, method=name) for name in methods]

    outputs = jax.device_get(apply_methods(CASES[case]))
    for index in range(BATCH_SIZE):
        tokens, attention_inputs = encode_example(variables["params"], CASES[case], index)
        patch_tokens = tokens[-PATCH_COUNT:]
        pooled = np.hstack([tokens[0], patch_tokens.mean(axis=0)])
        expected = [tokens, *attention_inputs, patch_tokens.reshape(2, 2, WIDTH), pooled]
        for actual, target in zip(jax.tree.leaves(outputs), expected, strict=True):
            np.testing.assert_allclose(actual[index], target, atol=2e-5)


@pytest.mark.parametrize("optimize_for_cpu", [False, True])
def test_gradient_of_each_input_matches_finite_differences(optimize_for_cpu, variables):
    vit = VIT.clone(execution=ExecutionConfig(optimize_for_cpu))

    def compute_loss(block_inputs):
        # A mutable BATCH_STATS enables rematerialization, as in training.
        (_, pooled), _ = vit.apply(variables, IMAGES, None, block_inputs, mutable=[BATCH_STATS])
        return pooled[0].sum()

    gradients = jax.tree.leaves(jax.jit(jax.grad(compute_loss))(CASES["all"]))
    leaves, structure = jax.tree.flatten(CASES["all"])
    assert len(leaves) == 13

    def compute_numpy_loss(index, step):
        shifted = [*leaves[:index], leaves[index] + step, *leaves[index + 1 :]]
        tokens, _ = encode_example(variables["params"], structure.unflatten(shifted), 0)
        return tokens[0].sum() + tokens[-PATCH_COUNT:].mean(axis=0).sum()

    for index, gradient in enumerate(np.asarray(x, np.float64) for x in gradients):
        norm = np.linalg.norm(gradient)
        step = 1e-5 * gradient / norm
        slope = (compute_numpy_loss(index, step) - compute_numpy_loss(index, -step)) / 2e-5
        assert norm > 1e-4
        assert slope == pytest.approx(norm, rel=1e-3)


@pytest.mark.parametrize("optimize_for_cpu", [False, True])
def test_bfloat16_tokens_approximate_numpy(optimize_for_cpu, variables):
    vit = VIT.clone(execution=ExecutionConfig(optimize_for_cpu, "bfloat16"))
    encode = jax.jit(lambda x: vit.apply(variables, x, None, CASES["all"], method="encode_tokens"))
    expected, _ = encode_example(variables["params"], CASES["all"], 0)
    assert 1e-4 < np.linalg.norm(encode(IMAGES)[0] - expected) / np.linalg.norm(expected) < 0.02


def test_adapter_collection_equals_adapter_input_at_default_scale(variables):
    keys = jax.random.split(jax.random.key(0), BATCH_SIZE)
    stored = {**variables, ADAPTER_COLLECTION: {"blocks.0": ADAPTER_PARAMS}}
    encode = jax.jit(lambda *arguments: VIT.apply(*arguments)[1])

    def encode_with_adapter(variables, keys, **options):
        inputs = BlockInputs(adapter=Adapter(ADAPTER_PARAMS, **options))
        return encode(variables, IMAGES, keys, [inputs, None])

    expected = encode(stored, IMAGES, keys)
    np.testing.assert_array_equal(encode_with_adapter(variables, keys), expected)
    # The input replaces the collection, and a rate of 0 disables dropout.
    without_dropout = encode_with_adapter(stored, keys, dropout_rate=0.0)
    np.testing.assert_allclose(without_dropout, encode(stored, IMAGES), atol=1e-6)
    assert np.abs(without_dropout - expected).max() > 1e-3


def test_init_adapter_keeps_its_random_stream():
    params = init_adapter(jax.random.key(0), 8, 2)["blocks.1"]
    np.testing.assert_allclose(params["down"][0, :3], [-0.34839588, -0.33878109, 0.05757723], 1e-6)
    assert not params["up"].any()


@pytest.mark.parametrize(
    ("block_inputs", "message"),
    [
        ([None], "each of the 2 blocks; got 1"),
        ([BlockInputs(np.zeros((3, 5))), None], r"prompts must have shape .*got \(3, 5\)"),
        ([BlockInputs(**sample_prefixes(3, 1)), None], r"key_prefix must have shape .*\(3, 1, 12"),
        ([BlockInputs(key_prefix=np.zeros((3, WIDTH))), None], "same length; got 3 and 0"),
    ],
)
def test_invalid_block_inputs_are_rejected(block_inputs, message, variables):
    with pytest.raises(InputError, match=message):
        jax.eval_shape(VIT.apply, variables, IMAGES, None, block_inputs)

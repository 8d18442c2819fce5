"""The transformer block of a ViT. Layers have timm's names."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Key

from jaxinc.nn.cpu_kernels import attention as cpu_attention
from jaxinc.nn.layers.adapter import ADAPTER_COLLECTION, Adapter
from jaxinc.nn.layers.block_inputs import BlockInputs, ExtraTokens, LowRankUpdate
from jaxinc.nn.layers.common import Tokens
from jaxinc.nn.layers.dense import Dense
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils.errors import InputError


class TransformerBlock(nn.Module):
    """Self-attention and an MLP, each after a layer norm and with a residual connection.

    Attributes:
        head_width: The width of each attention head.
        mlp_ratio: The MLP's hidden width, divided by the token width.
        has_layer_scale: Whether each branch's output has a learned factor per channel.
        execution: The execution configuration.
    """

    head_width: int
    mlp_ratio: float
    has_layer_scale: bool
    execution: ExecutionConfig = ExecutionConfig()

    @nn.compact
    def __call__(
        self, x: Tokens, dropout_keys: Key[Array, " batch"] | None, inputs: BlockInputs
    ) -> tuple[Tokens, Tokens]:
        """Return the output tokens, and the normalized input of the attention's projections.

        The caller inserts `inputs.prompts`, since they change the sequence for later blocks too.
        """
        width, attention_input = x.shape[-1], create_layer_norm("norm1")(x)
        x += self._apply_layer_scale(self._apply_attention(attention_input, inputs), "ls1")
        y = create_layer_norm("norm2")(x)
        y = Dense(int(self.mlp_ratio * width), self.execution, name="mlp.fc1")(y)
        # The exact GELU. `nn.gelu` computes it with erfc, which is slower.
        y = y * (1 + jax.lax.erf(y.astype(jnp.float32) / 2**0.5)) / 2
        y = self._apply_layer_scale(Dense(width, self.execution, name="mlp.fc2")(y), "ls2")
        if inputs.adapter is not None:
            y += inputs.adapter.apply(x, dropout_keys)
        elif self.has_variable(ADAPTER_COLLECTION, "up"):
            y += Adapter(self.variables[ADAPTER_COLLECTION]).apply(x, dropout_keys)
        return x + y, attention_input

    def _apply_attention(self, x: Tokens, inputs: BlockInputs) -> Tokens:
        query = self._project_tokens(x, "attn.query", inputs.query_update)
        key = self._project_tokens(x, "attn.key", inputs.key_update)
        value = self._project_tokens(x, "attn.value", inputs.value_update)
        key = _prepend_prefix("key_prefix", inputs.key_prefix, key)
        value = _prepend_prefix("value_prefix", inputs.value_prefix, value)
        if key.shape != value.shape:
            raise InputError(
                "key_prefix and value_prefix must have the same length; got "
                f"{key.shape[1] - x.shape[1]} and {value.shape[1] - x.shape[1]}."
            )
        query, key, value = (
            rearrange(
                y, "batch token (head width) -> batch token head width", width=self.head_width
            )
            for y in (query, key, value)
        )
        dtype = self.execution.matmul_dtype
        if self.execution.optimize_for_cpu:
            y = cpu_attention.compute_attention(query, key, value, dtype)
        else:
            y = jax.nn.dot_product_attention(
                query.astype(dtype), key.astype(dtype), value.astype(dtype)
            )
        return self._project_tokens(y.reshape(x.shape), "attn.proj")

    def _project_tokens(self, x: Tokens, name: str, update: LowRankUpdate | None = None) -> Tokens:
        y = Dense(x.shape[-1], self.execution, name=name)(x)
        return y if update is None else y + update.apply(x)

    def _apply_layer_scale(self, y: Tokens, name: str) -> Tokens:
        if not self.has_layer_scale:
            return y
        return y * self.param(f"{name}.gamma", nn.initializers.ones, y.shape[-1:])[None, None]


def create_layer_norm(name: str) -> nn.LayerNorm:
    """Return a layer norm with timm's epsilon and PyTorch's two-pass variance."""
    return nn.LayerNorm(epsilon=1e-6, use_fast_variance=False, name=name)


def broadcast_extra_tokens(name: str, extra_tokens: ExtraTokens, tokens: Tokens) -> Tokens:
    """Return prompts or a prefix with the batch size and dtype of `tokens`.

    Raises:
        InputError: If `extra_tokens`, the `BlockInputs` field `name`, has an incompatible shape.
    """
    (batch_size, _, width), shape = tokens.shape, extra_tokens.shape
    if len(shape) < 2 or shape[-1] != width or shape[:-2] not in ((), (1,), (batch_size,)):
        raise InputError(
            f"{name} must have shape (length, {width}) or ({batch_size}, length, {width}); "
            f"got {shape}."
        )
    return jnp.broadcast_to(extra_tokens, (batch_size, *shape[-2:])).astype(tokens.dtype)


def _prepend_prefix(name: str, prefix: ExtraTokens | None, tokens: Tokens) -> Tokens:
    if prefix is None:
        return tokens
    return jnp.concatenate([broadcast_extra_tokens(name, prefix, tokens), tokens], axis=1)

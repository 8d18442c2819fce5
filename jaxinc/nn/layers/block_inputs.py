"""The inputs by which parameter-efficient methods modify one block of a frozen ViT."""

from typing import NamedTuple

from flax import struct
from jaxtyping import Array, Float

from jaxinc.nn.layers.adapter import Adapter
from jaxinc.nn.layers.common import Tokens

# Without the batch axis, all examples use the same tokens.
type ExtraTokens = Float[Array, "batch length width"] | Float[Array, "length width"]


class LowRankUpdate(NamedTuple):
    """Adds `down @ up` to a projection's kernel (LoRA; Hu et al., 2022).

    To sum several updates, concatenate their factors along the rank axis.
    """

    down: Float[Array, "width rank"]
    up: Float[Array, "rank width"]

    def apply(self, x: Tokens) -> Tokens:
        """Return the term that is added to the projection of `x`."""
        return x @ self.down @ self.up


@struct.dataclass
class BlockInputs:
    """Optional modifications of one transformer block, as a differentiable pytree.

    Attributes:
        prompts: Tokens that are inserted after the class token, before this block (L2P). They
            pass through all later blocks, unless a later block's `prompts` replace them (VPT-Deep).
        adds_class_position: Whether the class token's position embedding is added to `prompts`.
        key_prefix: Vectors that are prepended to the projected keys (DualPrompt, CODA-Prompt).
            The last axis holds all heads, concatenated.
        value_prefix: The values for `key_prefix`, with the same length.
        adapter: A bottleneck parallel to the MLP (APER, EASE). It takes precedence over this
            block's entry in the adapter collection.
        query_update: A low-rank update of the query projection.
        key_update: A low-rank update of the key projection (InfLoRA).
        value_update: A low-rank update of the value projection (InfLoRA).

    Example:
        >>> import jax, jax.numpy as jnp
        >>> from jaxinc.nn.backbones.vit import ViT
        >>> vit, x = ViT(width=64, depth=2), jnp.zeros((1, 32, 32, 3))
        >>> variables = jax.eval_shape(vit.init, jax.random.key(0), x)
        >>> inputs = [BlockInputs(prompts=jnp.ones((5, 64))), None]
        >>> encode = lambda variables: vit.apply(variables, x, None, inputs, method="encode_tokens")
        >>> jax.eval_shape(encode, variables).shape  # the class token, 5 prompts and 4 patches
        (1, 10, 64)
    """

    prompts: ExtraTokens | None = None
    adds_class_position: bool = struct.field(pytree_node=False, default=False)
    key_prefix: ExtraTokens | None = None
    value_prefix: ExtraTokens | None = None
    adapter: Adapter | None = None
    query_update: LowRankUpdate | None = None
    key_update: LowRankUpdate | None = None
    value_update: LowRankUpdate | None = None

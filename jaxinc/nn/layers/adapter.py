"""AdaptFormer (Chen et al., 2022): a bottleneck parallel to a ViT's MLP, with RanPAC's defaults."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Key

from jaxinc.nn.layers.common import Tokens, create_torch_initializer
from jaxinc.nn.layers.dropout import apply_dropout
from jaxinc.utils.types import Tree

# If a ViT's variables have this collection, its blocks apply it at `DEFAULT_ADAPTER_SCALE`.
ADAPTER_COLLECTION = "adapter"
DEFAULT_ADAPTER_SCALE = 0.1


@struct.dataclass
class Adapter:
    """One block's adapter, as a pytree whose only leaves are `params`.

    Attributes:
        params: One value of the dict that `init_adapter` returns.
        scale: The factor on the adapter's output.
        dropout_rate: The dropout rate in the bottleneck.
    """

    params: Tree
    scale: float = struct.field(pytree_node=False, default=DEFAULT_ADAPTER_SCALE)
    dropout_rate: float = struct.field(pytree_node=False, default=0.1)

    def apply(self, x: Tokens, dropout_keys: Key[Array, " batch"] | None = None) -> Tokens:
        """Return the term that is added to the MLP's output. Dropout requires `dropout_keys`."""
        hidden = jax.nn.relu(x @ self.params["down"] + self.params["down_bias"])
        hidden = apply_dropout(hidden, self.dropout_rate, dropout_keys)
        return self.scale * (hidden @ self.params["up"] + self.params["up_bias"])


def init_adapter(key: Key[Array, ""], width: int, depth: int, bottleneck_width: int = 64) -> Tree:
    """Create the parameters of an adapter for every block.

    The up-projection starts at zero, so a new adapter does not change the ViT's outputs.

    Args:
        key: The random key of the down-projections.
        width: The ViT's token width.
        depth: The ViT's number of blocks.
        bottleneck_width: The width between the two projections.

    Returns:
        A dict from "blocks.N" to the `params` of that block's `Adapter`.

    Example:
        >>> init_adapter(jax.random.key(0), 384, 12)["blocks.11"]["down"].shape
        (384, 64)
    """
    initialize = create_torch_initializer(1.0)
    return {
        f"blocks.{index}": {
            "down": initialize(block_key, (width, bottleneck_width), jnp.float32),
            "down_bias": jnp.zeros((1, 1, bottleneck_width)),
            "up": jnp.zeros((bottleneck_width, width)),
            "up_bias": jnp.zeros((1, 1, width)),
        }
        for index, block_key in enumerate(jax.random.split(key, depth))
    }

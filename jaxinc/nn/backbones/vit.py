"""Vision transformers (Dosovitskiy et al., 2021). Layers have timm's names."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key

from jaxinc.nn.layers.block_inputs import BlockInputs
from jaxinc.nn.layers.common import Tokens, is_training
from jaxinc.nn.layers.pooling import average_center
from jaxinc.nn.layers.transformer import TransformerBlock, broadcast_extra_tokens, create_layer_norm
from jaxinc.nn.traits import BackboneTraits, Tensors
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils.errors import InputError

# Substring replacements, in order, from the DINOv2 names of any transformers release to timm's.
_TIMM_NAMES = {
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.": "",
    "encoder.layer": "blocks",
    "attention.attention": "attn",
    "attention.output.dense": "attn.proj",
    "attention.q_proj": "attn.query",
    "attention.k_proj": "attn.key",
    "attention.v_proj": "attn.value",
    "attention.o_proj": "attn.proj",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}
_fold_in_each = jax.vmap(jax.random.fold_in, in_axes=(0, None))


class ViT(nn.Module):
    """A vision transformer with a class token and learned position embeddings.

    If it is applied with `BATCH_STATS` mutable, the backward pass recomputes each block's
    activations, which would otherwise exhaust the memory.

    Attributes:
        width: The token width, a multiple of `head_width`.
        depth: The number of blocks.
        patch_size: The height and width of a patch, in pixels.
        position_grid_size: The number of patches per side in the stored position embedding, which
            is resized for other image sizes.
        has_layer_scale: Whether blocks scale their branches per channel, as in DINOv2.
        head_width: The width of each attention head.
        mlp_ratio: The hidden width of each MLP, divided by `width`.
        execution: The execution configuration.
    """

    width: int
    depth: int
    patch_size: int = 16
    position_grid_size: int = 14
    has_layer_scale: bool = False
    head_width: int = 64
    mlp_ratio: float = 4.0
    execution: ExecutionConfig = ExecutionConfig()

    @property
    def backbone_traits(self) -> BackboneTraits:
        return BackboneTraits(
            input_size_multiple=self.patch_size,
            cpu_batch_size=2,  # One image's tokens already form a large matrix.
            casts_matrices=True,  # The only matrices are the kernels of the dense layers.
            uses_precomputation=False,
            accepts_block_inputs=True,
            convert_weights=convert_vit_weights,
        )

    def __call__(
        self,
        x: Float[Array, "batch height width 3"],
        dropout_keys: Key[Array, " batch"] | None = None,
        block_inputs: Sequence[BlockInputs | None] | None = None,
    ) -> tuple[FeatureMap, Float[Array, "batch pooled"]]:
        """Compute the features of preprocessed images.

        Args:
            x: The images.
            dropout_keys: One key per example for the adapters' dropout, or None for no dropout.
            block_inputs: One `BlockInputs` or None for each block.

        Returns:
            The final patch tokens as a map; and the class token, concatenated with the mean of
            that map's center. Prompt tokens are excluded.

        Raises:
            InputError: If `block_inputs` has the wrong length, or an array of the wrong shape.
        """
        tokens = self.encode_tokens(x, dropout_keys, block_inputs)
        row_count, column_count = (size // self.patch_size for size in x.shape[1:3])
        patch_tokens = tokens[:, -row_count * column_count :]
        maps = patch_tokens.reshape(x.shape[0], row_count, column_count, self.width)
        return maps, jnp.concatenate([tokens[:, 0], average_center(maps)], axis=-1)

    def encode_tokens(
        self,
        x: Float[Array, "batch height width 3"],
        dropout_keys: Key[Array, " batch"] | None = None,
        block_inputs: Sequence[BlockInputs | None] | None = None,
    ) -> Tokens:
        """Return the final normalized tokens: the class token, any prompts, then the patches.

        The arguments are those of `__call__`.
        """
        return self._run_blocks(x, dropout_keys, block_inputs)[0]

    def compute_attention_inputs(
        self,
        x: Float[Array, "batch height width 3"],
        dropout_keys: Key[Array, " batch"] | None = None,
        block_inputs: Sequence[BlockInputs | None] | None = None,
    ) -> list[Tokens]:
        """Return, for each block, the input of its query, key and value projections.

        The arguments are those of `__call__`.
        """
        return self._run_blocks(x, dropout_keys, block_inputs)[1]

    @nn.compact
    def _run_blocks(
        self,
        x: Float[Array, "batch height width 3"],
        dropout_keys: Key[Array, " batch"] | None,
        block_inputs: Sequence[BlockInputs | None] | None,
    ) -> tuple[Tokens, list[Tokens]]:
        block_inputs = [None] * self.depth if block_inputs is None else block_inputs
        if len(block_inputs) != self.depth:
            raise InputError(
                f"block_inputs must have one item for each of the {self.depth} blocks; got "
                f"{len(block_inputs)}. Use None for an unmodified block."
            )
        tokens, class_position = self._embed_patches(x)
        patch_count, attention_inputs = tokens.shape[1] - 1, []
        block_class = nn.remat(TransformerBlock) if is_training(self) else TransformerBlock
        settings = self.head_width, self.mlp_ratio, self.has_layer_scale, self.execution
        for index, optional_inputs in enumerate(block_inputs):
            inputs = optional_inputs or BlockInputs()
            if inputs.prompts is not None:
                prompts = broadcast_extra_tokens("prompts", inputs.prompts, tokens)
                prompts = prompts + class_position if inputs.adds_class_position else prompts
                tokens = jnp.concatenate([tokens[:, :1], prompts, tokens[:, -patch_count:]], axis=1)
            keys = None if dropout_keys is None else _fold_in_each(dropout_keys, index)
            block = block_class(*settings, name=f"blocks.{index}")
            tokens, attention_input = block(tokens, keys, inputs)
            attention_inputs.append(attention_input)
        return create_layer_norm("norm")(tokens), attention_inputs

    def _embed_patches(
        self, x: Float[Array, "batch height width 3"]
    ) -> tuple[Tokens, Float[Array, "1 1 width"]]:
        """Return the first block's tokens, and the class token's position embedding."""
        window, width, grid_size = (self.patch_size,) * 2, self.width, self.position_grid_size
        patches = nn.Conv(width, window, window, "VALID", name="patch_embed.proj")(x)
        class_token = self.param("cls_token", nn.initializers.zeros, (1, 1, width))
        positions = self.param("pos_embed", nn.initializers.zeros, (1, 1 + grid_size**2, width))
        grid = positions[:, 1:].reshape(1, grid_size, grid_size, width)
        patches += jax.image.resize(grid, (1, *patches.shape[1:]), "cubic-pytorch", antialias=False)
        class_position = positions[:, :1]
        class_tokens = jnp.broadcast_to(class_token + class_position, (x.shape[0], 1, width))
        tokens = jnp.concatenate([class_tokens, patches.reshape(x.shape[0], -1, width)], axis=1)
        return tokens, class_position


def convert_vit_weights(tensors: Tensors) -> Tensors:
    """Rename the tensors of a timm or transformers file, and split fused qkv projections."""
    converted: Tensors = {}
    for name, tensor in tensors.items():
        for source, target in _TIMM_NAMES.items():
            name = name.replace(source, target)
        if ".qkv." in name:
            names = (name.replace("qkv", projection) for projection in ("query", "key", "value"))
            converted.update(zip(names, np.array_split(tensor, 3), strict=True))
        elif name != "mask_token":  # Only pretraining uses it.
            converted[name] = tensor
    return converted

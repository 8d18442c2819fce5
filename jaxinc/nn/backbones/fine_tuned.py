"""A wrapper that makes a pretrained backbone the trainable feature extractor of a classifier."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxinc.nn.traits import BackboneTraits, get_traits

# Pretrained weights need a small learning rate. With large features, a new classifier converges at
# that rate too.
_FEATURE_STD = 48.0


class FineTunedBackbone(nn.Module):
    """Returns one standardized feature vector per image.

    Batch norms keep their pretrained statistics, since a small task cannot estimate them.

    Attributes:
        backbone: The pretrained module, with its execution configuration. Its variables are
            nested under "backbone".
    """

    backbone: nn.Module

    @property
    def backbone_traits(self) -> BackboneTraits:
        return BackboneTraits(uses_precomputation=get_traits(self.backbone).uses_precomputation)

    def __call__(self, x: Float[Array, "batch height width 3"]) -> Float[Array, "batch features"]:
        # A backbone returns maps, vectors, or the pair (maps, vectors).
        features = jax.tree.leaves(self.backbone(x))[-1].astype(jnp.float32)
        features = features.mean(axis=(1, 2)) if features.ndim == 4 else features
        # Uncentered features would mostly shift the logits of all new classes together.
        return _FEATURE_STD * jax.nn.standardize(features, axis=1, epsilon=1e-12)

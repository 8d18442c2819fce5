"""ResNets that are trained from scratch, with optional lateral connections, and their registry."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Key
from pydantic import PositiveInt

from jaxinc.nn.backbones.resnet import ResidualBlock
from jaxinc.nn.encoder import ImageSize
from jaxinc.nn.layers.batch_norm import BatchNorm
from jaxinc.nn.layers.common import TrainingMode, create_torch_initializer
from jaxinc.nn.layers.conv import Conv
from jaxinc.nn.layers.pooling import max_pool_stem
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils.config import config_class
from jaxinc.utils.errors import InputError, require_integer
from jaxinc.utils.registry import Registry

# With at most this many channels, global means are too few features for class statistics.
_MAX_QUADRANT_POOLING_WIDTH = 128


class ArchitectureSpec(NamedTuple):
    """The layout of a ResNet. Each level after the first halves the size and doubles the width.

    Attributes:
        depths: The number of residual blocks in each level.
        width: The default number of channels in the first level.
        image_size: The default height and width of the input.
        large_stem: Whether the stem is ImageNet's 7 x 7 convolution and max pooling, which divide
            the size by 4, instead of a 3 x 3 convolution.
    """

    depths: tuple[int, ...]
    width: int
    image_size: int
    large_stem: bool = False


ARCHITECTURES: Registry[ArchitectureSpec] = Registry("architecture")


def register_architecture(name: str, spec: ArchitectureSpec) -> ArchitectureSpec:
    """Make a ResNet layout available to every method that trains from scratch.

    Args:
        name: The value of `backbone` and `--backbone` that selects it. Checkpoints store it.
        spec: The layout.

    Returns:
        `spec`.

    Raises:
        InputError: If `name` is invalid or already registered, or `spec` is invalid.

    Example:
        >>> _ = register_architecture("resnet56", ArchitectureSpec((9, 9, 9), 16, 32))
        >>> Architecture("resnet56", image_size=32, width=16).level_count
        3
        >>> ARCHITECTURES.unregister("resnet56")
    """
    if not isinstance(spec, ArchitectureSpec) or not spec.depths:
        raise InputError(f"spec must be an ArchitectureSpec with at least one level; got {spec!r}.")
    for index, depth in enumerate(spec.depths):
        require_integer(f"depths[{index}]", depth, 1)
    return ARCHITECTURES.register(name, spec)


register_architecture("resnet20", ArchitectureSpec((3, 3, 3), 16, 32))
register_architecture("resnet32", ArchitectureSpec((5, 5, 5), 16, 32))
register_architecture("resnet110", ArchitectureSpec((18, 18, 18), 16, 32))
register_architecture("resnet18", ArchitectureSpec((2, 2, 2, 2), 64, 224, large_stem=True))


@config_class
class Architecture:
    """The configuration of a network that is trained from scratch.

    Attributes:
        name: A key of `ARCHITECTURES`. Any other raises `UnregisteredNameError`.
        image_size: The height and width to which images are resized.
        width: The number of channels in the first level.
    """

    name: str
    image_size: ImageSize
    width: PositiveInt

    def __post_init__(self) -> None:
        ARCHITECTURES.lookup(self.name)

    @property
    def level_count(self) -> int:
        """The number of levels, each with its own resolution."""
        return len(ARCHITECTURES.lookup(self.name).depths)


class Stem(nn.Module):
    """The first convolution. If `is_large`, it and a max pooling each halve the size."""

    width: int
    is_large: bool
    training: TrainingMode | None
    execution: ExecutionConfig = ExecutionConfig()

    @nn.compact
    def __call__(self, x: Float[Array, "batch height width 3"]) -> FeatureMap:
        kernel_size, stride = (7, 2) if self.is_large else (3, 1)
        norm = BatchNorm(self.width, self.training, name="norm")
        conv = Conv(self.width, kernel_size, stride, execution=self.execution, name="conv")
        x = nn.relu(conv(x, norm))
        return max_pool_stem(x, self.execution) if self.is_large else x


class Level(nn.Module):
    """`depth` residual blocks, whose input is first merged with any lateral feature map."""

    width: int
    depth: int
    stride: int
    training: TrainingMode | None
    execution: ExecutionConfig = ExecutionConfig()

    @nn.compact
    def __call__(self, x: FeatureMap, lateral: FeatureMap | None) -> FeatureMap:
        if lateral is not None:
            merge = self.param("merge", _init_merge_kernel, x.shape[-1])
            # A 1 x 1 convolution of the two concatenated maps, without the copy.
            x = x @ merge[0].astype(x.dtype) + lateral @ merge[1].astype(x.dtype)
        for index in range(self.depth):
            stride, name = self.stride if index == 0 else 1, f"block{index}"
            block = ResidualBlock(
                self.width, stride, False, self.training, self.execution, name=name
            )
            x = block(x)
        return x


def _init_merge_kernel(key: Key[Array, ""], width: int) -> Float[Array, "2 width width"]:
    # The identity for the column's map, so that a short recipe need not learn it first.
    return jnp.stack([jnp.eye(width), create_torch_initializer(1.0)(key, (width, width))])


class Column(nn.Module):
    """A ResNet whose levels can also read the feature maps of the previous column.

    `init` creates variables only for the layers that run: with `laterals`, there is no stem;
    without them, there are no "merge" kernels.

    Attributes:
        architecture: The layout, input size and width.
        class_count: The number of logits, or 0 to return the classifier's input instead.
        training: None to use the running batch statistics.
        execution: The execution configuration.
    """

    architecture: Architecture
    class_count: int = 1
    training: TrainingMode | None = None
    execution: ExecutionConfig = ExecutionConfig()

    def setup(self) -> None:
        spec, width = ARCHITECTURES.lookup(self.architecture.name), self.architecture.width
        self.stem = Stem(width, spec.large_stem, self.training, self.execution)
        # The attribute's name gives the stored parameter paths "level_0", "level_1" and so on.
        self.level = [
            Level(width * 2**index, depth, 2 if index else 1, self.training, self.execution)
            for index, depth in enumerate(spec.depths)
        ]
        self.classifier = nn.Dense(self.class_count, kernel_init=create_torch_initializer(1.0))

    def __call__(
        self, x: FeatureMap, laterals: Sequence[FeatureMap] = ()
    ) -> Float[Array, "batch outputs"]:
        """Return the logits, or the pooled last map if `class_count` is 0.

        Args:
            x: Preprocessed images; or with `laterals`, the output of the first column's stem.
            laterals: The previous column's output of every level but the last.
        """
        x = x if laterals else self.stem(x)
        for index, level in enumerate(self.level):
            x = level(x, laterals[index - 1] if laterals and index else None)
        features = x.mean(axis=(1, 2), dtype=jnp.float32)
        return self.classifier(features) if self.class_count else features

    def run_stem(self, images: Float[Array, "batch height width 3"]) -> FeatureMap:
        """Apply only the stem, to preprocessed images."""
        return self.stem(images)

    def run_level(self, x: FeatureMap, lateral: FeatureMap | None, index: int) -> FeatureMap:
        """Apply only level `index`, to this column's and the previous column's preceding map."""
        return self.level[index](x, lateral)


def pool_column_features(
    maps: Sequence[FeatureMap],
) -> tuple[Float[Array, "batch width"], Float[Array, "batch pooled"]]:
    """Pool the outputs of a column's levels.

    Returns:
        The classifier's input; and the features for class statistics, which are the square roots
        of every level's means, per quadrant in a narrow network.
    """
    _, last_height, _, last_width = maps[-1].shape
    grid_size = 2 if last_width <= _MAX_QUADRANT_POOLING_WIDTH and last_height > 1 else 1
    means = [
        cell.mean(axis=(1, 2), dtype=jnp.float32)
        for level_map in maps
        for rows in jnp.array_split(level_map, grid_size, axis=1)
        for cell in jnp.array_split(rows, grid_size, axis=2)
    ]
    return maps[-1].mean(axis=(1, 2), dtype=jnp.float32), jnp.sqrt(jnp.concatenate(means, axis=1))

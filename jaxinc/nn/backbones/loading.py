"""The configuration of a pretrained backbone, and the backbone with its weights loaded."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import numpy as np
from flax.errors import FlaxError

from jaxinc.nn.backbones import weights
from jaxinc.nn.backbones.catalog import BACKBONES, CUSTOM_BACKBONE_NAME
from jaxinc.nn.encoder import Encoder, ImageSize, Preprocessing
from jaxinc.nn.layers.adapter import ADAPTER_COLLECTION
from jaxinc.nn.traits import get_traits
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils import hashing
from jaxinc.utils.config import config_class
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Tree


class CustomBackbone(NamedTuple):
    """An unregistered Linen module with its variables, for a method whose backbone is "custom".

    Checkpoints store only its digest, so pass it again when restoring.

    Attributes:
        module: A module with hashable fields. `module.apply(variables, images)` must run in
            inference mode, and return maps [batch, rows, columns, channels], vectors
            [batch, width], or the pair.
        variables: All the collections that `module.init` returns.
        preprocessing: The resizing filter and the normalization.
    """

    module: nn.Module
    variables: Tree
    preprocessing: Preprocessing = Preprocessing()


@config_class
class Backbone:
    """The configuration of a pretrained backbone.

    Attributes:
        name: A key of `BACKBONES`, or "custom". Any other raises `UnregisteredNameError`.
        image_size: The height and width to which images are resized. A ViT rounds it to a
            multiple of its patch size.
        mirror: Whether pooled features are averaged over an image and its horizontal flip.
    """

    name: str = "resnet34"
    image_size: ImageSize = 224
    mirror: bool = False

    def __post_init__(self) -> None:
        if self.name != CUSTOM_BACKBONE_NAME:
            BACKBONES.lookup(self.name)

    def load(
        self,
        weights_dir: str | os.PathLike[str] | None = None,
        custom: CustomBackbone | None = None,
    ) -> "LoadedBackbone":
        """Load the weights.

        Args:
            weights_dir: A directory with a `model.safetensors`. By default, the registered
                repository's file is downloaded.
            custom: The module and its variables, if and only if `name` is "custom".

        Returns:
            The backbone, with its variables on the host.

        Raises:
            InputError: If the weights are unavailable or do not match the module, or if the
                arguments do not match `name`.
        """
        is_custom = self.name == CUSTOM_BACKBONE_NAME
        if is_custom and (custom is None or weights_dir):
            raise InputError(
                f"This method's backbone is {self.name!r}. In Python, pass "
                "backbone=jaxinc.CustomBackbone(module, variables), and no weights_dir."
            )
        if custom is not None and not is_custom:
            raise InputError(
                f"A CustomBackbone requires a method whose backbone is {CUSTOM_BACKBONE_NAME!r}; "
                f"got {self.name!r}."
            )
        return self._load_registered(weights_dir) if custom is None else self._load_custom(custom)

    def _load_registered(self, weights_dir: str | os.PathLike[str] | None) -> "LoadedBackbone":
        spec = BACKBONES.lookup(self.name)
        traits = get_traits(spec.module)
        multiple = traits.input_size_multiple
        image_size = multiple * max(round(self.image_size / multiple), 1)
        encoder = Encoder(spec.module, spec.preprocessing, image_size)
        directory = None if weights_dir is None else str(Path(weights_dir).expanduser().absolute())
        if directory:
            file = Path(directory, weights.WEIGHTS_FILE)
        elif spec.repository:
            file = weights.download_weights(spec.repository, spec.revision)
        else:
            raise InputError(
                f"Backbone {self.name!r} has no repository to download from. Set weights_dir "
                f"(--weights_dir) to a directory with its {weights.WEIGHTS_FILE}."
            )
        converters = spec.convert_weights, traits.convert_weights
        variables = weights.read_weights(file, _infer_variable_shapes(encoder), converters)
        return LoadedBackbone(self, encoder, variables, hashing.hash_tree(variables), directory)

    def _load_custom(self, custom: CustomBackbone) -> "LoadedBackbone":
        if not isinstance(custom, CustomBackbone):
            raise InputError(
                "backbone must be a jaxinc.CustomBackbone(module, variables); got a "
                f"{type(custom).__name__}."
            )
        preprocessing = custom.preprocessing.validate()
        encoder = Encoder(custom.module, preprocessing, self.image_size)
        try:
            hash(encoder)
            variables = dict(jax.device_get(custom.variables))
            jax.eval_shape(encoder.apply, variables, jax.ShapeDtypeStruct((2, 8, 8, 3), "uint8"))
        except (FlaxError, TypeError) as error:
            raise InputError(
                f"The custom backbone does not run: {str(error).splitlines()[0]}\nIt needs a Linen "
                "module instance with hashable fields, and all the variables that its init returns."
            ) from error
        digest = _hash_custom_backbone(variables, preprocessing)
        return LoadedBackbone(self, encoder, variables, digest)


@dataclasses.dataclass(frozen=True, eq=False)
class LoadedBackbone:
    """A backbone with its pretrained weights.

    Attributes:
        config: The configuration that was loaded.
        encoder: The module and its preprocessing, with the portable execution configuration.
        variables: The pretrained variables, on the host.
        digest: A hash of `variables`, and of any preprocessing that the name does not determine.
        weights_dir: The absolute directory of the weights, or None if they were not read from one.
        adapter: The parameters of a trained adapter, or an empty dict.
        normalization: The mean and std that `load_normalization` selected. None if it was not
            called, as for a checkpoint of format 3 or older.
    """

    config: Backbone
    encoder: Encoder = dataclasses.field(repr=False)
    variables: Tree = dataclasses.field(repr=False)
    digest: str
    weights_dir: str | None = None
    adapter: Tree = dataclasses.field(default_factory=dict, repr=False)
    normalization: weights.Normalization | None = None
    _device_variables: dict[ExecutionConfig, Tree] = dataclasses.field(
        default_factory=dict, init=False, repr=False
    )
    _device_shapes: dict[ExecutionConfig, Tree] = dataclasses.field(
        default_factory=dict, init=False, repr=False
    )

    def load_normalization(self, default: weights.Normalization | None = None) -> "LoadedBackbone":
        """Return the backbone with the mean and std of the config file in `weights_dir`.

        Values that differ from the registered ones change the digest.

        Args:
            default: The values to use without a config file, by default the registered ones.

        Raises:
            InputError: If the config file is invalid.
        """
        preprocessing = self.encoder.preprocessing
        current = preprocessing.mean, preprocessing.deviation
        normalization = default or current
        if self.weights_dir:
            normalization = weights.read_normalization(Path(self.weights_dir), normalization)
        is_custom = self.config.name == CUSTOM_BACKBONE_NAME
        if is_custom or np.allclose(normalization, current, atol=1e-6):
            return dataclasses.replace(self, normalization=current)
        preprocessing = Preprocessing(*normalization, preprocessing.resize)
        return dataclasses.replace(
            self,
            encoder=dataclasses.replace(self.encoder, preprocessing=preprocessing),
            digest=hashing.hash_tree([self.digest, normalization]),
            normalization=normalization,
        )

    def get_encoder(self, execution: ExecutionConfig) -> Encoder:
        """Return `encoder`, configured for `execution`."""
        return self.encoder.with_execution(execution)

    def get_all_variables(self) -> Tree:
        """Return the host variables, with the adapter collection if there is an adapter."""
        return {**self.variables, **({ADAPTER_COLLECTION: self.adapter} if self.adapter else {})}

    def get_device_variables(self, execution: ExecutionConfig) -> Tree:
        """Return the cached variables for `get_encoder(execution)`, precomputed, on one device."""
        execution = execution.single_device
        if execution not in self._device_variables:
            encoder = self.get_encoder(execution)
            variables = jax.device_put(encoder.cast_variables(self.get_all_variables()))
            self._device_variables[execution] = encoder.precompute(variables)
        return self._device_variables[execution]

    def get_device_shapes(self, execution: ExecutionConfig) -> Tree:
        """Return the shapes and dtypes of `get_device_variables`, without computing its values."""
        execution = execution.single_device
        if execution not in self._device_shapes:
            encoder = self.get_encoder(execution)
            shapes = jax.eval_shape(encoder.cast_variables, self.get_all_variables())
            self._device_shapes[execution] = encoder.infer_precomputed_shapes(shapes)
        return self._device_shapes[execution]


@functools.cache
def _infer_variable_shapes(encoder: Encoder) -> Tree:
    return jax.eval_shape(encoder.module.init, jax.random.key(0), encoder.create_dummy_input())


def _hash_custom_backbone(variables: Tree, preprocessing: Preprocessing) -> str:
    # Checkpoints store this digest, so these key strings are part of their format.
    mean, std, resize_method = preprocessing
    trees = {"[0]": variables, "[1].mean": mean, "[1].deviation": std, "[1].resize": resize_method}
    return hashing.hash_leaves(
        (prefix + jax.tree_util.keystr(path), leaf)
        for prefix, tree in trees.items()
        for path, leaf in jax.tree.leaves_with_path(tree)
    )

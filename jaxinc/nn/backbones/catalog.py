"""The registry of pretrained backbones, and its built-in entries."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn

from jaxinc.nn.backbones.densenet import DenseNet
from jaxinc.nn.backbones.resnet import ResNet
from jaxinc.nn.backbones.vit import ViT
from jaxinc.nn.encoder import Preprocessing
from jaxinc.nn.traits import Tensors, get_traits
from jaxinc.utils.errors import InputError
from jaxinc.utils.registry import Registry

# The name that stands for a `CustomBackbone`, which is passed as an object and never registered.
CUSTOM_BACKBONE_NAME = "custom"


class BackboneSpec(NamedTuple):
    """A pretrained network, and the source of its weights.

    The weights are one `model.safetensors`. Each tensor is named by its variable's path, in
    Flax's convention ("params/conv1/kernel") or PyTorch's ("conv1.weight", which is transposed).

    Attributes:
        module: A Linen module with hashable fields. `module.apply(variables, images)` must run in
            inference mode, and return maps [batch, rows, columns, channels], vectors
            [batch, width], or the pair. It may declare `BackboneTraits`.
        repository: The repository on huggingface.co, or None if `weights_dir` is required.
        revision: The repository's commit. Pin it, since a checkpoint requires identical weights.
        pretraining: The pretraining data, as results report it.
        preprocessing: The resizing filter and the normalization.
        convert_weights: Renames, reshapes or drops the file's tensors, if they follow neither
            convention.
    """

    module: nn.Module
    repository: str | None = None
    revision: str | None = None
    pretraining: str = "unspecified data"
    preprocessing: Preprocessing = Preprocessing()
    convert_weights: Callable[[Tensors], Tensors] = dict


BACKBONES: Registry[BackboneSpec] = Registry("backbone")


def register_backbone(name: str, spec: BackboneSpec) -> BackboneSpec:
    """Make a pretrained network available to every method that uses one.

    Args:
        name: The value of `backbone` and `--backbone` that selects it. Checkpoints store it.
        spec: The module and the source of its weights.

    Returns:
        The registered specification.

    Raises:
        InputError: If `name` is invalid or already registered, or `spec` is invalid.

    Example:
        >>> _ = register_backbone("patches", BackboneSpec(nn.Conv(32, (8, 8), strides=8)))
        >>> "patches" in BACKBONES, is_vit("patches")
        (True, False)
        >>> BACKBONES.unregister("patches")
    """
    if name == CUSTOM_BACKBONE_NAME:
        raise InputError(f"name {name!r} is reserved for CustomBackbone. Choose another name.")
    if not isinstance(spec, BackboneSpec) or not isinstance(spec.module, nn.Module):
        raise InputError(f"spec must be a BackboneSpec of a Linen module instance; got {spec!r}.")
    try:
        hash(spec.module)  # Compiled programs are cached by module.
    except TypeError as error:
        raise InputError(
            f"spec.module must have hashable fields, such as tuples instead of lists; got {error}"
        ) from error
    return BACKBONES.register(name, spec._replace(preprocessing=spec.preprocessing.validate()))


def is_vit(name: str) -> bool:
    """Return whether `name` is a registered backbone that accepts adapters and `BlockInputs`."""
    return name in BACKBONES and get_traits(BACKBONES[name].module).accepts_block_inputs


# A ViT loses accuracy on small images that a bilinear filter has enlarged.
_VIT_RESIZE_METHOD = "lanczos3"


def _create_timm_spec(module: nn.Module, model_name: str, revision: str) -> BackboneSpec:
    return BackboneSpec(module, f"timm/{model_name}", revision, "ImageNet-1k")


def _create_vit_spec(size: str, width: int, revision: str) -> BackboneSpec:
    repository = f"timm/vit_{size}_patch16_224.augreg_in21k"
    preprocessing = Preprocessing((0.5,) * 3, (0.5,) * 3, _VIT_RESIZE_METHOD)
    return BackboneSpec(ViT(width, 12), repository, revision, "ImageNet-21k", preprocessing)


def _create_dinov2_spec(size: str, width: int, depth: int, revision: str) -> BackboneSpec:
    module = ViT(width, depth, patch_size=14, position_grid_size=37, has_layer_scale=True)
    repository, preprocessing = f"facebook/dinov2-{size}", Preprocessing(resize=_VIT_RESIZE_METHOD)
    return BackboneSpec(module, repository, revision, "LVD-142M, without labels", preprocessing)


_BUILTIN_SPECS = {
    "resnet18": _create_timm_spec(
        ResNet((2, 2, 2, 2)), "resnet18.tv_in1k", "bbd144b3e5565108aad885f145491d11bc6ce807"
    ),
    "resnet34": _create_timm_spec(
        ResNet((3, 4, 6, 3)), "resnet34.tv_in1k", "1b7b21cca82ff974d341713f777bf740c2db38c4"
    ),
    "resnet50": _create_timm_spec(
        ResNet((3, 4, 6, 3), bottleneck=True),
        "resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
    ),
    "densenet201": _create_timm_spec(
        DenseNet((6, 12, 48, 32)), "densenet201.tv_in1k", "8d2e0f14ef7363343a1a15d6535db01e161ab3a9"
    ),
    "vit_small": _create_vit_spec("small", 384, "e92009a28e352478c6e975418e05faa03b337559"),
    "vit_base": _create_vit_spec("base", 768, "bb70896cd6bffdd579c3d4f7284f39d0c4ab46c3"),
    "dinov2_small": _create_dinov2_spec(
        "small", 384, 12, "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    ),
    "dinov2_base": _create_dinov2_spec("base", 768, 12, "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
    "dinov2_large": _create_dinov2_spec(
        "large", 1024, 24, "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c"
    ),
}
for _name, _spec in _BUILTIN_SPECS.items():
    register_backbone(_name, _spec)

"""Record the outputs of PyTorch's backbones in tests/fixtures, for the backbone parity tests.

    pip install torch timm transformers && python -m scripts.make_fixtures [NAME...]

A fixture has the names and shapes of the weights, and a sample of the outputs with pretrained and
with seeded weights. It does not contain the weights.
"""

import argparse
import json
from typing import Any

import numpy as np
import timm
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from tests import reference

_CONVNET_SOURCES = {
    "resnet18": "resnet18.tv_in1k",
    "resnet34": "resnet34.tv_in1k",
    "resnet50": "resnet50.a1_in1k",
    "densenet201": "densenet201.tv_in1k",
}
_TRANSFORMER_SOURCES = {
    "vit_small": "vit_small_patch16_224.augreg_in21k",
    "vit_base": "vit_base_patch16_224.augreg_in21k",
    "dinov2_small": "facebook/dinov2-small",
    "dinov2_base": "facebook/dinov2-base",
    "dinov2_large": "facebook/dinov2-large",
}


def _compute_feature_maps(model: nn.Module, image_size: int) -> np.ndarray:
    x = torch.from_numpy(reference.create_probe_image()).permute(0, 3, 1, 2) / 255
    x = functional.interpolate(x, image_size, mode="bilinear")
    x = _standardize_images(x, model.pretrained_cfg)
    if isinstance(model, timm.models.ResNet):
        stages = model.forward_intermediates(x, indices=4, intermediates_only=True)
        pooled = [_pool_average(stage, 2 ** (3 - index)) for index, stage in enumerate(stages)]
        maps = torch.cat(pooled, dim=1)
    else:
        maps = model.forward_features(x)
    return maps.permute(0, 2, 3, 1)[..., :: reference.CHANNEL_STEP].numpy()


def _compute_tokens(model: nn.Module) -> np.ndarray:
    """Return a sample of the class and patch tokens, for an image that needs no resizing."""
    x = torch.from_numpy(reference.create_probe_image(224)).permute(0, 3, 1, 2) / 255
    if isinstance(model, transformers.Dinov2Model):
        config = {"mean": timm.data.IMAGENET_DEFAULT_MEAN, "std": timm.data.IMAGENET_DEFAULT_STD}
        tokens = model(_standardize_images(x, config)).last_hidden_state
    else:
        tokens = model.forward_features(_standardize_images(x, model.pretrained_cfg))
    return tokens[:, :: reference.TOKEN_STEP, :: reference.CHANNEL_STEP].numpy()


def _standardize_images(x: Tensor, config: dict[str, Any]) -> Tensor:
    mean, std = (torch.tensor(config[key]).view(1, 3, 1, 1) for key in ("mean", "std"))
    return (x - mean) / std


def _pool_average(x: Tensor, window: int) -> Tensor:
    """Pool with symmetric padding, which the average excludes. At 224 px there is no padding."""
    total_padding = -x.shape[-1] % window
    padding = (total_padding // 2, total_padding - total_padding // 2) * 2
    sums, counts = (
        functional.avg_pool2d(functional.pad(y, padding), window) for y in (x, torch.ones_like(x))
    )
    return sums / counts


def _load_seeded_weights(model: nn.Module) -> str:
    """Replace the weights of `model`, and return their names and shapes as JSON."""
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    weights = reference.generate_seeded_weights(shapes)
    model.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()})
    return json.dumps(shapes)


def _create_convnet_fixture(source: str) -> dict[str, Any]:
    model = timm.create_model(source, pretrained=True).eval()
    arrays = {"pretrained_224": _compute_feature_maps(model, 224)}
    arrays["shapes"] = _load_seeded_weights(model)
    return arrays | {f"seeded_{size}": _compute_feature_maps(model, size) for size in (224, 75)}


def _create_transformer_fixture(source: str) -> dict[str, Any]:
    if source.startswith("facebook/"):
        model = transformers.Dinov2Model.from_pretrained(source).eval()
        blocks = model.encoder.layer
    else:
        model = timm.create_model(source, pretrained=True).eval()
        blocks = model.blocks
        model.reset_classifier(1)
    arrays = {"pretrained_224": _compute_tokens(model), "depth": len(blocks)}
    del blocks[reference.SEEDED_DEPTH :]  # Fewer seeded blocks make the tests faster.
    arrays["shapes"] = _load_seeded_weights(model)
    return arrays | {"seeded_224": _compute_tokens(model)}


@torch.no_grad()
def main() -> None:
    """Write the fixtures of the selected backbones."""
    all_names = [*_CONVNET_SOURCES, *_TRANSFORMER_SOURCES]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", choices=all_names, help="by default, all")
    for name in parser.parse_args().names or all_names:
        if name in _CONVNET_SOURCES:
            arrays = _create_convnet_fixture(_CONVNET_SOURCES[name])
        else:
            arrays = _create_transformer_fixture(_TRANSFORMER_SOURCES[name])
        np.savez_compressed(reference.FIXTURES / f"{name}.npz", **arrays)


if __name__ == "__main__":
    main()

"""timm's backbones, from uint8 images to the same float16 feature maps as in jaxinc."""

from pathlib import Path

import safetensors.torch
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.benchmarks import workload
from scripts.benchmarks.pytorch.models import NHWCModule, Standardize

_INPUT_SIZE = 224


class _Backbone(NHWCModule):
    timm_name: str
    uses_lanczos = False

    def __init__(self, weights_path: Path | None) -> None:
        """Load `weights_path`, or if it is None, download timm's pretrained weights."""
        super().__init__()
        self.model = timm.create_model(self.timm_name, pretrained=not weights_path, num_classes=0)
        if weights_path:
            tensors = safetensors.torch.load_file(weights_path)
            self.model.load_state_dict(
                {name: tensor for name, tensor in tensors.items() if not name.startswith("fc.")}
            )
        self.standardize = Standardize()
        self.register_buffer("resize_matrix", _build_resize_matrix(self.uses_lanczos))
        self.register_buffer("value_range", self.standardize(torch.tensor([[0], [255]])))

    def compute_maps(self, x: Tensor) -> Tensor:
        """Return the NHWC feature maps of standardized NCHW images."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        # Two small matrix products are faster than `interpolate`, which also has no Lanczos filter.
        x = self.resize_matrix @ (self.resize_matrix @ self.standardize(images)).flatten(2)
        x = x.unflatten(2, (_INPUT_SIZE, 3))
        x = x.clamp(self.value_range[0], self.value_range[1]) if self.uses_lanczos else x
        return self.compute_maps(self.convert_to_nchw(x)).half().contiguous()


class ResNet34(_Backbone):
    """Returns all four stages, pooled to the size of the last and concatenated."""

    timm_name = "resnet34.tv_in1k"

    def compute_maps(self, x: Tensor) -> Tensor:
        model, stages = self.model, []
        x = model.maxpool(model.act1(model.bn1(model.conv1(x))))
        for index, layer in enumerate((model.layer1, model.layer2, model.layer3, model.layer4)):
            x = layer(x)
            stages.append(functional.avg_pool2d(x, 2 ** (3 - index)).permute(0, 2, 3, 1))
        return torch.cat(stages, dim=3)


class DenseNet201(_Backbone):
    """Returns the last feature map."""

    timm_name = "densenet201.tv_in1k"

    def compute_maps(self, x: Tensor) -> Tensor:
        for name, layer in self.model.features.named_children():
            if name.startswith("transition") and self.memory_format == torch.channels_last:
                # Tuned variants pool before the convolution, as jaxinc does.
                x = layer.conv(layer.pool(layer.norm(x)))
            else:
                x = layer(x)
        return x.permute(0, 2, 3, 1)


class DinoV2Small(_Backbone):
    """Returns the patch tokens as a grid."""

    timm_name = "vit_small_patch14_dinov2"
    uses_lanczos = True
    grid_size, pretrained_grid_size = 16, 37

    def __init__(self, weights_path: Path | None) -> None:
        super().__init__(weights_path)
        # The position embeddings are resized once, with DINOv2's filter, which differs from timm's.
        class_token, patches = self.model.pos_embed.detach().tensor_split([1], dim=1)
        patches = patches.mT.unflatten(2, (self.pretrained_grid_size, -1))
        patches = functional.interpolate(patches, self.grid_size, mode="bicubic").flatten(2).mT
        self.model.pos_embed = nn.Parameter(torch.cat([class_token, patches], dim=1))
        self.model.patch_embed.strict_img_size = False

    def compute_maps(self, x: Tensor) -> Tensor:
        return self.model.forward_features(x)[:, 1:].unflatten(1, (self.grid_size, self.grid_size))


BACKBONES = {"resnet34": ResNet34, "densenet201": DenseNet201, "dinov2_small": DinoV2Small}


def _build_resize_matrix(uses_lanczos: bool) -> Tensor:
    """Return the weights of Lanczos-3 or bilinear upsampling along one axis."""
    centers = (torch.arange(_INPUT_SIZE) + 0.5) * workload.IMAGE_SIZE / _INPUT_SIZE - 0.5
    distance = (centers[:, None] - torch.arange(workload.IMAGE_SIZE)).abs()
    lanczos = distance.sinc() * (distance / 3).sinc() * (distance < 3)
    weights = lanczos if uses_lanczos else (1 - distance).clamp(min=0)
    return weights / weights.sum(dim=1, keepdim=True)

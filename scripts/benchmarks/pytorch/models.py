"""Heads and lateral ResNet-20 columns in PyTorch, with the same layer names as in jaxinc."""

import itertools
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.benchmarks import workload
from scripts.benchmarks.workload import COLUMN_WIDTHS, FEATURE_MAP_SHAPE, HEAD_WIDTH


class Standardize(nn.Module):
    """Standardizes NHWC pixel values from 0 to 255 with ImageNet's mean and std."""

    def __init__(self) -> None:
        super().__init__()
        mean, std = torch.tensor([workload.IMAGENET_MEAN, workload.IMAGENET_STD])
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.addcmul(self.shift, pixels.to(self.scale.dtype), self.scale)


class NHWCModule(nn.Module):
    """A module whose inputs have their channels last, as in jaxinc."""

    memory_format = torch.contiguous_format

    def convert_to_nchw(self, x: Tensor) -> Tensor:
        """Move the channel axis of `x` to index 1, and store the result in `memory_format`."""
        return x.permute(0, 3, 1, 2).contiguous(memory_format=self.memory_format)


class Head(NHWCModule):
    """One task's convolution, batch norm, global max pooling and classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.norm = _create_conv_norm(FEATURE_MAP_SHAPE[-1], HEAD_WIDTH)
        self.classifier = nn.Linear(HEAD_WIDTH, workload.CLASSES_PER_TASK)

    def forward(self, maps: Tensor, dropout_mask: Tensor | None = None) -> Tensor:
        x = self.norm(self.conv(self.convert_to_nchw(maps)))
        x = functional.max_pool2d(x, FEATURE_MAP_SHAPE[:2]).flatten(1).relu()
        return self.classifier(x if dropout_mask is None else x * dropout_mask)


class Heads(NHWCModule):
    """Runs several heads sequentially, and concatenates their logits."""

    def __init__(self, heads: Sequence[Head]) -> None:
        super().__init__()
        self.heads = nn.ModuleList(heads)

    def forward(self, maps: Tensor) -> Tensor:
        x = self.convert_to_nchw(maps.to(self.heads[0].conv.weight.dtype)).permute(0, 2, 3, 1)
        return torch.cat([head(x) for head in self.heads], dim=1).float()


class StackedHeads(NHWCModule):
    """Runs several heads as one convolution with all their kernels."""

    def __init__(self, heads: Sequence[Head]) -> None:
        super().__init__()
        self.conv, self.norm = _create_conv_norm(FEATURE_MAP_SHAPE[-1], HEAD_WIDTH * len(heads))
        _load_concatenated_weights(self, heads)
        self.classifiers = _StackedClassifiers(heads)

    def forward(self, maps: Tensor) -> Tensor:
        x = self.norm(self.conv(self.convert_to_nchw(maps.to(self.conv.weight.dtype))))
        return self.classifiers(functional.max_pool2d(x, FEATURE_MAP_SHAPE[:2]).relu())


class Column(nn.Module):
    """One task's ResNet-20.

    The first column has the stem that all columns share. Each later column merges its
    predecessor's feature maps into the inputs of its second and third levels.
    """

    def __init__(self, is_first: bool) -> None:
        super().__init__()
        if is_first:
            self.stem = _create_stem()
        self.level_0, self.level_1, self.level_2 = (
            _create_level(index, has_lateral=index > 0 and not is_first) for index in range(3)
        )
        self.classifier = nn.Linear(COLUMN_WIDTHS[-1], workload.CLASSES_PER_TASK)

    def compute_maps(self, x: Tensor, laterals: Sequence[Tensor], depth: int = 3) -> list[Tensor]:
        """Return the output of each of the first `depth` levels, for the stem's output `x`."""
        maps = []
        for index, level in enumerate((self.level_0, self.level_1, self.level_2)[:depth]):
            x = level(torch.cat([x, laterals[index - 1]], dim=1) if laterals and index else x)
            maps.append(x)
        return maps

    def compute_logits(self, maps: Sequence[Tensor]) -> Tensor:
        """Classify the result of `compute_maps`."""
        return self.classifier(maps[-1].mean(dim=(2, 3)))


class Columns(NHWCModule):
    """Runs several columns sequentially, and concatenates their logits."""

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        self.standardize, self.columns = Standardize(), nn.ModuleList(columns)

    def forward(self, images: Tensor) -> Tensor:
        x, maps, logits = self._run_stem(images), [], []
        for column in self.columns:
            maps = column.compute_maps(x, maps)
            logits.append(column.compute_logits(maps))
        return torch.cat(logits, dim=1).float()

    def compute_third_column_inputs(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the stem's output and the lateral maps, running only the levels they depend on."""
        x = self._run_stem(images)
        first_maps = self.columns[0].compute_maps(x, [], depth=1)
        return x, self.columns[1].compute_maps(x, first_maps, depth=2)

    def _run_stem(self, images: Tensor) -> Tensor:
        return self.columns[0].stem(self.convert_to_nchw(self.standardize(images)))


class StackedColumns(NHWCModule):
    """Runs each level of several columns as grouped convolutions."""

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__()
        self.column_count = len(columns)
        self.standardize, self.stem = Standardize(), _create_stem(self.column_count)
        # Inductor fails on a repeated feature map at batch size 1, so this repeats the kernel.
        _load_concatenated_weights(self.stem, [columns[0].stem] * self.column_count)
        self.levels = nn.ModuleList(
            _create_level(index, index > 0, self.column_count) for index in range(3)
        )
        for index, stacked_level in enumerate(self.levels):
            levels = [getattr(column, f"level_{index}") for column in columns]
            if index:  # The first column gets a merge layer that ignores the lateral map.
                width = COLUMN_WIDTHS[index - 1]
                levels[0].merge = nn.Conv2d(2 * width, width, 1, bias=False)
                nn.init.dirac_(levels[0].merge.weight)
            _load_concatenated_weights(stacked_level, levels)
        self.classifiers = _StackedClassifiers(columns)

    def forward(self, images: Tensor) -> Tensor:
        x = self.levels[0](self.stem(self.convert_to_nchw(self.standardize(images))))
        for level in self.levels[1:]:
            maps = x.permute(0, 2, 3, 1).unflatten(3, (self.column_count, -1))
            with_laterals = torch.cat([maps, maps.roll(1, dims=3)], dim=4).flatten(3)
            x = level(self.convert_to_nchw(with_laterals))
        return self.classifiers(x.mean(dim=(2, 3)))


def fold_batch_norms(model: nn.Module) -> None:
    """Fold each batch norm into the convolution that is declared directly before it, in place."""
    for module in list(model.modules()):
        for (name, conv), (norm_name, norm) in itertools.pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(module, name, nn.utils.fuse_conv_bn_eval(conv, norm))
                # timm's norm layers may include their activation.
                setattr(module, norm_name, getattr(norm, "act", nn.Identity()))


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, groups: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.conv1, self.bn1 = _create_conv_norm(in_channels, out_channels, 3, stride, groups)
        self.conv2, self.bn2 = _create_conv_norm(out_channels, out_channels, 3, 1, groups)
        shortcut = (
            _create_conv_norm(in_channels, out_channels, 1, stride, groups) if stride > 1 else ()
        )
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class _StackedClassifiers(nn.Module):
    def __init__(self, models: Sequence[Head | Column]) -> None:
        super().__init__()
        classifiers = [model.classifier for model in models]
        self.weight = nn.Parameter(torch.block_diag(*(layer.weight for layer in classifiers)))
        self.bias = nn.Parameter(torch.cat([layer.bias for layer in classifiers]))

    def forward(self, features: Tensor) -> Tensor:
        return functional.linear(features.flatten(1), self.weight, self.bias).float()


def _create_stem(copy_count: int = 1) -> nn.Sequential:
    conv, norm = _create_conv_norm(3, copy_count * COLUMN_WIDTHS[0])
    return nn.Sequential(OrderedDict(conv=conv, norm=norm, relu=nn.ReLU(inplace=True)))


def _create_level(index: int, has_lateral: bool, groups: int = 1) -> nn.Sequential:
    """Return a level. If it `has_lateral`, its input is concatenated with the lateral map."""
    in_channels, out_channels = (groups * COLUMN_WIDTHS[i] for i in (max(index - 1, 0), index))
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    if has_lateral:
        layers["merge"] = nn.Conv2d(2 * in_channels, in_channels, 1, groups=groups, bias=False)
    for block_index in range(workload.BLOCKS_PER_LEVEL):
        layers[f"block{block_index}"] = _ResidualBlock(in_channels, out_channels, groups)
        in_channels = out_channels
    return nn.Sequential(layers)


def _create_conv_norm(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, groups: int = 1
) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    conv = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
    )
    return conv, nn.BatchNorm2d(out_channels)


def _load_concatenated_weights(target: nn.Module, sources: Sequence[nn.Module]) -> None:
    state_dicts = [source.state_dict() for source in sources]
    for name, tensor in target.state_dict().items():
        if tensor.ndim:
            torch.cat([state_dict[name] for state_dict in state_dicts], out=tensor)

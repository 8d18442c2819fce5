"""Deterministic random weights that both libraries load, written without importing either."""

from collections.abc import Collection
from pathlib import Path

import safetensors.numpy

from scripts.benchmarks import workload
from tests import reference

type Shapes = dict[str, tuple[int, ...]]


def write_seeded_weights(directory: Path, networks: Collection[str]) -> None:
    """Write a state dict for each model of `networks` into a subdirectory of `directory`.

    Args:
        directory: An existing directory.
        networks: Backbone names, "head" for head0, head1..., or "column" for column0, column1...
    """
    for network in networks:
        for model_name, shapes in _list_model_shapes(network).items():
            # A tensor's name is its seed, and its suffix selects its distribution. Layer scales
            # are drawn like norm weights, near 1, since near 0 they would hide errors in a block.
            shapes_by_seed = {
                f"{model_name}.{name.replace('gamma', 'weight')}": shape
                for name, shape in shapes.items()
            }
            arrays = reference.generate_seeded_weights(shapes_by_seed).values()
            (directory / model_name).mkdir()
            safetensors.numpy.save_file(
                dict(zip(shapes, arrays, strict=True)),
                directory / model_name / workload.WEIGHTS_FILE,
            )


def _list_model_shapes(network: str) -> dict[str, Shapes]:
    if network == "head":
        return {f"head{index}": _build_head_shapes() for index in range(workload.HEAD_COUNT)}
    if network == "column":
        indices = range(workload.COLUMN_COUNT)
        return {f"column{index}": _build_column_shapes(is_first=index == 0) for index in indices}
    # DINOv2's test fixture has the tensor names of `transformers`, and the benchmark uses timm.
    if network == "dinov2_small":
        return {network: _build_dinov2_small_shapes()}
    return {
        network: {
            name: tuple(shape)
            for name, shape in reference.read_torch_shapes(network).items()
            if shape and not name.startswith(("fc.", "classifier."))
        }
    }


def _build_head_shapes() -> Shapes:
    width = workload.HEAD_WIDTH
    shapes = _build_conv_norm_shapes("conv", "norm", workload.FEATURE_MAP_SHAPE[-1], width)
    return shapes | _build_layer_shapes("classifier", workload.CLASSES_PER_TASK, width)


def _build_column_shapes(is_first: bool) -> Shapes:
    in_width = workload.COLUMN_WIDTHS[0]
    shapes = _build_conv_norm_shapes("stem.conv", "stem.norm", 3, in_width) if is_first else {}
    for level, width in enumerate(workload.COLUMN_WIDTHS):
        if level and not is_first:
            shapes[f"level_{level}.merge.weight"] = (in_width, 2 * in_width, 1, 1)
        for block_index in range(workload.BLOCKS_PER_LEVEL):
            block = f"level_{level}.block{block_index}"
            shapes |= _build_conv_norm_shapes(f"{block}.conv1", f"{block}.bn1", in_width, width)
            shapes |= _build_conv_norm_shapes(f"{block}.conv2", f"{block}.bn2", width, width)
            if in_width != width:
                names = f"{block}.downsample.0", f"{block}.downsample.1"
                shapes |= _build_conv_norm_shapes(*names, in_width, width, kernel_size=1)
            in_width = width
    return shapes | _build_layer_shapes("classifier", workload.CLASSES_PER_TASK, in_width)


def _build_dinov2_small_shapes() -> Shapes:
    width, depth, patch_size, grid_size = 384, 12, 14, 37
    shapes: Shapes = {"cls_token": (1, 1, width), "pos_embed": (1, 1 + grid_size**2, width)}
    shapes |= _build_layer_shapes("patch_embed.proj", width, 3, patch_size, patch_size)
    for block in (f"blocks.{index}" for index in range(depth)):
        shapes |= _build_layer_shapes(f"{block}.norm1", width)
        shapes |= _build_layer_shapes(f"{block}.attn.qkv", 3 * width, width)
        shapes |= _build_layer_shapes(f"{block}.attn.proj", width, width)
        shapes |= _build_layer_shapes(f"{block}.norm2", width)
        shapes |= _build_layer_shapes(f"{block}.mlp.fc1", 4 * width, width)
        shapes |= _build_layer_shapes(f"{block}.mlp.fc2", width, 4 * width)
        shapes |= {f"{block}.ls1.gamma": (width,), f"{block}.ls2.gamma": (width,)}
    return shapes | _build_layer_shapes("norm", width)


def _build_layer_shapes(name: str, *weight_shape: int) -> Shapes:
    return {f"{name}.weight": weight_shape, f"{name}.bias": weight_shape[:1]}


def _build_conv_norm_shapes(
    conv_name: str, norm_name: str, in_width: int, out_width: int, kernel_size: int = 3
) -> Shapes:
    leaves = ("weight", "bias", "running_mean", "running_var")
    return {
        f"{conv_name}.weight": (out_width, in_width, kernel_size, kernel_size),
        **{f"{norm_name}.{leaf}": (out_width,) for leaf in leaves},
    }

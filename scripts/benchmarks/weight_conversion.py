"""Conversion of a head's or column's Flax variables to and from a PyTorch state dict."""

import re

import numpy as np
from flax import traverse_util

from jaxinc.utils.types import Tree
from scripts.benchmarks.workload import Weights

_FLAX_STATISTIC_NAMES = {"running_mean": "mean", "running_var": "var"}
_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


def convert_to_torch(variables: Tree) -> Weights:
    """Return `variables` with PyTorch's names and axis order, in float32."""
    weights = {}
    for (_, *layer, leaf), array in traverse_util.flatten_dict(variables).items():
        array = np.asarray(array, np.float32)
        if leaf == "merge":  # Its two matrices equal a 1 x 1 convolution of the concatenated maps.
            layer, leaf, array = [*layer, leaf], "kernel", np.concatenate(array)[None, None]
        if leaf == "kernel":
            array = array.transpose(-1, -2, *range(array.ndim - 2))
        weights[".".join([*layer, _TORCH_NAMES.get(leaf, leaf)])] = np.ascontiguousarray(array)
    return weights


def convert_from_torch(weights: Weights) -> Tree:
    """Return the Flax variables for which `convert_to_torch` gives `weights`."""
    flat = {}
    for name, array in weights.items():
        *layer, leaf = re.split(r"\.(?!\d)", name)  # "downsample.0" is one Flax module name.
        if layer[-1] == "merge":
            flat["params", *layer] = np.stack(np.split(array[:, :, 0, 0].T, 2))
        elif leaf in _FLAX_STATISTIC_NAMES:
            flat["batch_stats", *layer, _FLAX_STATISTIC_NAMES[leaf]] = array
        elif array.ndim > 1:
            flat["params", *layer, "kernel"] = array.transpose(*range(2, array.ndim), 1, 0).copy()
        else:
            flat["params", *layer, "scale" if leaf == "weight" else leaf] = array
    return traverse_util.unflatten_dict(flat)

"""Reading pretrained weights, from huggingface.co or a directory, as Flax variables."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from jaxinc.nn.traits import Tensors
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Tree

WEIGHTS_FILE = "model.safetensors"
# The mean and the standard deviation of each color channel.
type Normalization = tuple[tuple[float, ...], tuple[float, ...]]

_CONFIG_FILES = ("preprocessor_config.json", "config.json")
# The keys that timm and transformers use, respectively.
_NORMALIZATION_KEYS = (("mean", "std"), ("image_mean", "image_std"))
# A larger mean or std is intended for pixel values from 0 to 255.
_MAX_NORMALIZATION = 2
_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "embedding": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
_CLASSIFIER_PREFIXES = ("fc.", "classifier.", "head.")


def download_weights(repository: str, revision: str | None) -> Path:
    """Return the path of a repository's weights, which are downloaded unless they are cached.

    Raises:
        InputError: If the download fails.
    """
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE, revision=revision))
    except Exception as error:  # The client propagates the errors of several transport libraries.
        raise InputError(
            f"Cannot download {repository} from huggingface.co ({type(error).__name__}). Check the "
            f"network, or set weights_dir (--weights_dir) to a directory with its {WEIGHTS_FILE}."
        ) from error


def read_weights(
    file: Path, template: Tree, converters: Sequence[Callable[[Tensors], Tensors]] = ()
) -> Tree:
    """Read a safetensors file as a module's variables.

    Args:
        file: Its tensors are named by variable path, in Flax's or PyTorch's convention.
        template: The shapes of the module's variables.
        converters: Functions that are applied to the file's tensors first, in order.

    Returns:
        NumPy arrays with the structure of `template`. Floating-point arrays are float32.

    Raises:
        InputError: If the file is unreadable, or its tensors do not match `template`.
    """
    try:
        tensors = safetensors.numpy.load_file(file)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read the weights {file} ({error}). weights_dir (--weights_dir) must be a "
            f"directory that contains the backbone's {WEIGHTS_FILE}."
        ) from error
    for convert in converters:
        tensors = convert(tensors)
    tensors = {name.replace("/", "."): tensor for name, tensor in tensors.items()}

    def read_variable(path: Sequence[jax.tree_util.DictKey], expected: Tree) -> np.ndarray:
        name, tensor = _pop_tensor(tensors, [str(entry.key) for entry in path])
        if tensor is None:
            raise _create_mismatch_error(file, f"{name} is missing")
        if tensor.shape != expected.shape:
            reason = f"{name} has shape {tensor.shape} in Flax's layout, not {expected.shape}"
            raise _create_mismatch_error(file, reason)
        dtype = np.float32 if jnp.issubdtype(expected.dtype, jnp.floating) else expected.dtype
        return np.asarray(tensor, dtype, order="C")

    variables = jax.tree.map_with_path(read_variable, template)
    # A ResNet-34 file contains every tensor of a ResNet-18, so unused tensors are an error too.
    for name in tensors:
        is_classifier = name.removeprefix("params.").startswith(_CLASSIFIER_PREFIXES)
        if not is_classifier and not name.endswith("num_batches_tracked"):
            raise _create_mismatch_error(file, f"it has the extra tensor {name}")
    return variables


def read_normalization(directory: Path, default: Normalization) -> Normalization:
    """Return the mean and std in the directory's config files, and `default` for any they omit.

    Raises:
        InputError: If a config file is not JSON, or its values are out of range.
    """
    for file in filter(Path.is_file, (directory / name for name in _CONFIG_FILES)):
        try:
            config = dict(json.loads(file.read_bytes()))
            config |= config.get("pretrained_cfg", {})
            if config.get("do_normalize") is False:
                return (0.0,) * 3, (1.0,) * 3
            for keys in _NORMALIZATION_KEYS:
                if config.keys().isdisjoint(keys):
                    continue
                mean, std = (np.full(3, value, float) for value in map(config.get, keys, default))
                if not (np.abs([mean, std]).max() <= _MAX_NORMALIZATION and std.min() > 0):
                    raise ValueError(f"mean is {mean.tolist()} and std is {std.tolist()}")
                return tuple(mean.tolist()), tuple(std.tolist())
        except (ValueError, TypeError) as error:
            raise InputError(
                f"Cannot use {file} ({error}). It must be JSON, with a mean and a positive std for "
                "pixels from 0 to 1. Correct the file, or remove it."
            ) from error
    return default


def _pop_tensor(tensors: Tensors, path: list[str]) -> tuple[str, np.ndarray | None]:
    """Remove the tensor of the variable at `path`, and return its name and its value or None."""
    _collection, *layers, leaf = path
    for flax_name in (".".join(path), ".".join(path[1:])):
        if flax_name in tensors:
            return flax_name, tensors.pop(flax_name)
    torch_name = ".".join([*layers, _TORCH_NAMES.get(leaf, leaf)])
    tensor = tensors.pop(torch_name, None)
    if tensor is not None and leaf == "kernel" and tensor.ndim > 1:
        tensor = tensor.transpose(*range(2, tensor.ndim), 1, 0)
    return torch_name, tensor


def _create_mismatch_error(file: Path, reason: str) -> InputError:
    return InputError(
        f"{file} is for another backbone: {reason}. Check backbone and weights_dir (--backbone, "
        "--weights_dir)."
    )

"""The inputs and hyperparameters that all libraries share. It imports neither JAX nor PyTorch."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Float16, Int, UInt8

type Weights = dict[str, np.ndarray]  # a state dict, with PyTorch's names and axis order

CLASSES_PER_TASK, HEAD_COUNT, COLUMN_COUNT = 5, 20, 10
FEATURE_MAP_SHAPE = (7, 7, 960)
HEAD_WIDTH = 512
COLUMN_WIDTHS, BLOCKS_PER_LEVEL = (16, 32, 64), 3
HEAD_BATCH_SIZE, COLUMN_BATCH_SIZE = 64, 32
LEARNING_RATE, MOMENTUM = 0.01, 0.9
IMAGE_SIZE, MAX_SHIFT = 32, 4
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# A record in CIFAR-100's archive has the coarse label, the fine label, and three color planes.
CIFAR_RECORD_BYTES = 2 + 3 * IMAGE_SIZE**2
# Momentum affects the weights only from the second step.
CHECKED_STEP_COUNT = 2
MATMULS_PER_CALL = 8
WEIGHTS_FILE = "model.safetensors"
_WARMUP_FRACTION = 0.2


@dataclasses.dataclass(frozen=True)
class BenchmarkConfig:
    """The settings that every job receives.

    Attributes:
        use_gpu: Whether the jobs run on a GPU, which gets larger inputs.
        weights_directory: Has a subdirectory of seeded weights for each model.
        pytorch_batch_size: Overrides PyTorch's tuned inference batch size.
    """

    use_gpu: bool
    weights_directory: Path
    pytorch_batch_size: int | None = None

    @property
    def feature_image_count(self) -> int:
        return 4096 if self.use_gpu else 64

    @property
    def training_example_count(self) -> int:
        return 2560 if self.use_gpu else 640

    @property
    def matrix_size(self) -> int:
        return 8192 if self.use_gpu else 2048

    def get_weights_path(self, model_name: str) -> Path:
        """Return the seeded weights file of a model, such as "resnet34" or "head0"."""
        return self.weights_directory / model_name / WEIGHTS_FILE


class DeviceInfo(NamedTuple):
    """The device that a library computes on."""

    gpu_name: str | None
    has_bf16: bool


class CheckOutput(NamedTuple):
    """The values that are compared between libraries.

    Attributes:
        values: A sample of the outputs, or the weight update of a training job.
        initial_weights: The weights from which jaxinc trained, for PyTorch to start from.
    """

    values: np.ndarray
    initial_weights: Weights | None = None


class Job(NamedTuple):
    """One library's implementation of a benchmark case.

    Attributes:
        run: The timed function. It returns only after the device has finished.
        item_count: The number of images, or of matrix products, that one `run` processes.
        check: Computes the values to compare, from jaxinc's initial weights if there are any.
            If it is None, a sample of the result of `run` is compared.
    """

    run: Callable[[], Any]
    item_count: int
    check: Callable[[Weights | None], CheckOutput] | None = None


def generate_images(count: int) -> UInt8[np.ndarray, "count size size 3"]:
    """Return uniform noise images, which are the same on every call."""
    return np.random.default_rng(0).integers(0, 256, (count, IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)


def generate_feature_maps(count: int) -> Float16[np.ndarray, "count rows columns channels"]:
    """Return random feature maps in which half of the values are zero, as after a ReLU."""
    rng, maps = np.random.default_rng(0), np.empty((count, *FEATURE_MAP_SHAPE), np.float16)
    # Generating all maps in float32 at once would determine the process's peak memory.
    for feature_map in maps:
        feature_map[:] = rng.standard_normal(FEATURE_MAP_SHAPE, np.float32).clip(0)
    return maps


def generate_labels(count: int) -> Int[np.ndarray, " count"]:
    """Return labels that cycle through one task's classes."""
    return np.arange(count) % CLASSES_PER_TASK


def compute_weight_update(before: Weights, after: Weights) -> Float[np.ndarray, " parameters"]:
    """Return `after - before` as one vector, excluding batch norm statistics."""
    names = sorted(name for name in before if "running" not in name)
    return np.concatenate([(after[name] - before[name]).ravel() for name in names])


def compute_one_cycle_rate(step: int, step_count: int, peak_rate: float) -> float:
    """Return the learning rate of jaxinc's one-cycle schedule at the zero-based `step`."""
    return float(np.interp((step + 0.5) / step_count, [0, _WARMUP_FRACTION, 1], [0, peak_rate, 0]))

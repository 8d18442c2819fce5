"""Each benchmark case in jaxinc, with its default execution configuration."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

import jaxinc
from jaxinc.core import forward
from jaxinc.core.learner import EncodedImages, TrainingInputs
from jaxinc.core.state import LearnedTask
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.nn.features import extract_features
from jaxinc.runtime import devices
from jaxinc.runtime.execution import resolve_execution_config
from jaxinc.utils.types import Tree
from scripts.benchmarks import workload
from scripts.benchmarks.weight_conversion import convert_from_torch, convert_to_torch
from scripts.benchmarks.workload import BenchmarkConfig, CheckOutput, DeviceInfo, Job

# Takes the training recipe, and whether to apply dropout and augmentation.
type _MethodFactory = Callable[[jaxinc.Recipe, bool], jaxinc.Method]


def create_matmul_job(config: BenchmarkConfig, dtype: str) -> Job:
    """Return a job that multiplies square matrices, to measure the peak FLOP/s."""
    matrix = jax.random.normal(jax.random.key(0), (config.matrix_size,) * 2, dtype)
    # XLA's fast bfloat16 kernel for CPUs requires a float32 result.
    result_dtype = dtype if config.use_gpu else "float32"
    multiply = jax.jit(lambda a, b: jnp.dot(a, b, preferred_element_type=result_dtype))

    def multiply_matrices() -> None:
        jax.block_until_ready([multiply(matrix, matrix) for _ in range(workload.MATMULS_PER_CALL)])

    return Job(multiply_matrices, workload.MATMULS_PER_CALL)


def create_features_job(config: BenchmarkConfig, backbone_name: str) -> Job:
    """Return a job that computes a backbone's feature maps, from host images to host arrays."""
    backbone = Backbone(backbone_name).load(config.get_weights_path(backbone_name).parent)
    images = workload.generate_images(config.feature_image_count)
    execution = resolve_execution_config()
    return Job(lambda: extract_features(backbone, images, execution).maps, len(images))


def create_head_training_job(config: BenchmarkConfig) -> Job:
    """Return a job that trains a head on cached feature maps."""

    def create_method(recipe: jaxinc.Recipe, stochastic: bool) -> jaxinc.Method:
        overrides = {} if stochastic else {"dropout_rate": 0.0}
        # The default initialization has a zero classifier, so the kernel's first gradient is zero.
        return jaxinc.recipes.heads(recipe=recipe, start="torch", **overrides)

    recipe = _create_sgd_recipe(50 if config.use_gpu else 3, workload.HEAD_BATCH_SIZE)
    maps = workload.generate_feature_maps(config.training_example_count)
    return _create_training_job(config, create_method, recipe, maps, [])


def create_column_training_job(config: BenchmarkConfig) -> Job:
    """Return a job that trains a third column, with lateral inputs from two frozen columns."""

    def create_method(recipe: jaxinc.Recipe, stochastic: bool) -> jaxinc.Method:
        shift_fraction = workload.MAX_SHIFT / workload.IMAGE_SIZE
        shift = jaxinc.Shift(shift_fraction) if stochastic else jaxinc.Shift(0, 0)
        return jaxinc.recipes.columns(recipe=recipe, stages=[shift])

    devices.configure_cpu_for_small_networks()
    recipe = _create_sgd_recipe(25 if config.use_gpu else 5, workload.COLUMN_BATCH_SIZE)
    images = workload.generate_images(config.training_example_count)
    return _create_training_job(config, create_method, recipe, images, ["column0", "column1"])


def create_head_scoring_job(config: BenchmarkConfig, image_count: int) -> Job:
    """Return a job that computes all heads' logits from feature maps."""
    model_names = [f"head{index}" for index in range(workload.HEAD_COUNT)]
    state = _load_state(config, jaxinc.recipes.heads(), model_names)
    encoded = EncodedImages(workload.generate_feature_maps(image_count))
    execution = resolve_execution_config()
    return Job(lambda: forward.compute_outputs(state, encoded, execution)["logits"], image_count)


def create_column_scoring_job(config: BenchmarkConfig, image_count: int) -> Job:
    """Return a job that computes all columns' logits from images."""
    method, images = jaxinc.recipes.columns(), workload.generate_images(image_count)
    state = _load_state(config, method, [f"column{i}" for i in range(workload.COLUMN_COUNT)])
    return Job(lambda: jaxinc.scores(method, state, images, "max_logit"), image_count)


def get_device_info() -> DeviceInfo:
    """Return the device that JAX computes on."""
    gpu_name = None if devices.is_cpu_backend() else jax.local_devices()[0].device_kind
    return DeviceInfo(gpu_name, resolve_execution_config().matmul_dtype == "bfloat16")


def get_peak_device_bytes() -> int:
    """Return the peak GPU memory.

    Raises:
        RuntimeError: If JAX has no GPU.
    """
    if devices.is_cpu_backend():
        raise RuntimeError("PyTorch has a GPU, but JAX does not. Install jaxinc[cuda].")
    return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]


def _create_sgd_recipe(epoch_count: int, batch_size: int) -> jaxinc.Recipe:
    learning_rate, momentum = workload.LEARNING_RATE, workload.MOMENTUM
    return jaxinc.Recipe(
        epoch_count, batch_size, learning_rate, schedule="constant", momentum=momentum
    )


def _list_class_names(task_index: int) -> tuple[str, ...]:
    return tuple(f"{task_index}.{index}" for index in range(workload.CLASSES_PER_TASK))


def _load_state(
    config: BenchmarkConfig, method: jaxinc.Method, model_names: list[str]
) -> jaxinc.State:
    """Return a state that has one task for each seeded head or column in `model_names`."""
    tasks = []
    for index, name in enumerate(model_names):
        variables = convert_from_torch(safetensors.numpy.load_file(config.get_weights_path(name)))
        tasks.append(LearnedTask(_list_class_names(index), variables, {}))
    is_pretrained = method.learner.has_frozen_encoder
    weights_dir = config.get_weights_path("resnet34").parent if is_pretrained else None
    return dataclasses.replace(jaxinc.init(method, weights_dir=weights_dir), tasks=tuple(tasks))


def _build_train_function(state: jaxinc.State, examples: np.ndarray) -> Callable[[], Tree]:
    """Return a function that initializes and trains the next task, and returns its host arrays."""
    images, labels = (
        workload.generate_images(len(examples)),
        workload.generate_labels(len(examples)),
    )
    task = jaxinc.Task(_list_class_names(len(state.tasks)), images, labels)
    inputs = TrainingInputs(task, (), resolve_execution_config(), encoded=EncodedImages(examples))
    learner = state.method.learner
    return lambda: jax.device_get(learner.train(state, inputs, jax.random.key(0)).task)


def _create_training_job(
    config: BenchmarkConfig,
    create_method: _MethodFactory,
    recipe: jaxinc.Recipe,
    examples: np.ndarray,
    model_names: list[str],
) -> Job:
    """Return a job that trains on `examples`, after the tasks in `model_names`.

    Each call includes initialization and host transfers, so `recipe` needs several epochs.
    """

    def train_checked_steps(learning_rate: float) -> workload.Weights:
        checked_recipe = dataclasses.replace(
            recipe, epochs=workload.CHECKED_STEP_COUNT, learning_rate=learning_rate
        )
        state = _load_state(config, create_method(checked_recipe, False), model_names)
        return convert_to_torch(_build_train_function(state, examples[: recipe.batch_size])())

    before, after = train_checked_steps(0.0), train_checked_steps(recipe.learning_rate)
    check_output = CheckOutput(workload.compute_weight_update(before, after), before)
    jax.clear_caches()  # The first timed call must include all compilation.
    state = _load_state(config, create_method(recipe, True), model_names)
    train = _build_train_function(state, examples)
    return Job(train, len(examples) * recipe.epochs, lambda _: check_output)

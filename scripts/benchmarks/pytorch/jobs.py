"""Each benchmark case in PyTorch. `jaxinc_jobs` has functions of the same names."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from scripts.benchmarks import workload
from scripts.benchmarks.pytorch import execution, models, training
from scripts.benchmarks.pytorch.execution import DEVICE, HAS_GPU
from scripts.benchmarks.pytorch.models import Column, Head
from scripts.benchmarks.pytorch.training import Batch, Trainer
from scripts.benchmarks.variants import Variant
from scripts.benchmarks.workload import BenchmarkConfig, CheckOutput, DeviceInfo, Job

# The fastest on a CPU, whose cache should hold the feature maps. --pytorch_batch_size overrides it.
_CPU_BATCH_SIZES = {"resnet34": 16, "densenet201": 8, "dinov2_small": 8, "head": 64, "column": 64}
_GPU_BATCH_SIZE = 256


def create_matmul_job(config: BenchmarkConfig, variant: Variant) -> Job:
    """Return a job that multiplies square matrices, to measure the peak FLOP/s."""
    size = config.matrix_size
    matrix = torch.randn(size, size, device=DEVICE, dtype=execution.get_dtype(variant))
    result = torch.empty_like(matrix)

    def multiply_matrices() -> None:
        for _ in range(workload.MATMULS_PER_CALL):
            torch.mm(matrix, matrix, out=result)
        execution.synchronize_device()

    return Job(multiply_matrices, workload.MATMULS_PER_CALL)


def create_features_job(config: BenchmarkConfig, variant: Variant, backbone_name: str) -> Job:
    """Return a job that computes a backbone's feature maps, from host images to host arrays."""
    from scripts.benchmarks.pytorch.backbones import BACKBONES  # timm takes seconds to import.

    model = BACKBONES[backbone_name](config.get_weights_path(backbone_name))
    images = workload.generate_images(config.feature_image_count)
    return _create_inference_job(config, variant, model, backbone_name, images)


def create_head_training_job(config: BenchmarkConfig, variant: Variant) -> Job:
    """Return a job that trains a head on cached feature maps."""
    head = Head()
    trainer = Trainer(head, head, variant)
    maps = torch.from_numpy(workload.generate_feature_maps(config.training_example_count))
    maps = maps.to(DEVICE).to(execution.get_dtype(variant))
    return _create_training_job(
        trainer, maps, training.generate_head_batches, workload.HEAD_BATCH_SIZE
    )


def create_column_training_job(config: BenchmarkConfig, variant: Variant) -> Job:
    """Return a job that trains a third column, with lateral inputs from two frozen columns."""
    predecessors = execution.freeze_model(models.Columns(_load_columns(config, 2)), variant)
    column = Column(is_first=False)

    def compute_logits(images: Tensor) -> Tensor:
        maps = column.compute_maps(*predecessors.compute_third_column_inputs(images))
        return column.compute_logits(maps)

    trainer = Trainer(column, compute_logits, variant)
    images = torch.from_numpy(workload.generate_images(config.training_example_count)).to(DEVICE)
    return _create_training_job(
        trainer, images, training.generate_column_batches, workload.COLUMN_BATCH_SIZE
    )


def create_head_scoring_job(config: BenchmarkConfig, variant: Variant, image_count: int) -> Job:
    """Return a job that computes all heads' logits from feature maps."""
    heads = [_load_weights(Head(), config, f"head{index}") for index in range(workload.HEAD_COUNT)]
    model = models.StackedHeads(heads) if variant.stacked else models.Heads(heads)
    maps = workload.generate_feature_maps(image_count)
    return _create_inference_job(config, variant, model, "head", maps)


def create_column_scoring_job(config: BenchmarkConfig, variant: Variant, image_count: int) -> Job:
    """Return a job that computes all columns' logits from images."""
    columns = _load_columns(config, workload.COLUMN_COUNT)
    model = models.StackedColumns(columns) if variant.stacked else models.Columns(columns)
    images = workload.generate_images(image_count)
    return _create_inference_job(config, variant, model, "column", images)


def get_batch_size(network: str) -> int:
    """Return the tuned inference batch size of a backbone, "head" or "column"."""
    return _GPU_BATCH_SIZE if HAS_GPU else _CPU_BATCH_SIZES[network]


def get_device_info() -> DeviceInfo:
    """Return the device that PyTorch computes on."""
    return DeviceInfo(torch.cuda.get_device_name() if HAS_GPU else None, execution.has_bf16())


def get_peak_device_bytes() -> int:
    """Return the peak GPU memory, and release cached memory for the other workers."""
    torch.cuda.empty_cache()
    return torch.cuda.max_memory_allocated()


def count_flops(function: Callable[[], Any]) -> tuple[Any, int]:
    """Return `function()`, and the FLOPs of its matrix products and direct convolutions."""
    from torch.utils import flop_counter

    def count_attention_flops(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
        return flop_counter.sdpa_flop_count(query, key, value)

    mapping = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: count_attention_flops}
    with flop_counter.FlopCounterMode(display=False, custom_mapping=mapping) as counter:
        return function(), counter.get_total_flops()


def _load_weights[Module: nn.Module](model: Module, config: BenchmarkConfig, name: str) -> Module:
    model.load_state_dict(safetensors.torch.load_file(config.get_weights_path(name)))
    return model


def _load_columns(config: BenchmarkConfig, column_count: int) -> list[Column]:
    return [
        _load_weights(Column(is_first=index == 0), config, f"column{index}")
        for index in range(column_count)
    ]


def _create_inference_job(
    config: BenchmarkConfig, variant: Variant, model: nn.Module, network: str, inputs: np.ndarray
) -> Job:
    batch_size = config.pytorch_batch_size or get_batch_size(network)
    run_inference = execution.build_inference_function(model, variant, batch_size)
    return Job(lambda: run_inference(torch.from_numpy(inputs)).numpy(), len(inputs))


def _create_training_job(
    trainer: Trainer,
    inputs: Tensor,
    generate_batches: Callable[..., Iterable[Batch]],
    batch_size: int,
) -> Job:
    """Return a job that trains for one more epoch per call, on data that stays on the device."""
    labels = torch.from_numpy(workload.generate_labels(len(inputs))).to(DEVICE)

    def compute_check_output(initial_weights: workload.Weights | None) -> CheckOutput:
        if initial_weights is None:
            raise RuntimeError("The training check requires jaxinc's initial_weights; got None.")
        trainer.reset_state(initial_weights)
        for _ in range(workload.CHECKED_STEP_COUNT):
            batches = generate_batches(inputs[:batch_size], labels[:batch_size], stochastic=False)
            trainer.train_batches(batches)
        trained = {name: x.cpu().numpy() for name, x in trainer.model.state_dict().items()}
        return CheckOutput(workload.compute_weight_update(initial_weights, trained))

    def train_epoch() -> None:
        trainer.train_batches(generate_batches(inputs, labels))

    return Job(train_epoch, len(inputs), compute_check_output)

"""Applying a `Variant` to the process and to a model's inference."""

from collections.abc import Callable
from typing import Any

import psutil
import torch
from torch import Tensor, nn

from scripts.benchmarks.pytorch.models import NHWCModule, fold_batch_norms
from scripts.benchmarks.variants import Variant

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
_GRAPH_WARMUP_CALL_COUNT = 3


def has_bf16() -> bool:
    """Return whether `DEVICE` has native bfloat16 instructions."""
    if HAS_GPU:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def configure_process(variant: Variant) -> None:
    """Set PyTorch's global seed, thread count, autotuning and precision."""
    torch.manual_seed(0)
    if HAS_GPU:
        torch.set_num_threads(2)  # Many workers start concurrently, and the host computes little.
    elif hasattr(psutil.Process, "cpu_affinity"):
        torch.set_num_threads(min(torch.get_num_threads(), len(psutil.Process().cpu_affinity())))
    torch.backends.cudnn.benchmark = variant.tuned
    if variant.tuned and HAS_GPU:
        torch.set_float32_matmul_precision("high")


def synchronize_device() -> None:
    """Wait until `DEVICE` has finished all queued operations."""
    if HAS_GPU:
        torch.cuda.synchronize()


def get_dtype(variant: Variant) -> torch.dtype:
    """Return the dtype of the variant's inputs and frozen weights."""
    return torch.bfloat16 if variant.bf16 else torch.float32


def move_to_device[Module: nn.Module](model: Module, variant: Variant) -> Module:
    """Move `model` to `DEVICE`, in the variant's memory format."""
    memory_format = torch.channels_last if variant.tuned else torch.contiguous_format
    for module in model.modules():
        if isinstance(module, NHWCModule):
            module.memory_format = memory_format
    return model.to(DEVICE, memory_format=memory_format)


def freeze_model[Module: nn.Module](model: Module, variant: Variant) -> Module:
    """Convert `model` for inference on `DEVICE`, in place."""
    model.eval()
    if variant.tuned:
        fold_batch_norms(model)
    return move_to_device(model.requires_grad_(False).to(get_dtype(variant)), variant)


def build_inference_function(
    model: nn.Module, variant: Variant, batch_size: int
) -> Callable[..., Tensor]:
    """Return `run(inputs, keep_on_device=False)`, which applies `model` to any number of rows."""
    forward = freeze_model(model, variant)
    if variant.compiled:
        from torch._inductor import config

        config.freezing = True
        forward = torch.compile(forward, dynamic=False)
    forward = CudaGraphFunction(forward) if variant.graphed else forward

    @torch.no_grad()
    def run_inference(inputs: Tensor, keep_on_device: bool = False) -> Tensor:
        inputs, size, outputs = inputs.to(DEVICE), min(batch_size, len(inputs)), None
        options = {"device": DEVICE} if keep_on_device else {"pin_memory": HAS_GPU}
        # The last batch overlaps the previous one, so that all batches have the same shape.
        for start in (*range(0, len(inputs) - size, size), len(inputs) - size):
            result = forward(inputs[start : start + size])
            if outputs is None:
                outputs = torch.empty(len(inputs), *result.shape[1:], dtype=result.dtype, **options)
            outputs[start : start + size].copy_(result, non_blocking=True)
        synchronize_device()
        return outputs

    return run_inference


class CudaGraphFunction:
    """Captures a function's first call as a CUDA graph. Each call overwrites the last result."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._graph = function, None

    def __call__(self, *inputs: Tensor) -> Any:
        if self._graph is None:
            self._capture_graph(inputs)
        for static_input, tensor in zip(self._inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._graph.replay()
        return self._result

    def _capture_graph(self, inputs: tuple[Tensor, ...]) -> None:
        self._inputs, stream = [tensor.clone() for tensor in inputs], torch.cuda.Stream()
        torch.cuda.synchronize()
        # Compilation, cuDNN's autotuning and the optimizer's allocations must precede the capture.
        with torch.cuda.stream(stream):
            for _ in range(_GRAPH_WARMUP_CALL_COUNT):
                self._function(*self._inputs)
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._result = self._function(*self._inputs)

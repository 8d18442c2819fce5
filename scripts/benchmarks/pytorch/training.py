"""The PyTorch training step, and the batches of heads and columns."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from scripts.benchmarks import workload
from scripts.benchmarks.pytorch import execution
from scripts.benchmarks.pytorch.execution import DEVICE
from scripts.benchmarks.variants import Variant

type Batch = tuple[Tensor, ...]  # the labels, followed by the model's inputs


class Trainer:
    """Minimizes the cross-entropy of `compute_logits` over the parameters of `model`, by SGD."""

    def __init__(
        self, model: nn.Module, compute_logits: Callable[..., Tensor], variant: Variant
    ) -> None:
        self.model = execution.move_to_device(model, variant).train()
        self.optimizer = torch.optim.SGD(
            model.parameters(),
            workload.LEARNING_RATE,
            workload.MOMENTUM,
            fused=variant.tuned or None,
        )

        def compute_loss(labels: Tensor, *inputs: Tensor) -> Tensor:
            # A CUDA graph cannot use autocast's weight cache, and each weight is cast only once.
            with torch.autocast(DEVICE.type, torch.bfloat16, variant.bf16, cache_enabled=False):
                return functional.cross_entropy(compute_logits(*inputs), labels)

        self._compute_loss = (
            torch.compile(compute_loss, dynamic=False) if variant.compiled else compute_loss
        )
        # The graph includes the optimizer step, which mode="reduce-overhead" would exclude.
        self.train_step = (
            execution.CudaGraphFunction(self._train_step) if variant.graphed else self._train_step
        )

    def train_batches(self, batches: Iterable[Batch]) -> None:
        """Take one step per batch, and wait for the device."""
        for batch in batches:
            self.train_step(*batch)
        execution.synchronize_device()

    def reset_state(self, weights: workload.Weights) -> None:
        """Load `weights` and zero the momentum, in place, since a CUDA graph stores addresses."""
        self.model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        for state in self.optimizer.state.values():
            state["momentum_buffer"].zero_()

    def _train_step(self, *batch: Tensor) -> None:
        self.optimizer.zero_grad()
        self._compute_loss(*batch).backward()
        self.optimizer.step()


def count_head_steps(example_count: int) -> int:
    """Return the number of batches that `generate_head_batches` yields."""
    return -(-example_count // workload.HEAD_BATCH_SIZE)


def generate_head_batches(maps: Tensor, labels: Tensor, stochastic: bool = True) -> Iterator[Batch]:
    """Yield one epoch of labels, feature maps and dropout masks. The last batch wraps around.

    Unless `stochastic`, the masks are all ones.
    """
    example_count, step_count = len(maps), count_head_steps(len(maps))
    positions = torch.arange(step_count * workload.HEAD_BATCH_SIZE, device=DEVICE) % example_count
    order = torch.randperm(example_count, device=DEVICE)[positions].view(step_count, -1)
    ones = maps.new_ones(step_count, workload.HEAD_BATCH_SIZE, workload.HEAD_WIDTH)
    masks = functional.dropout(ones, 0.5, training=stochastic)
    for batch_labels, indices, mask in zip(labels[order], order, masks, strict=True):
        yield batch_labels, maps.index_select(0, indices), mask


def generate_column_batches(
    images: Tensor, labels: Tensor, stochastic: bool = True
) -> Iterator[Batch]:
    """Return one epoch of labels and images, which one gather shifts and flips if `stochastic`."""
    image_count, max_shift, batch_size = len(images), workload.MAX_SHIFT, workload.COLUMN_BATCH_SIZE
    order = torch.randperm(image_count, device=DEVICE)
    shifts = torch.randint(-max_shift, max_shift + 1, (2, image_count, 1), device=DEVICE)
    rows, columns = (
        max_shift + shifts * stochastic + torch.arange(workload.IMAGE_SIZE, device=DEVICE)
    )
    is_flipped = torch.rand(image_count, 1, device=DEVICE) < 0.5 * stochastic
    columns = torch.where(is_flipped, columns.flip(1), columns)
    padded = functional.pad(images, (0, 0, *[max_shift] * 4))
    crops = padded[order[:, None, None], rows[:, :, None], columns[:, None]]
    return zip(labels[order].split(batch_size), crops.split(batch_size), strict=True)

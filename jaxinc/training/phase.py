"""`TrainingPhase`: the loss, optimizer and sampler of one run of the training loop."""

import dataclasses
from collections.abc import Mapping
from typing import Protocol

import numpy as np
from jaxtyping import Array, Float, Int, Key

from jaxinc.training.optimizers import Recipe
from jaxinc.training.samplers import Sampler, ShuffleSampler
from jaxinc.utils.errors import require_at_least
from jaxinc.utils.types import Tree


class LossFunction(Protocol):
    """The loss on one device's shard of a batch. Equal functions share one compiled step."""

    def __hash__(self) -> int: ...

    def __call__(
        self,
        variables: Tree,
        frozen: Tree,
        batch: Tree,
        keys: Key[Array, " batch"],
        axis_name: str | None,
        /,
    ) -> tuple[Float[Array, ""], Tree]:
        """Compute the loss.

        Args:
            variables: A dict of collections. Gradients are taken with respect to "params".
            frozen: Arrays that are only read, such as a backbone, a teacher or class masks.
            batch: Rows of the examples, after the phase's transform.
            keys: One random key per example, so that results do not depend on the device count.
            axis_name: The device axis for collectives, or None on a single device.

        Returns:
            The mean loss, and a dict of the collections other than "params" that changed.
        """
        ...


class BatchTransform(Protocol):
    """Gradient-free work before the loss: augmentation, frozen layers or a teacher's pass.

    It must treat each example independently, since an accelerator applies it to the batches of
    several steps at once.
    """

    def __hash__(self) -> int: ...

    def __call__(self, frozen: Tree, batch: Tree, keys: Key[Array, " batch"], /) -> Tree:
        """Return the batch that the loss function receives."""
        ...


@dataclasses.dataclass(frozen=True)
class TrainingPhase:
    """One optimization. A learner trains a task with a sequence of phases.

    Attributes:
        loss_fn: A hashable `LossFunction`. Use `bind` to give it static arguments.
        recipe: The optimizer, its learning rate schedule, the batch size and the epoch count.
        transform: A hashable `BatchTransform`, or None.
        sampler: Selects the examples of each step.
        learning_rate_scales: Factors for top-level entries of `variables["params"]`, by name. The
            default factor is 1, and 0 freezes an entry.

    Raises:
        InputError: If a learning rate scale is negative.
    """

    loss_fn: LossFunction
    recipe: Recipe
    transform: BatchTransform | None = None
    sampler: Sampler = dataclasses.field(default_factory=ShuffleSampler)
    learning_rate_scales: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, scale in self.learning_rate_scales.items():
            require_at_least(f"learning_rate_scales[{name!r}]", scale, 0)

    def count_steps_per_epoch(self, example_count: int) -> int:
        """Return the number of optimizer steps in one epoch of the sampler."""
        return self.recipe.count_steps_per_epoch(self.sampler.get_epoch_size(example_count))

    def count_steps(self, example_count: int) -> int:
        """Return the number of optimizer steps on `example_count` examples."""
        return len(self.compute_learning_rates(example_count))

    def compute_learning_rates(self, example_count: int) -> Float[np.ndarray, " steps"]:
        """Return the learning rate of each step."""
        return self.recipe.compute_learning_rates(self.sampler.get_epoch_size(example_count))

    def sample_epoch(
        self, generator: np.random.Generator, example_count: int, step_count: int
    ) -> Int[np.ndarray, "steps batch"]:
        """Return the example indices of the next `step_count` steps."""
        return self.sampler.sample(generator, example_count, (step_count, self.recipe.batch_size))

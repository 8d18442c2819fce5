"""Samplers, which select the examples of each training step."""

import dataclasses
from typing import Annotated, Protocol

import numpy as np
import pydantic
from jaxtyping import Int

from jaxinc.utils.config import config_class
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Labels

type BatchIndices = Int[np.ndarray, "steps batch"]


class Sampler(Protocol):
    """Selects example indices on the host. `generator` must be its only source of randomness."""

    def get_epoch_size(self, example_count: int) -> int:
        """Return the number of examples that count as one epoch."""
        ...

    def sample(
        self, generator: np.random.Generator, example_count: int, shape: tuple[int, int]
    ) -> BatchIndices:
        """Return one epoch's indices, with `shape` = (steps, batch size)."""
        ...


@dataclasses.dataclass(frozen=True)
class ShuffleSampler:
    """Visits every example once per epoch, in random order."""

    def get_epoch_size(self, example_count: int) -> int:
        return example_count

    def sample(
        self, generator: np.random.Generator, example_count: int, shape: tuple[int, int]
    ) -> BatchIndices:
        # The last batch wraps around, since zero padding would corrupt batch normalization.
        return np.resize(generator.permutation(example_count), shape)


@dataclasses.dataclass(frozen=True, eq=False)
class ClassBalancedSampler:
    """Draws with replacement, so that every class in `labels` is equally likely."""

    labels: Labels

    def get_epoch_size(self, example_count: int) -> int:
        if len(self.labels) != example_count:
            raise InputError(
                f"labels must have one entry for each of the {example_count} examples; got "
                f"{len(self.labels)}."
            )
        return example_count

    def sample(
        self, generator: np.random.Generator, example_count: int, shape: tuple[int, int]
    ) -> BatchIndices:
        _, inverse, counts = np.unique(self.labels, return_inverse=True, return_counts=True)
        return generator.choice(example_count, shape, p=1 / (counts[inverse] * len(counts)))


@config_class
class ReplaySampler:
    """Fills a fixed fraction of each batch with exemplars, as experience replay does.

    An epoch visits each of the other examples once.

    Attributes:
        exemplar_count: The examples at indices below this are the exemplars. It may be 0.
        replay_fraction: The fraction of each batch that they fill, below 1.
    """

    exemplar_count: pydantic.NonNegativeInt
    replay_fraction: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.5

    def get_epoch_size(self, example_count: int) -> int:
        if self.exemplar_count >= example_count:
            raise InputError(
                f"exemplar_count must be less than the example count, {example_count}; got "
                f"{self.exemplar_count}."
            )
        new_fraction = 1 - self.replay_fraction if self.exemplar_count else 1
        return round((example_count - self.exemplar_count) / new_fraction)

    def sample(
        self, generator: np.random.Generator, example_count: int, shape: tuple[int, int]
    ) -> BatchIndices:
        step_count, batch_size = shape
        replay_size = int(self.replay_fraction * batch_size) if self.exemplar_count else 0
        new = generator.permutation(np.arange(self.exemplar_count, example_count))
        replayed = generator.integers(max(self.exemplar_count, 1), size=(step_count, replay_size))
        return np.hstack([np.resize(new, (step_count, batch_size - replay_size)), replayed])

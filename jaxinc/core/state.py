"""`State`: everything that a method has learned."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxinc.core.image_index import ImageIndex, get_largest_shape
from jaxinc.nn.backbones.loading import LoadedBackbone
from jaxinc.utils import hashing
from jaxinc.utils.types import Labels, Tree

# Each entry of a dict under this key is saved separately, and rewritten only when it changes.
BLOCKS_KEY = "blocks"
# The keys of `State.shared`.
LEARNER_KEY, READOUTS_KEY, EXEMPLARS_KEY = "network", "readouts", "exemplars"


@dataclasses.dataclass(frozen=True, eq=False)
class LearnedTask:
    """The immutable result of one task.

    Attributes:
        class_names: The classes that the task added.
        variables: The task's own parameters, such as its head or column.
        exemplars: The exemplars of a `Memory`. Empty under a `Budget`, or with no memory.
    """

    class_names: tuple[str, ...]
    variables: Tree = dataclasses.field(repr=False)
    exemplars: Tree = dataclasses.field(repr=False)

    @property
    def arrays(self) -> Tree:
        """The tree that a checkpoint stores."""
        return {"variables": self.variables, "exemplars": self.exemplars}

    @functools.cached_property
    def digest(self) -> str:
        """The hash of `arrays`. It is cached, since every save needs that of every task."""
        return hashing.hash_tree(self.arrays)


@dataclasses.dataclass(frozen=True, eq=False)
class State:
    """An immutable model. It holds host arrays, so it is independent of the devices.

    Attributes:
        method: The `Method` that produced it.
        backbone: The pretrained backbone, or None if the learner trains from scratch.
        tasks: The learned tasks, in order.
        shared: The arrays that each task replaces: the learner's shared variables, each readout's
            state, a `Budget`'s exemplars, and cached outputs on exemplars.
        lineage: A hash for each update so far, by which `save` recognizes its predecessors.
        image_index: The images of each class.
        bit_depth: The significant bits of 16-bit image files that declare none, if specified.
    """

    method: Any = dataclasses.field(repr=False)
    backbone: LoadedBackbone | None
    tasks: tuple[LearnedTask, ...] = ()
    shared: Tree = dataclasses.field(default_factory=dict, repr=False)
    lineage: tuple[str, ...] = ()
    image_index: ImageIndex = dataclasses.field(default_factory=dict, repr=False)
    bit_depth: int | None = None

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes in the order learned, which is the column order of scores."""
        return tuple(name for task in self.tasks for name in task.class_names)

    @property
    def task_sizes(self) -> tuple[int, ...]:
        """The number of classes that each task added."""
        return tuple(len(task.class_names) for task in self.tasks)

    @property
    def image_shape(self) -> tuple[int, int] | None:
        """The largest shape at which any class was learned, or None if it is unknown."""
        return get_largest_shape(self.image_index.values())

    @property
    def pretrained(self) -> LoadedBackbone:
        """`backbone`, for a learner that always has one."""
        assert self.backbone is not None, "the learner has no pretrained backbone"
        return self.backbone

    @property
    def backbone_digest(self) -> str:
        """The hash of the pretrained weights, or "" if there are none."""
        return self.backbone.digest if self.backbone else ""

    @property
    def adapter(self) -> Tree:
        """The backbone's trained adapter, or {}."""
        return self.backbone.adapter if self.backbone else {}

    @property
    def shared_variables(self) -> Tree:
        """The `TrainedVariables.shared` of the last task, or {}."""
        return self.shared.get(LEARNER_KEY, {})

    def get_readout_state(self, readout_name: str) -> Tree:
        """Return the readout's last `fit` result, or {}."""
        return self.shared.get(READOUTS_KEY, {}).get(readout_name, {})

    def get_class_indices(self, class_names: Iterable[str]) -> Labels:
        """Return the index of each name in `self.class_names`."""
        index_by_name = {name: index for index, name in enumerate(self.class_names)}
        return np.array([index_by_name[name] for name in class_names])

    def count_parameters(self) -> int:
        """Count the learner's trained weights, excluding a frozen backbone's."""
        trees = [self.adapter, *(variables.get("params") for variables in self._list_variables())]
        return sum(leaf.size for leaf in jax.tree.leaves(trees))

    def count_exemplars(self) -> int:
        """Count the stored training images."""
        return sum(len(exemplars.get("labels", ())) for exemplars in self._list_exemplars())

    def count_stored_bytes(self) -> dict[str, int]:
        """Return the sizes of the "network", "exemplars", "readouts" and their "total"."""
        trees = {
            "network": [self.adapter, *self._list_variables()],
            "exemplars": self._list_exemplars(),
            "readouts": {**self.shared, LEARNER_KEY: None, EXEMPLARS_KEY: None},
        }
        sizes = {name: sum(x.nbytes for x in jax.tree.leaves(tree)) for name, tree in trees.items()}
        return {**sizes, "total": sum(sizes.values())}

    def _list_exemplars(self) -> list[Tree]:
        budgeted = self.shared.get(EXEMPLARS_KEY, {}).values()
        return [*budgeted, *(task.exemplars for task in self.tasks)]

    def _list_variables(self) -> list[Tree]:
        return [self.shared_variables, *(task.variables for task in self.tasks)]

"""The fine-tuned fully connected (FC) readout (Siddiqui and Park, 2021)."""

import numpy as np
from jaxtyping import Array, Float, Key
from pydantic import PositiveInt

from jaxinc.core.exemplar_memory import Budget, Memory
from jaxinc.core.herding import select_first_per_class
from jaxinc.core.outputs import OutputLayout, Outputs
from jaxinc.core.readout import Readout, ReadoutInputs, register_readout
from jaxinc.training import loop
from jaxinc.training.linear import apply_linear, resize_linear
from jaxinc.training.losses import compute_cross_entropy
from jaxinc.training.optimizers import Recipe
from jaxinc.training.phase import TrainingPhase
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Tree

_DEFAULT_RECIPE = Recipe(epochs=10, batch_size=128, learning_rate=0.005, min_steps=100)


@register_readout("fc")
class FineTunedFC(Readout):
    """A square linear layer on all logits, retrained from the identity after each task.

    Attributes:
        per_class: The number of exemplars per class to train on, in herding order. With None it
            trains on all images, and its name is "fc_all".
        recipe: The optimizer settings.
    """

    per_class: PositiveInt | None
    recipe: Recipe = _DEFAULT_RECIPE

    required_outputs = frozenset({"logits", "exemplar_logits"})
    supports_padding = True

    @property
    def name(self) -> str:
        return "fc_all" if self.per_class is None else "fc"

    def validate_memory(self, memory: Memory | Budget | None) -> None:
        if memory is None or not memory.guarantees_capacity(self.per_class):
            raise InputError(
                f"Readout {self.name!r} requires a memory that retains as many images as "
                f"Memory(per_class={self.per_class}); got memory={memory}."
            )

    def fit(self, stored: Tree, inputs: ReadoutInputs, key: Key[Array, ""]) -> Tree:
        logits, labels = inputs.exemplar_outputs["logits"]
        class_count = logits.shape[1]
        identity = {
            "kernel": np.eye(class_count, dtype=np.float32),
            "bias": np.zeros(class_count, np.float32),
        }
        indices = select_first_per_class(labels, self.per_class)
        examples = logits[indices], labels[indices]
        phase = TrainingPhase(_compute_loss, self.recipe)
        return loop.fit(phase, {"params": identity}, {}, examples, key, inputs.execution)["params"]

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        layer = resize_linear(stored, layout.class_capacity)
        return {**layer, "kernel": layout.pad_classes(layer["kernel"])}

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        return apply_linear(params, outputs["logits"])


def _compute_loss(
    variables: Tree, frozen: Tree, batch: Tree, keys: Key[Array, " batch"], axis_name: str | None
) -> tuple[Float[Array, ""], Tree]:
    logits, labels = batch
    return compute_cross_entropy(apply_linear(variables["params"], logits), labels), {}

"""SimpleCIL (Zhou et al., 2024): the nearest class mean, by cosine similarity."""

import numpy as np
from jaxtyping import Array, Float, Key

from jaxinc.core.outputs import OutputLayout, Outputs, normalize_rows
from jaxinc.core.readout import Readout, ReadoutInputs, RetentionMasks, register_readout
from jaxinc.readouts.class_statistics import add_by_class, sum_by_class
from jaxinc.utils.types import Labels, Tree


@register_readout("simplecil")
class SimpleCIL(Readout):
    """Scores a class by the cosine between its mean and the image's pooled features.

    It stores each class's sum, which has the direction of the mean and is updated by addition.
    """

    required_outputs = frozenset({"pooled"})
    supports_padding = True
    logit_scale = 30

    def fit(self, stored: Tree, inputs: ReadoutInputs, key: Key[Array, ""]) -> Tree:
        sums = sum_by_class(inputs.outputs["pooled"], inputs.labels)
        return self.merge(stored, {"sums": sums.astype(np.float32)}, inputs.class_indices)

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        return {"means": layout.pad_classes(normalize_rows(stored["sums"]))}

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        return normalize_rows(outputs["pooled"]) @ params["means"].T

    def forget(self, stored: Tree, retained: RetentionMasks) -> Tree:
        return {"sums": stored["sums"][retained.classes]}

    def merge(self, stored: Tree, other: Tree, class_indices: Labels) -> Tree:
        return {"sums": add_by_class(stored.get("sums"), other["sums"], class_indices)}

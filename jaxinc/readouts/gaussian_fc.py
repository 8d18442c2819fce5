"""The default readout of columns with exemplars: a weighted sum of `gaussian` and `fc` scores."""

import math

from jaxtyping import Array, Float
from pydantic import PositiveInt

from jaxinc.core.outputs import Outputs
from jaxinc.core.readout import Readout, register_readout
from jaxinc.readouts.fine_tuned_fc import FineTunedFC
from jaxinc.readouts.gaussian.refitted import RefittedGaussian
from jaxinc.utils.types import Tree

# The `per_class` at which both weights are 1. It was tuned on held-out training images.
_EQUAL_WEIGHT_EXEMPLAR_COUNT = 20


@register_readout("gaussian_fc")
class GaussianFC(Readout):
    """Adds the scores of `RefittedGaussian()` and `FineTunedFC(per_class)`.

    The method must have both of those readouts.

    Attributes:
        per_class: The number of exemplars per class. `fc` is the more accurate component with few
            exemplars, so its weight is proportional to `1 / sqrt(per_class)`.
    """

    per_class: PositiveInt

    required_outputs = frozenset({"logits", "column_features"})
    supports_padding = True

    @property
    def components(self) -> tuple[Readout, ...]:
        return RefittedGaussian(), FineTunedFC(self.per_class)

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        gaussian_scores, fc_scores = (
            component.compute_scores(component_params, outputs)
            for component, component_params in zip(self.components, params, strict=True)
        )
        fc_weight = math.sqrt(_EQUAL_WEIGHT_EXEMPLAR_COUNT / self.per_class)
        # The Gaussian scores may have fewer padding columns.
        return gaussian_scores + fc_weight * fc_scores[:, : gaussian_scores.shape[1]]

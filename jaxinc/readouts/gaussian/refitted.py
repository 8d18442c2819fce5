"""The `gaussian` readout of columns, on the pooled features of all columns."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float, Key
from pydantic import PositiveInt

from jaxinc.core.outputs import OutputLayout, Outputs
from jaxinc.core.readout import Readout, ReadoutInputs, register_readout
from jaxinc.readouts.gaussian.readout import Gaussian
from jaxinc.utils.types import Tree

# Each column adds features, and the covariance is quadratic in their number. Ten ResNet-20
# columns are within this limit.
_MAX_FEATURES = 5000


@register_readout("refitted_gaussian")
class RefittedGaussian(Readout):
    """The `Gaussian` readout, refitted on the herded exemplars of all classes after each task.

    A new column extends the features, which invalidates the previous summaries. Its name within a
    method is "gaussian". Its probabilities are not calibrated, and it does not detect novelty.

    Attributes:
        rank: The number of principal directions to store per class.
    """

    rank: PositiveInt = 24

    required_outputs = frozenset({"column_features", "exemplar_column_features"})
    supports_padding = True

    @property
    def name(self) -> str:
        return Gaussian.kind

    def fit(self, stored: Tree, inputs: ReadoutInputs, key: Key[Array, ""]) -> Tree:
        features, labels = inputs.exemplar_outputs["column_features"]
        exemplars = ReadoutInputs(labels, np.unique(labels), {"pooled": _sketch_features(features)})
        return Gaussian(self.rank).fit({}, exemplars, key)

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        return Gaussian(self.rank).build_params(stored, layout)

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        features = _sketch_features(outputs["column_features"])
        return Gaussian(self.rank).compute_scores(params, {"pooled": features})


def _sketch_features(features: Float[Any, "images width"]) -> Float[Any, "images sketch_width"]:
    """Reduce NumPy or JAX rows to at most `_MAX_FEATURES` float32 values, with a count sketch.

    Each excess feature is added, with a random sign, at its index modulo `_MAX_FEATURES`.
    """
    xp = features.__array_namespace__()
    sketch = features[:, :_MAX_FEATURES].astype(np.float32)
    for start in range(_MAX_FEATURES, features.shape[1], _MAX_FEATURES):
        excess = features[:, start : start + _MAX_FEATURES]
        # NumPy guarantees that RandomState's stream never changes, so stored models stay valid.
        signs = np.random.RandomState(start).choice([-1, 1], excess.shape[1]).astype(np.float32)
        sketch += xp.pad(excess * signs[None], ((0, 0), (0, _MAX_FEATURES - len(signs))))
    return sketch

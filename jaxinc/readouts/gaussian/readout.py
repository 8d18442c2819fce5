"""The `gaussian` readout, on the pooled features of a frozen backbone."""

import itertools
from collections.abc import Iterable

import numpy as np
from jaxtyping import Array, Float, Int, Key
from pydantic import PositiveInt

from jaxinc.core.outputs import OutputLayout, Outputs, normalize_rows
from jaxinc.core.readout import Readout, ReadoutInputs, RetentionMasks, register_readout
from jaxinc.readouts.class_statistics import split_by_class
from jaxinc.readouts.gaussian import calibration, density, novelty, summary
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Labels, Tree

# The shared covariance is a dense square matrix of the feature width.
_MAX_FEATURES = 8192


@register_readout("gaussian")
class Gaussian(Readout):
    """Scores a class by a Gaussian density, which is estimated from the class's summary.

    The scores are logits with a calibrated softmax, and it detects images of unknown classes.
    Each summary is independent of the other classes, so `forget` and `merge` are exact.

    Attributes:
        rank: The number of principal directions to store per class.
    """

    rank: PositiveInt = 64

    required_outputs = frozenset({"pooled"})
    supports_padding = True
    is_calibrated = True

    def fit(self, stored: Tree, inputs: ReadoutInputs, key: Key[Array, ""]) -> Tree:
        features = inputs.outputs["pooled"]
        if (width := features.shape[1]) > _MAX_FEATURES:
            raise InputError(
                f"Readout 'gaussian' accepts at most {_MAX_FEATURES} features; got {width}. Make "
                "the backbone return narrower vectors, or feature maps, which are then pooled."
            )
        by_class = split_by_class(features, inputs.labels)
        summaries = (summary.summarize_class(rows, self.rank) for rows in by_class)
        return self._add_summaries(stored, summaries, inputs.class_indices)

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        blocks = summary.get_blocks(stored)
        density_params, between_class_variance = density.fit_density(blocks, layout.class_capacity)
        inverse_temperature = calibration.compute_inverse_temperature(
            np.concatenate([block.image_count for block in blocks]), between_class_variance
        )
        return {
            "density": density_params,
            "novelty": novelty.fit_thresholds(blocks, layout),
            "inverse_temperature": np.asarray(inverse_temperature, np.float32),
        }

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        features = normalize_rows(outputs["pooled"])
        log_distances = density.compute_log_distances(params["density"], features)
        return calibration.compute_logits(log_distances, params["inverse_temperature"])

    def compute_novelty(
        self, params: Tree, outputs: Outputs, predicted: Int[Array, " images"]
    ) -> Float[Array, " images"]:
        features = normalize_rows(outputs["pooled"])
        return novelty.compute_novelty(params["novelty"], features, predicted)

    def forget(self, stored: Tree, retained: RetentionMasks) -> Tree:
        summaries = itertools.compress(summary.unpack_summaries(stored), retained.classes)
        return summary.pack_summaries(list(summaries))

    def merge(self, stored: Tree, other: Tree, class_indices: Labels) -> Tree:
        return self._add_summaries(stored, summary.unpack_summaries(other), class_indices)

    def _add_summaries(
        self, stored: Tree, summaries: Iterable[summary.Summary], class_indices: Labels
    ) -> Tree:
        by_index = dict(enumerate(summary.unpack_summaries(stored)))
        for index, new in zip(class_indices, summaries, strict=True):
            old = by_index.get(index)
            by_index[index] = new if old is None else summary.merge_summaries(old, new, self.rank)
        return summary.pack_summaries([by_index[index] for index in range(len(by_index))])

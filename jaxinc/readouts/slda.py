"""Deep streaming linear discriminant analysis (Hayes and Kanan, 2020), with plastic covariance."""

import warnings
from typing import Annotated

import numpy as np
import pydantic
from jaxtyping import Array, Float, Key

from jaxinc.core.outputs import OutputLayout, Outputs
from jaxinc.core.readout import Readout, ReadoutInputs, register_readout
from jaxinc.readouts.class_statistics import add_by_class, split_by_class, sum_by_class
from jaxinc.training.linear import apply_linear, resize_linear
from jaxinc.utils.types import Tree


@register_readout("slda")
class SLDA(Readout):
    """A linear discriminant on pooled features, with one running covariance for all classes.

    The first task is the paper's base initialization set. The images of later tasks update the
    covariance sequentially, in input order.

    Attributes:
        shrinkage: The weight of the identity matrix in the covariance, above 0 and at most 1.
    """

    shrinkage: Annotated[float, pydantic.Field(gt=0, le=1)] = 1e-4

    required_outputs = frozenset({"pooled"})
    supports_padding = True
    non_separable_reason = "its running covariance depends on all images and on their order"

    def fit(self, stored: Tree, inputs: ReadoutInputs, key: Key[Array, ""]) -> Tree:
        features, labels = inputs.outputs["pooled"], inputs.labels
        sums, counts = sum_by_class(features, labels), np.bincount(labels)
        if stored:
            covariance = _update_covariance(stored, inputs)
        else:
            covariance = _estimate_base_covariance(features - (sums / counts[:, None])[labels])
        return {
            "sums": add_by_class(stored.get("sums"), sums, inputs.class_indices),
            "counts": add_by_class(stored.get("counts"), counts, inputs.class_indices),
            "covariance": covariance.astype(np.float32),
        }

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        means, covariance = stored["sums"] / stored["counts"][:, None], stored["covariance"]
        shrunk = (1 - self.shrinkage) * covariance + self.shrinkage * np.eye(len(covariance))
        # With the precision matrix P, class mean m has the score x'Pm - m'Pm / 2. Both terms are
        # far larger than the differences between classes, which float32 sums would lose. With
        # u = x - center and d = m - center, the score is the sum of a small per-class part,
        # u'Pd - d'Pd / 2, and a part common to all classes, u'P center + center'P center / 2.
        center = means.mean(axis=0).astype(np.float32)
        targets = np.vstack([means - center, center]).T
        kernel = np.linalg.solve(shrunk, targets)
        bias = (targets * kernel).sum(axis=0) / 2
        kernel, bias = kernel.astype(np.float32), bias.astype(np.float32)
        per_class = {"kernel": kernel[:, :-1], "bias": -bias[:-1]}
        return {
            "center": center,
            "per_class": resize_linear(per_class, layout.class_capacity),
            "common": {"kernel": kernel[:, -1:], "bias": bias[-1:]},
        }

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        centered = outputs["pooled"] - params["center"][None]
        common_score = apply_linear(params["common"], centered)
        return apply_linear(params["per_class"], centered) + common_score


def _estimate_base_covariance(
    centered: Float[np.ndarray, "images width"],
) -> Float[np.ndarray, "width width"]:
    """Return the oracle approximating shrinkage (OAS) estimate, as in the paper's code."""
    from sklearn.covariance import oas

    # scikit-learn warns if there is only one image.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return oas(centered, assume_centered=True)[0]


def _update_covariance(stored: Tree, inputs: ReadoutInputs) -> Float[np.ndarray, "width width"]:
    """Apply the paper's per-image covariance updates, unrolled into one matrix product."""
    features, labels = inputs.outputs["pooled"], inputs.labels
    # A residual is relative to the mean of the class's earlier images, or to zero if it has none.
    residuals = np.empty(features.shape)
    by_class = zip(inputs.class_indices, split_by_class(features, labels), strict=True)
    for label, (index, rows) in enumerate(by_class):
        is_learned = index < len(stored["counts"])
        old_sum = stored["sums"][index] if is_learned else 0
        old_count = stored["counts"][index] if is_learned else 0
        prefix_sums = old_sum + np.cumsum(rows, axis=0, dtype=np.float64) - rows
        prefix_counts = np.maximum(old_count + np.arange(len(rows)), 1)
        residuals[labels == label] = rows - prefix_sums / prefix_counts[:, None]
    old_image_count = stored["counts"].sum()
    steps = old_image_count + np.arange(len(residuals))
    residuals *= np.sqrt(steps / (steps + 1))[:, None]
    scatter = old_image_count * stored["covariance"] + residuals.T @ residuals
    return scatter / (old_image_count + len(residuals))

"""RanPAC's readout (McDonnell et al., 2023): a random projection, ReLU, and ridge regression."""

import functools

import jax
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float, Key
from pydantic import NonNegativeInt, PositiveInt

from jaxinc.core.outputs import OutputLayout, Outputs
from jaxinc.core.readout import Readout, ReadoutInputs, register_readout
from jaxinc.data import batching
from jaxinc.readouts.class_statistics import add_by_class
from jaxinc.training.loop import create_host_generator
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Labels, Tree

_RIDGE_CANDIDATES = 10.0 ** np.arange(-8, 9)
# The ridge is tuned on a task's first batch, of which this fraction is the training split.
_TRAIN_FRACTION = 0.8
# The paper's tasks are large. A smaller task would select a noisy ridge, for all classes.
_MIN_TUNING_IMAGES = 50
# It bounds the memory of `fit`, for any number of images.
_FIT_BATCH_SIZE = 12_500


@register_readout("ranpac")
class RanPAC(Readout):
    """Ridge regression from random ReLU features of the pooled features to one-hot labels.

    Attributes:
        width: The number of random features. The stored Gram matrix is `width` by `width`.
        seed: The seed of the random projection, which is regenerated instead of stored.
    """

    width: PositiveInt = 10_000
    seed: NonNegativeInt = 0

    required_outputs = frozenset({"pooled"})
    supports_padding = True
    logit_scale = 10  # The regression targets are 0 and 1.
    keeps_history = False  # At the default width, every task rewrites 400 MB.
    non_separable_reason = "its Gram matrix is a sum over the images of all classes"

    def fit(self, stored: Tree, inputs: ReadoutInputs, key: Key[Array, ""]) -> Tree:
        features, class_count = inputs.outputs["pooled"], len(inputs.class_indices)
        projection = _generate_projection(self.seed, features.shape[1], self.width)
        targets = np.eye(class_count, dtype=np.float32)[inputs.labels]
        order = create_host_generator(key).permutation(len(targets))
        gram = np.zeros((self.width, self.width), np.float32)
        sums = np.zeros((class_count, self.width), np.float32)
        ridge = np.zeros(1)  # Zero means that no ridge was selected.
        is_tunable = len(order) >= _MIN_TUNING_IMAGES and class_count > 1
        for batch_index, indices in enumerate(batching.split_batches(order, _FIT_BATCH_SIZE)):
            hidden = np.maximum(features[indices] @ projection, 0)
            if is_tunable and batch_index == 0:
                ridge = _select_ridge(hidden, targets[indices])
            gram += hidden.T @ hidden
            sums += targets[indices].T @ hidden
        statistics = {"gram": gram, "sums": sums, "ridge": ridge}
        return self.merge(stored, statistics, inputs.class_indices)

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        if layout.pooled_width is None:
            raise InputError("Readout 'ranpac' requires the pooled features of a frozen backbone.")
        return {
            "projection": _generate_projection(self.seed, layout.pooled_width, self.width),
            "kernel": layout.pad_classes(stored["kernel"], axis=1),
        }

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        return jax.nn.relu(outputs["pooled"] @ params["projection"]) @ params["kernel"]

    def merge(self, stored: Tree, other: Tree, class_indices: Labels) -> Tree:
        gram = other["gram"] + stored["gram"] if stored else other["gram"]
        sums = add_by_class(stored.get("sums"), other["sums"], class_indices)
        # As in the paper, the most recently selected ridge applies to all classes.
        ridge = other["ridge"] if other["ridge"][0] or not stored else stored["ridge"]
        effective_ridge = max(ridge[0] or gram.diagonal().mean(), _compute_min_ridge(gram))
        kernel = _solve_ridge(gram, effective_ridge, sums.T)
        return {"gram": gram, "sums": sums, "ridge": ridge, "kernel": kernel}


@functools.lru_cache(maxsize=1)
def _generate_projection(
    seed: int, input_width: int, width: int
) -> Float[np.ndarray, "input_width width"]:
    # NumPy guarantees that RandomState's stream never changes, so stored models stay valid.
    return np.random.RandomState(seed).standard_normal((input_width, width)).astype(np.float32)


def _select_ridge(
    hidden: Float[np.ndarray, "images width"], targets: Float[np.ndarray, "images classes"]
) -> Float[np.ndarray, " 1"]:
    """Return the candidate ridge with the least squared error on a validation split."""
    train_count = int(_TRAIN_FRACTION * len(hidden))
    train, validation = hidden[:train_count], hidden[train_count:]
    # The dual and the primal form are equivalent, so use whichever has the smaller system.
    if train_count < hidden.shape[1]:
        gram, right_side, validation = train @ train.T, targets[:train_count], validation @ train.T
    else:
        gram, right_side = train.T @ train, train.T @ targets[:train_count]
    ridges = np.unique(np.maximum(_RIDGE_CANDIDATES, _compute_min_ridge(gram)))
    errors = [
        np.square(validation @ _solve_ridge(gram, ridge, right_side) - targets[train_count:]).sum()
        for ridge in ridges
    ]
    return ridges[[np.argmin(errors)]]


def _compute_min_ridge(gram: Float[np.ndarray, "size size"]) -> float:
    """Return the smallest ridge that exceeds the float32 rounding error of `gram`."""
    return 4 * float(np.finfo(np.float32).eps) * float(gram.trace(dtype=np.float64))


def _solve_ridge(
    gram: Float[np.ndarray, "size size"],
    ridge: float,
    right_side: Float[np.ndarray, "size classes"],
) -> Float[np.ndarray, "size classes"]:
    """Solve `(gram + ridge * I) @ x = right_side` for x."""
    system = gram.copy()
    system[np.diag_indices_from(system)] += ridge
    # The matrix is symmetric, and its transpose is in Fortran order, which LAPACK does not copy.
    factor = scipy.linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
    return np.ascontiguousarray(scipy.linalg.cho_solve(factor, right_side, check_finite=False))

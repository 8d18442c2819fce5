"""Numerical stability. tests/learners/test_baselines.py checks the values against each paper."""

import jax
import numpy as np
from scipy.special import expit

from jaxinc.training.grouped_cross_entropy import GroupedCrossEntropy


def test_gradient_is_finite_when_group_logits_differ_widely():
    loss = GroupedCrossEntropy(np.array([0, 0, 1, 1, 2])).pad_classes(6)
    logits = np.array([[900.0, 0, -900, -901, 500, 0]])
    gradient = jax.grad(loss.compute_label_loss)(logits, np.array([3]))
    np.testing.assert_allclose(gradient, [[0, 0, expit(1), -expit(1), 1, 0]], atol=1e-4)

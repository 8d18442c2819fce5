import jax
import numpy as np
import pytest
from scipy.special import expit, softmax

from jaxinc.training import losses


@pytest.mark.parametrize(
    ("confidence_shift", "penalty_budget", "weight_factor"),
    [(-2, 0.3, 1 / 0.99), (4, 0.3, 1 / 1.01), (-2, 5, 1 / 1.01)],
)
def test_confidence_loss_matches_paper_formula(confidence_shift, penalty_budget, weight_factor):
    generator, keys = np.random.default_rng(0), jax.random.split(jax.random.key(0), 16)
    logits, labels = generator.standard_normal((16, 3)), generator.integers(0, 3, 16)
    confidence_logits = generator.standard_normal(16) + confidence_shift
    loss, penalty_weight = losses.compute_confidence_loss(
        logits, confidence_logits, labels, 0.1, keys, None, penalty_budget
    )

    confidence = expit(confidence_logits)
    applied = np.where(jax.vmap(jax.random.bernoulli)(keys), confidence, 1)
    true_probability = softmax(logits, axis=1)[np.arange(16), labels]
    expected = -np.log(applied * true_probability + 1 - applied) - 0.1 * np.log(confidence)
    assert float(loss) == pytest.approx(expected.mean(), rel=1e-5)
    assert float(penalty_weight) == pytest.approx(0.1 * weight_factor)

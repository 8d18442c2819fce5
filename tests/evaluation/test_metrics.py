import numpy as np
import pytest
from sklearn.metrics import top_k_accuracy_score

from jaxinc.evaluation import metrics
from scripts.checks.gaussian import compute_calibration_error


def test_overall_accuracy_averages_over_images_not_tasks():
    labels = np.array([0, 1, 1, 2])
    ranks = metrics.compute_ranks(np.eye(4)[[0, 1, 0, 0]], labels)
    accuracy = metrics.compute_accuracy(ranks, labels, (2, 1, 1))
    np.testing.assert_allclose([accuracy.overall, *accuracy.by_task], [50, 200 / 3, 0, np.nan])


LABELS = np.arange(300) % 12
SCORES = np.random.default_rng(0).standard_normal((300, 12))


def compute_top5(scores):
    return metrics.compute_accuracy(metrics.compute_ranks(scores, LABELS), LABELS, (12,)).top5


def test_top5_matches_scikit_learn():
    assert compute_top5(SCORES) == pytest.approx(100 * top_k_accuracy_score(LABELS, SCORES, k=5))


def test_top5_of_tied_scores_is_chance_level():
    assert compute_top5(0 * SCORES) == pytest.approx(100 * 5 / 12)


def test_top5_excludes_classes_with_infinitely_negative_scores():
    masked = np.where(np.arange(12) > 9, SCORES, -np.inf)
    assert compute_top5(masked) == pytest.approx(100 * 2 / 12)


def test_stage_summary_matches_worked_example():
    stages = [(80, (80,)), (75, (90, 60)), (55, (50, 70, 45))]
    summary = metrics.summarize_stages([metrics.Accuracy(*stage) for stage in stages])
    assert summary["final_accuracy"] == 55
    assert summary["average_accuracy"] == 70
    assert summary["forgetting"] == ((90 - 50) + (70 - 70)) / 2
    assert summary["backward_transfer"] == ((50 - 80) + (70 - 60)) / 2
    assert summary["accuracy_matrix"] == [[80, None, None], [90, 60, None], [50, 70, 45]]


def test_single_stage_has_no_forgetting():
    assert metrics.summarize_stages([metrics.Accuracy(80, (80,))])["forgetting"] == 0


def test_calibration_error_matches_worked_example():
    probabilities = np.array([[0.9, 0.1], [0.1, 0.9], [0.55, 0.45], [0.45, 0.55]])
    error = compute_calibration_error(probabilities, np.array([0, 0, 0, 1]))
    assert error == pytest.approx((0.9 - 0.5) / 2 + (1 - 0.55) / 2)

import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from jaxinc.core.outputs import OutputLayout
from jaxinc.core.readout import ExemplarOutputs, ReadoutInputs, RetentionMasks
from jaxinc.readouts import Gaussian, RefittedGaussian
from jaxinc.readouts.gaussian import density, refitted, summary
from jaxinc.utils.errors import InputError
from jaxinc.utils.hashing import hash_tree
from tests.synthetic import KEY, SyntheticClasses, create_inputs, fit_readout, score_outputs

GAUSSIAN = Gaussian(rank=8)


def assess_features(stored, features):
    """Return the probabilities and the novelty."""
    class_count = len(summary.unpack_summaries(stored))
    scores, novelty = score_outputs(GAUSSIAN, stored, {"pooled": features}, [class_count])
    return softmax(scores, axis=1), novelty


def compute_probabilities(stored, features):
    return assess_features(stored, features)[0]


def compute_dense_log_distances(samples, queries, rank):
    """Evaluate the documented formulas in float64, with a dense covariance for each class."""
    samples = [normalize(x.astype(float)) for x in samples]
    queries = normalize(queries.astype(float))
    width, counts = queries.shape[1], np.array([len(x) for x in samples])
    full = [np.cov(x.T, bias=True) if len(x) > 1 else np.zeros((width, width)) for x in samples]
    truncated = [(v[:, -rank:] * w[-rank:]) @ v[:, -rank:].T for w, v in map(np.linalg.eigh, full)]

    weights = np.minimum(counts, 500)
    degrees_of_freedom = sum(weights - 1)
    scatter, totals = np.tensordot(weights, truncated, 1), np.tensordot(weights, full, 1).diagonal()
    average_variance = (totals.sum() + 0.3) / (width * (degrees_of_freedom + 1))
    prior = (totals + 30 * average_variance) / (degrees_of_freedom + 30)
    shared = scatter + np.diag(0.3 * (totals - scatter.diagonal()) + 1200 * prior)
    shared /= degrees_of_freedom + 1200

    mean_weights = counts / (counts + 3)
    center = np.average([x.mean(axis=0) for x in samples], axis=0, weights=mean_weights)
    columns = []
    for x, class_covariance, weight in zip(samples, truncated, mean_weights, strict=True):
        covariance = shared + 0.07 * len(x) / (len(x) + 30) * class_covariance
        residuals = queries - (center + weight * (x.mean(axis=0) - center))
        squared = np.einsum("iw,wi->i", residuals, np.linalg.solve(covariance, residuals.T))
        log_determinant = np.linalg.slogdet(covariance)[1] - np.linalg.slogdet(shared)[1]
        columns.append(np.log(squared) + log_determinant / width + 0.08 * len(x) / (len(x) + 30))
    return np.stack(columns, axis=1)


@pytest.mark.parametrize(
    ("image_counts", "width"),
    [((1, 1, 1), 48), ((1, 2, 7, 30, 3000), 48), ((12,) * 40, 48), ((4, 9), 3), ((4, 20), 13)],
)
def test_scores_match_dense_float64_computation(image_counts, width):
    classes = SyntheticClasses(len(image_counts), width, seed=len(image_counts))
    samples, (queries, _) = classes.sample_features(image_counts), classes.sample_test_set()
    stored = fit_readout(GAUSSIAN, samples)
    params = GAUSSIAN.build_params(stored, OutputLayout.create([len(samples)], padded=False))
    expected = compute_dense_log_distances(samples, queries, GAUSSIAN.rank)
    log_distances = density.compute_log_distances(params["density"], normalize(queries))
    np.testing.assert_allclose(log_distances, expected, atol=2e-4)

    margins = expected - expected.min(axis=1, keepdims=True)
    expected = normalize((1 + params["inverse_temperature"] * margins / 8) ** -4, "l1")
    np.testing.assert_allclose(compute_probabilities(stored, queries), expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_probabilities_are_invariant_to_order_grouping_merge_and_forget(seed):
    generator, classes = np.random.default_rng(seed), SyntheticClasses(40, seed=seed)
    samples = classes.sample_features(generator.choice([1, 2, 9, 80], 40))
    queries, _ = classes.sample_test_set(5)
    expected = compute_probabilities(fit_readout(GAUSSIAN, samples[:36]), queries)

    def assert_expected_probabilities(stored, order):
        actual = compute_probabilities(stored, queries)[:, np.argsort(order)]
        np.testing.assert_allclose(actual, expected, atol=1e-3)

    order = generator.permutation(36)
    shuffled = [generator.permutation(samples[c]) for c in order]
    boundaries = sorted(generator.choice(range(1, 36), 5, replace=False))
    assert_expected_probabilities(fit_readout(GAUSSIAN, shuffled, boundaries), order)

    first, second = fit_readout(GAUSSIAN, shuffled[:11]), fit_readout(GAUSSIAN, shuffled[11:])
    assert_expected_probabilities(GAUSSIAN.merge(first, second, np.arange(11, 36)), order)

    order = generator.permutation(40)
    stored = fit_readout(GAUSSIAN, [samples[c] for c in order])
    remaining = GAUSSIAN.forget(stored, RetentionMasks(order < 36, None))
    order = order[order < 36]
    assert_expected_probabilities(remaining, order)
    assert hash_tree(remaining) == hash_tree(fit_readout(GAUSSIAN, [samples[c] for c in order]))


@pytest.mark.parametrize("update_count", [2, 40])
def test_incremental_updates_lose_less_than_half_an_accuracy_point(update_count):
    classes = SyntheticClasses(20)
    samples, (queries, labels) = classes.sample_features([120] * 20), classes.sample_test_set(300)
    incremental = {}
    for update in range(update_count):
        inputs = create_inputs([x[update::update_count] for x in samples])
        incremental = GAUSSIAN.fit(incremental, inputs, KEY)
    joint_accuracy, incremental_accuracy = (
        100 * np.mean(compute_probabilities(stored, queries).argmax(axis=1) == labels)
        for stored in (fit_readout(GAUSSIAN, samples), incremental)
    )
    assert 50 < joint_accuracy < 97
    assert incremental_accuracy > joint_accuracy - 0.5


def test_merge_summaries_is_exact_without_truncation():
    (x,) = SyntheticClasses(1).sample_features([9])
    first, second = summary.summarize_class(x[:1], 8), summary.summarize_class(x[1:], 8)
    merged = summary.merge_summaries(first, second, 8)
    covariance, directions = np.cov(normalize(x).T, bias=True), merged.directions.astype(float)
    assert merged.image_count == 9
    np.testing.assert_allclose(merged.mean, normalize(x).mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(merged.variances, covariance.diagonal(), rtol=1e-4)
    np.testing.assert_allclose(directions.T @ directions, covariance, atol=2e-3 * covariance.max())


def test_summary_memory_is_independent_of_image_count():
    def measure_peak_and_result_bytes(image_count):
        (x,) = SyntheticClasses(1, width=128).sample_features([image_count])
        tracemalloc.start()
        result_bytes = sum(field.nbytes for field in summary.summarize_class(x, 8))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes, result_bytes

    small_peak, small_result = measure_peak_and_result_bytes(7000)
    large_peak, large_result = measure_peak_and_result_bytes(70_000)
    assert large_result == small_result
    assert large_peak < 1.2 * small_peak


def test_new_classes_do_not_change_full_blocks():
    samples = SyntheticClasses(70).sample_features([5] * 70)
    before, after = (fit_readout(GAUSSIAN, samples[:n])["blocks"] for n in (65, 70))
    assert [hash_tree(before[k]) == hash_tree(after[k]) for k in "012"] == [True, True, False]


def test_small_classes_are_predicted_despite_class_imbalance():
    classes = SyntheticClasses(6, separation=0.8)
    stored = fit_readout(GAUSSIAN, classes.sample_features([1, 2, 5, 20, 100, 5000]))
    queries, labels = classes.sample_test_set(100)
    is_correct = compute_probabilities(stored, queries).argmax(axis=1) == labels
    assert min(is_correct[labels == label].mean() for label in range(6)) > 0.5


@pytest.mark.parametrize("class_count", [1, 10])
@pytest.mark.parametrize("image_count", [20, 1000])
def test_novelty_separates_known_from_unknown_classes(class_count, image_count):
    classes = SyntheticClasses(20, separation=1.0)
    stored = fit_readout(GAUSSIAN, classes.sample_features([image_count] * 20)[:class_count])
    queries, labels = classes.sample_test_set(400)
    _, novelty = assess_features(stored, queries)
    assert 0.90 < np.mean(novelty[labels < class_count] <= 1) < 0.99
    assert np.mean(novelty[labels >= class_count] <= 1) < 0.25
    assert roc_auc_score(labels >= class_count, novelty) > 0.95


@pytest.mark.parametrize("image_counts", [[1], [1, 1], [5, 5], [40, 1]])
def test_duplicate_images_and_constant_features_give_valid_predictions(image_counts):
    features, class_count = SyntheticClasses(2).sample_test_set(1)[0], len(image_counts)
    features[:, :10] = 0
    stored = fit_readout(GAUSSIAN, [features[[c] * n] for c, n in enumerate(image_counts)])
    queries = np.vstack([features[:class_count], 0 * features[:1]])
    probabilities, novelty = assess_features(stored, queries)
    assert probabilities.argmax(axis=1)[:-1].tolist() == list(range(class_count))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert (novelty <= 1).tolist() == [True] * class_count + [False]


@pytest.mark.parametrize(("image_count", "duplicate_count"), [(1, 2), (2, 100)])
def test_near_duplicates_do_not_make_other_classes_unknown(image_count, duplicate_count):
    classes = SyntheticClasses(20, separation=0.6)
    samples = classes.sample_features([image_count] * 20)
    queries, labels = classes.sample_test_set(50)

    def compute_known_fraction():
        _, novelty = assess_features(fit_readout(GAUSSIAN, samples), queries[labels > 0])
        return np.mean(novelty <= 1)

    assert compute_known_fraction() > 0.85
    noise = classes.generator.standard_normal((duplicate_count, 48), np.float32)
    samples[0] = samples[0][:1] + 0.02 * noise
    assert compute_known_fraction() > 0.85


def test_fit_rejects_too_many_features():
    with pytest.raises(InputError, match="at most 8192 features; got 8193"):
        fit_readout(GAUSSIAN, [np.ones((1, 8193), np.float32)])


def test_refitted_gaussian_matches_gaussian_on_a_dense_count_sketch(monkeypatch):
    monkeypatch.setattr(refitted, "_MAX_FEATURES", 20)
    classes, readout = SyntheticClasses(3), RefittedGaussian(GAUSSIAN.rank)
    samples, (queries, _) = classes.sample_features([12] * 3), classes.sample_test_set()
    signs = [np.random.RandomState(start).choice([-1, 1], 20) for start in (20, 40)]
    sketch = np.vstack([np.eye(20), *map(np.diag, signs)])[:48].astype(np.float32)
    expected = compute_probabilities(
        fit_readout(GAUSSIAN, [x @ sketch for x in samples]), queries @ sketch
    )

    exemplars = ExemplarOutputs(np.concatenate(samples), np.repeat(np.arange(3), 12))
    stored = readout.fit({}, ReadoutInputs(None, None, {}, {"column_features": exemplars}), KEY)
    scores, novelty = score_outputs(readout, stored, {"column_features": queries}, [3])
    np.testing.assert_allclose(softmax(scores, axis=1), expected, atol=1e-3)
    assert novelty is None

"""SimpleCIL, SLDA and RanPAC, compared with independent implementations."""

import numpy as np
import pytest
from sklearn.covariance import OAS
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity

from jaxinc.readouts import SLDA, RanPAC, SimpleCIL, ranpac
from tests.synthetic import KEY, SyntheticClasses, create_inputs, fit_readout, score_outputs


def compute_scores(readout, stored, queries):
    return score_outputs(readout, stored, {"pooled": queries}, [len(stored["sums"])])[0]


@pytest.fixture
def samples_and_queries():
    classes = SyntheticClasses(6)
    return classes.sample_features([30, 25, 1, 40, 7, 30]), classes.sample_test_set()[0]


def test_simplecil_matches_cosine_similarity_to_class_means(samples_and_queries):
    samples, queries = samples_and_queries
    stored = fit_readout(SimpleCIL(), [x[:20] for x in samples], task_boundaries=[2])
    stored = SimpleCIL().fit(stored, create_inputs([samples[3][20:]], first_class=3), KEY)
    means = [x.mean(axis=0) if c == 3 else x[:20].mean(axis=0) for c, x in enumerate(samples)]
    expected = cosine_similarity(queries, means)
    np.testing.assert_allclose(compute_scores(SimpleCIL(), stored, queries), expected, atol=1e-5)


def compute_discriminant_scores(queries, means, covariance):
    shrunk = (1 - 1e-4) * covariance + 1e-4 * np.eye(len(covariance))
    kernel = np.linalg.inv(shrunk) @ means.T
    return queries @ kernel - np.diag(means @ kernel) / 2


def test_slda_matches_per_image_updates(samples_and_queries):
    samples, queries = samples_and_queries
    # The second task extends class 1, and its classes are interleaved.
    second = create_inputs([samples[1][15:], *samples[2:]], first_class=1)
    order = np.random.default_rng(0).permutation(len(second.labels))
    features = second.outputs["pooled"][order]
    second = second._replace(labels=second.labels[order], outputs={"pooled": features})
    base = [samples[0], samples[1][:15]]
    stored = SLDA().fit(fit_readout(SLDA(), base), second, KEY)

    means, counts = np.zeros((6, 48)), np.zeros(6)
    means[:2], counts[:2] = [x.mean(axis=0) for x in base], [30, 15]
    covariance = OAS(assume_centered=True).fit(np.vstack([x - x.mean(0) for x in base])).covariance_
    for x, c in zip(features, second.labels + 1, strict=True):
        t = counts.sum()
        covariance = (t * covariance + t / (t + 1) * np.outer(x - means[c], x - means[c])) / (t + 1)
        counts[c] += 1
        means[c] += (x - means[c]) / counts[c]
    expected = compute_discriminant_scores(queries, means, covariance)
    np.testing.assert_allclose(compute_scores(SLDA(), stored, queries), expected, atol=1e-3)


def test_slda_preserves_score_differences_with_a_large_feature_offset():
    classes = SyntheticClasses(6, width=256, separation=0.05)
    stored = fit_readout(SLDA(), [x + 20 for x in classes.sample_features([100] * 6)])
    queries = classes.sample_test_set(50)[0] + 20
    expected = compute_discriminant_scores(queries, stored["sums"] / 100, stored["covariance"])
    errors = compute_scores(SLDA(), stored, queries) - expected
    # Only the final addition rounds the classes of one image differently.
    assert np.ptp(errors, axis=1).max() < 1.1 * np.spacing(np.float32(expected.max()))


@pytest.mark.parametrize("width", [40, 300])
def test_ranpac_matches_ridge_regression_on_all_images(width, samples_and_queries, monkeypatch):
    monkeypatch.setattr(ranpac, "_FIT_BATCH_SIZE", 70)
    (samples, queries), readout = samples_and_queries, RanPAC(width)
    stored, joint = fit_readout(readout, samples, task_boundaries=[2, 3]), create_inputs(samples)
    projection = np.random.RandomState(0).standard_normal((48, width))
    reference = Ridge(stored["ridge"][0], fit_intercept=False)
    reference.fit((joint.outputs["pooled"] @ projection).clip(min=0), np.eye(6)[joint.labels])
    expected = reference.predict((queries @ projection).clip(min=0))
    np.testing.assert_allclose(compute_scores(readout, stored, queries), expected, atol=1e-3)

    first, second = fit_readout(readout, samples[:3]), fit_readout(readout, samples[3:])
    merged = readout.merge(first, second, np.arange(3, 6))
    np.testing.assert_allclose(compute_scores(readout, merged, queries), expected, atol=1e-3)


@pytest.mark.parametrize("width", [20, 200])
def test_ranpac_selects_ridge_with_least_validation_error(width):
    generator = np.random.default_rng(0)
    hidden = generator.standard_normal((100, width)).astype(np.float32)
    targets = hidden[:, :3] + generator.standard_normal((100, 3)).astype(np.float32)

    def compute_error(ridge):
        reference = Ridge(ridge, fit_intercept=False).fit(hidden[:80].astype(float), targets[:80])
        return np.square(reference.predict(hidden[80:]) - targets[80:]).sum()

    expected = min(10.0 ** np.arange(-8, 9), key=compute_error)
    assert ranpac._select_ridge(hidden, targets) == expected


def test_ranpac_accuracy_is_stable_after_a_single_image_task():
    classes, readout = SyntheticClasses(10), RanPAC(500)
    samples, (queries, labels) = classes.sample_features([51] * 10), classes.sample_test_set(50)
    before = fit_readout(readout, [x[1:] for x in samples])
    after = readout.fit(before, create_inputs([samples[0][:1]]), KEY)
    accuracy_before, accuracy_after = (
        np.mean(compute_scores(readout, stored, queries).argmax(axis=1) == labels)
        for stored in (before, after)
    )
    assert accuracy_after > accuracy_before - 0.02 > 0.6


@pytest.mark.parametrize("readout", [SimpleCIL(), SLDA(), RanPAC(500)], ids=lambda r: r.name)
def test_single_image_tasks_are_learned(readout):
    samples = SyntheticClasses(3).sample_features([1, 1, 1])
    stored = fit_readout(readout, samples, task_boundaries=[1, 2])
    scores = compute_scores(readout, stored, np.concatenate(samples))
    assert scores.argmax(axis=1).tolist() == [0, 1, 2]

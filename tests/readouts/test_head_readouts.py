"""The readouts that combine the outputs of per-task heads."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from jaxinc.core.exemplar_memory import Budget, Memory
from jaxinc.core.readout import ExemplarOutputs, ReadoutInputs
from jaxinc.readouts import (
    ClassMean,
    Confidence,
    FineTunedFC,
    MaxLogit,
    MeanMode,
    TaskGiven,
    TaskMean,
)
from jaxinc.utils.errors import InputError
from tests.synthetic import KEY, score_outputs


@pytest.mark.parametrize("seed", range(5))
def test_predictions_match_per_image_loops(seed):
    generator, width = np.random.default_rng(seed), 6
    task_sizes = generator.integers(1, 4, 3).tolist()
    class_tasks = [task for task, size in enumerate(task_sizes) for _ in range(size)]
    tasks = [
        (normalize(generator.random((4 * n, width))), np.arange(4 * n) % n) for n in task_sizes
    ]
    outputs = {
        "logits": generator.standard_normal((30, sum(task_sizes))) - 5,
        "task_features": normalize(generator.random((90, width))).reshape(30, 3, width),
        "confidence": generator.standard_normal((30, 3)),
        "given_task": generator.integers(0, 3, 30),
    }
    task_means = normalize([x.mean(axis=0) for x, _ in tasks])
    class_means = normalize([x[y == c].mean(axis=0) for x, y in tasks for c in range(y.max() + 1)])

    def predict_image(logits, features, confidence, given_task):
        def predict_within(task):
            return max((c for c, t in enumerate(class_tasks) if t == task), key=logits.__getitem__)

        residuals = features[class_tasks] - class_means
        votes = [np.abs(residuals[:, feature]).argmin() for feature in range(width)]
        probabilities = [
            expit(confidence[task]) * (expit(2 * logits[class_tasks.index(task)]) if n == 1 else 1)
            for task, n in enumerate(task_sizes)
        ]
        return {
            "max_logit": logits.argmax(),
            "task_mean": predict_within(np.linalg.norm(features - task_means, axis=1).argmin()),
            "class_mean": predict_within(class_tasks[np.linalg.norm(residuals, axis=1).argmin()]),
            "mean_mode": min(votes, key=lambda c: (-votes.count(c), np.abs(residuals[c]).sum())),
            "confidence": predict_within(np.argmax(probabilities)),
            "task_given": predict_within(given_task),
        }

    expected = [predict_image(*row) for row in zip(*outputs.values(), strict=True)]
    for readout in (MaxLogit(), TaskMean(), ClassMean(), MeanMode(), Confidence(), TaskGiven()):
        stored = {}
        for features, labels in tasks:
            inputs = ReadoutInputs(labels, None, {"task_features": features[:, None]})
            stored = readout.fit(stored, inputs, KEY)
        predicted = score_outputs(readout, stored, outputs, task_sizes)[0].argmax(axis=1)
        assert predicted.tolist() == [row[readout.name] for row in expected], readout.name


def predict_mean_mode(means, features):
    outputs = {"task_features": np.array([[features]])}
    return score_outputs(MeanMode(), {"means": np.array(means)}, outputs, [len(means)])[0].argmax()


def test_mean_mode_ignores_features_that_tie():
    assert predict_mean_mode([[0, 0, 0.2], [0, 0, 0.9]], [0, 0, 1.0]) == 1


def test_mean_mode_breaks_ties_below_float32_resolution_of_scores():
    # Both classes have 999 votes, and their L1 distances differ by 1e-5.
    means = np.zeros((2, 1000))
    means[0, 0], means[1, 1] = 0.50001, 0.5
    assert predict_mean_mode(means, np.zeros(1000)) == 1


@pytest.mark.parametrize("readout", [TaskMean(), ClassMean()], ids=lambda r: r.name)
def test_padding_is_not_nearest_when_all_cosines_are_negative(readout):
    stored = {"means": np.array([[-1, 0], [-0.6, 0.8]])}
    outputs = {"logits": np.array([[2.0, 1.0]]), "task_features": np.array([[[1.0, 0.0]] * 2])}
    assert score_outputs(readout, stored, outputs, [1, 1])[0].tolist() == [[-np.inf, 1]]


def fit_fc(readout, logits, labels):
    exemplar_outputs = {"logits": ExemplarOutputs(logits, labels)}
    return readout.fit({}, ReadoutInputs(None, None, {}, exemplar_outputs), KEY)


def test_fc_corrects_head_bias_as_accurately_as_logistic_regression():
    labels, noise = np.arange(2400) % 4, np.random.default_rng(0).standard_normal((2400, 4))
    logits = (2 * np.eye(4)[labels] + noise + [0, 0, 2, 2]).astype(np.float32)
    stored = fit_fc(FineTunedFC(None), logits[:400], labels[:400])
    scores, _ = score_outputs(FineTunedFC(None), stored, {"logits": logits[400:]}, [2, 2])
    reference = LogisticRegression().fit(logits[:400], labels[:400])
    reference_accuracy = reference.score(logits[400:], labels[400:])
    assert np.mean(logits.argmax(axis=1) == labels) < reference_accuracy - 0.15
    assert np.mean(scores.argmax(axis=1) == labels[400:]) > reference_accuracy - 0.03


def test_fc_trains_only_on_first_exemplars_of_each_class():
    labels, logits = np.repeat([0, 1], 4), np.random.default_rng(0).random((8, 2), np.float32)
    logits[[2, 3, 6, 7]] = np.nan
    assert np.isfinite(fit_fc(FineTunedFC(2), logits, labels)["kernel"]).all()


@pytest.mark.parametrize(
    ("per_class", "memory"), [(5, None), (5, Memory(4)), (5, Budget(2000)), (None, Memory(100))]
)
def test_fc_rejects_insufficient_memory(per_class, memory):
    with pytest.raises(InputError, match=rf"Memory\(per_class={per_class}\)"):
        FineTunedFC(per_class).validate_memory(memory)

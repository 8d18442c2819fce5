"""Properties of every built-in readout: registration, validation, padding and tracing."""

import functools

import jax
import numpy as np
import pytest

from jaxinc import readouts
from jaxinc.core.outputs import OutputLayout, normalize_rows
from jaxinc.core.readout import READOUTS, ExemplarOutputs, ReadoutInputs
from jaxinc.utils.errors import InputError
from tests.synthetic import KEY, build_params, score_outputs, select_outputs

WIDTH = 12
TASK_SIZES = (3, 1, 2)
ARGUMENTS = {"fc": {"per_class": 4}, "gaussian_fc": {"per_class": 4}, "ranpac": {"width": 50}}
CLASSES = [getattr(readouts, name) for name in readouts.__all__]
INSTANCES = [cls(**ARGUMENTS.get(cls.kind, {})) for cls in CLASSES]
for_each_readout = pytest.mark.parametrize("readout", INSTANCES, ids=lambda r: r.kind)


def generate_outputs(image_count, task_sizes):
    """Return every built-in output. Logits and confidences are below their zero padding."""
    generator = np.random.default_rng([image_count, *task_sizes])

    def sample(*shape):
        return generator.standard_normal((image_count, *shape), np.float32)

    return {
        "pooled": sample(WIDTH),
        "logits": sample(sum(task_sizes)) - 5,
        "features": normalize_rows(sample(WIDTH)),
        "task_features": normalize_rows(sample(len(task_sizes), WIDTH)),
        "confidence": sample(len(task_sizes)) - 5,
        "column_features": sample(WIDTH),
        "corrected_logits": sample(sum(task_sizes)) - 5,
        "given_task": generator.integers(len(task_sizes), size=image_count, dtype=np.int32),
    }


@functools.cache
def fit_tasks(readout, task_sizes):
    """Return the state after `task_sizes`. Each task has one more image per class than the last."""
    if readout.components:
        return [fit_tasks(component, task_sizes) for component in readout.components]
    old_sizes, new_size, class_count = task_sizes[:-1], task_sizes[-1], sum(task_sizes)
    labels = np.repeat(np.arange(new_size), 3 + len(task_sizes))
    exemplar_labels = np.repeat(np.arange(class_count), 4)
    exemplar_outputs = generate_outputs(len(exemplar_labels), task_sizes)
    inputs = ReadoutInputs(
        labels,
        np.arange(sum(old_sizes), class_count),
        generate_outputs(len(labels), [new_size]),
        {name: ExemplarOutputs(x, exemplar_labels) for name, x in exemplar_outputs.items()},
    )
    # A readout that is fitted on exemplars does not read its previous state.
    is_incremental = old_sizes and readout.required_outputs == readout.scored_outputs
    return readout.fit(fit_tasks(readout, old_sizes) if is_incremental else {}, inputs, KEY)


def build_arguments(readout, task_sizes):
    layout = OutputLayout.create(task_sizes, readout.supports_padding, WIDTH)
    params = build_params(readout, fit_tasks(readout, task_sizes), layout)
    return params, select_outputs(readout, generate_outputs(8, task_sizes), layout)


def test_every_readout_is_registered_under_its_stored_kind():
    assert {cls.kind for cls in CLASSES if READOUTS[cls.kind] is cls} == {
        *("gaussian", "simplecil", "slda", "ranpac", "refitted_gaussian", "gaussian_fc", "fc"),
        *("max_logit", "task_mean", "class_mean", "mean_mode", "confidence", "task_given"),
        *("exemplar_mean", "bias_corrected"),
    }


@pytest.mark.parametrize(
    ("cls", "parameter", "value"),
    [
        (readouts.Gaussian, "rank", 0),
        (readouts.Gaussian, "rank", 1.5),
        (readouts.RefittedGaussian, "rank", 0),
        (readouts.SLDA, "shrinkage", 0),
        (readouts.SLDA, "shrinkage", 1.5),
        (readouts.RanPAC, "width", 0),
        (readouts.RanPAC, "seed", -1),
        (readouts.FineTunedFC, "per_class", 0),
        (readouts.GaussianFC, "per_class", None),
    ],
)
def test_constructor_rejects_invalid_value(cls, parameter, value):
    with pytest.raises(InputError, match=f"{parameter} .*got {value}"):
        cls(**{parameter: value})


@for_each_readout
def test_padded_scores_equal_unpadded_scores(readout):
    stored, outputs = fit_tasks(readout, TASK_SIZES), generate_outputs(200, TASK_SIZES)
    padded, unpadded = (
        score_outputs(readout, stored, outputs, TASK_SIZES, is_padded)
        for is_padded in (True, False)
    )
    assert padded[0].shape == (200, sum(TASK_SIZES))
    assert padded[0].dtype == np.float32
    assert np.isfinite(padded[0].max(axis=1)).all()
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-4), padded, unpadded
    )


@for_each_readout
def test_later_task_does_not_retrace(readout):
    trace_count = 0

    def compute_predictions(params, outputs):
        nonlocal trace_count
        trace_count += 1
        scores = readout.compute_scores(params, outputs)
        return scores, readout.compute_novelty(params, outputs, scores.argmax(axis=1))

    jitted = jax.jit(compute_predictions)
    for task_sizes in (TASK_SIZES[:1], TASK_SIZES):
        jitted.trace(*build_arguments(readout, task_sizes))
    assert trace_count == 1


@for_each_readout
def test_scores_export_with_symbolic_batch_size(readout):
    params, outputs = build_arguments(readout, TASK_SIZES)
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(params))
    specs = jax.export.symbolic_args_specs(outputs, "batch, ...")
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(readout.compute_scores))(params, specs)
    restored = jax.export.deserialize(exported.serialize())
    stored = fit_tasks(readout, TASK_SIZES)
    expected, _ = score_outputs(readout, stored, generate_outputs(8, TASK_SIZES), TASK_SIZES)
    actual = np.asarray(restored.call(params, outputs))[:, : sum(TASK_SIZES)]
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4)


def test_gaussian_fc_is_weighted_sum_of_components():
    readout, outputs = readouts.GaussianFC(4), generate_outputs(200, TASK_SIZES)
    combined, gaussian, fc = (
        score_outputs(r, fit_tasks(r, TASK_SIZES), outputs, TASK_SIZES)[0]
        for r in (readout, readouts.RefittedGaussian(), readouts.FineTunedFC(4))
    )
    np.testing.assert_allclose(combined, gaussian + np.sqrt(20 / 4) * fc, rtol=1e-5, atol=1e-4)

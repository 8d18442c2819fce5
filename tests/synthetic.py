"""Synthetic features, and helpers that fit and score a readout without a learner."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from jaxinc.core.outputs import OutputLayout
from jaxinc.core.readout import ReadoutInputs

KEY = jax.random.key(0)


class SyntheticClasses:
    """Gaussian classes with six shared and six class-specific directions of variation."""

    def __init__(self, class_count, width=48, separation=0.35, seed=0):
        self.generator = np.random.default_rng(seed)
        normal = self.generator.standard_normal
        self.means = 0.5 + separation * normal((class_count, width))
        shared_axes = 0.15 * normal((6, width))
        self.axes = [np.vstack([shared_axes, 0.15 * normal((6, width))]) for _ in self.means]

    def sample_features(self, image_counts):
        """Return an array of features for each class."""
        normal = self.generator.standard_normal
        return [
            (mean + normal((n, len(axes))) @ axes + 0.6 * normal((n, len(mean)))).astype(np.float32)
            for mean, axes, n in zip(self.means, self.axes, image_counts, strict=True)
        ]

    def sample_test_set(self, per_class=20):
        """Return the features and labels of `per_class` images of each class."""
        inputs = create_inputs(self.sample_features([per_class] * len(self.means)))
        return inputs.outputs["pooled"], inputs.labels


def create_inputs(samples, first_class=0):
    """Return a task with one class for each array of pooled features in `samples`."""
    labels = np.repeat(np.arange(len(samples)), [len(rows) for rows in samples])
    class_indices = first_class + np.arange(len(samples))
    return ReadoutInputs(labels, class_indices, {"pooled": np.concatenate(samples)})


def fit_readout(readout, samples, task_boundaries=()):
    """Fit consecutive tasks, split at the class indices in `task_boundaries`."""
    stored = {}
    for start, stop in itertools.pairwise([0, *task_boundaries, len(samples)]):
        stored = readout.fit(stored, create_inputs(samples[start:stop], start), KEY)
    return stored


def build_params(readout, stored, layout):
    """Return the parameters. For a readout with components, `stored` is the list of theirs."""
    if readout.components:
        return [c.build_params(s, layout) for c, s in zip(readout.components, stored, strict=True)]
    return readout.build_params(stored, layout)


def select_outputs(readout, outputs, layout):
    """Return the padded outputs that `compute_scores` receives."""
    return layout.pad_outputs({name: outputs[name] for name in readout.scored_outputs})


def score_outputs(readout, stored, outputs, task_sizes, padded=True):
    """Return the host scores of `outputs`, and their novelty or None."""
    pooled_width = outputs["pooled"].shape[1] if "pooled" in outputs else None
    layout = OutputLayout.create(task_sizes, padded, pooled_width)
    params, outputs = (
        build_params(readout, stored, layout),
        select_outputs(readout, outputs, layout),
    )
    return jax.device_get(_apply_readout(readout, layout.class_count, params, outputs))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _apply_readout(readout, class_count, params, outputs):
    with jax.default_matmul_precision("highest"):
        scores = readout.compute_scores(params, outputs)[:, :class_count]
        return scores, readout.compute_novelty(params, outputs, jnp.argmax(scores, axis=1))

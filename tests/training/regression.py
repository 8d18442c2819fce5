"""A linear regression problem, whose gradients are simple to compute in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxinc import ExecutionConfig
from jaxinc.training.loop import fit

CPU = ExecutionConfig(optimize_for_cpu=True)
OFFSET = np.float32(2)


def generate_examples(example_count=8, seed=0):
    generator = np.random.default_rng(seed)
    return (
        generator.standard_normal((example_count, 3), np.float32),
        generator.standard_normal(example_count, np.float32),
    )


def compute_squared_error(variables, offset, batch, keys, axis_name):
    x, y = batch
    return jnp.mean((x @ variables["params"]["weights"] + offset - y) ** 2), {}


def compute_gradient(weights, examples):
    x, y = examples
    return 2 * x.T @ (x @ weights + OFFSET - y) / len(y)


def fit_weights(phase, examples, execution=CPU, snapshots=None):
    """Train three weights that start at 1."""
    initial = {"params": {"weights": np.ones(3, np.float32)}}
    trained = fit(phase, initial, OFFSET, examples, jax.random.key(0), execution, snapshots)
    return trained["params"]["weights"]

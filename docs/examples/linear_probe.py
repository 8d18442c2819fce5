"""A linear classifier for each task, on a frozen backbone's pooled features.

python -m experiments.digits --plugin=docs/examples/linear_probe.py --method=linear_probe
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxinc
from jaxinc.core.learner import TrainedVariables
from jaxinc.learners import FrozenBackboneLearner
from jaxinc.readouts import MaxLogit
from jaxinc.recipes import FrozenBackboneOptions
from jaxinc.training.linear import apply_linear
from jaxinc.training.phase import TrainingPhase
from jaxinc.utils.types import Tree


def compute_loss(variables: Tree, frozen: Tree, batch: Tree, keys: Tree, axis_name: str) -> Tree:
    features, labels = batch
    logits = apply_linear(variables["params"], features)
    targets = jax.nn.one_hot(labels, logits.shape[1])
    return optax.sigmoid_binary_cross_entropy(logits, targets).mean(), {}


@jaxinc.register_learner("linear_probe")
class LinearProbe(FrozenBackboneLearner):
    """Trains one sigmoid per class, on the images of that class's task."""

    recipe: jaxinc.Recipe = jaxinc.Recipe(5, 32, 0.01, optimizer="adam")
    changes_old_outputs = False  # An old task's logits are computed once.
    non_separable_reason = None  # Tasks are independent, so `forget` and `merge` work.

    def train(self, state: jaxinc.State, inputs: Tree, key: Tree) -> TrainedVariables:
        features, class_count = inputs.encoded.pooled, len(inputs.task.class_names)
        kernel = np.zeros((features.shape[1], class_count), np.float32)
        variables = {"params": {"kernel": kernel, "bias": np.zeros(class_count, np.float32)}}
        phase, examples = TrainingPhase(compute_loss, self.recipe), (features, inputs.task.labels)
        return TrainedVariables(task=inputs.run_phase(phase, variables, {}, examples, key))

    def forward(self, params: Tree, features: jax.Array) -> dict:
        logits = [apply_linear(task["params"], features) for task in params["tasks"]]
        return {"logits": jnp.concatenate(logits, axis=1)}


@jaxinc.register_recipe("linear_probe", FrozenBackboneOptions)
def linear_probe(options: FrozenBackboneOptions) -> jaxinc.Method:
    """A linear classifier for each task."""
    return jaxinc.Method(LinearProbe(options.create_backbone()), [MaxLogit()])

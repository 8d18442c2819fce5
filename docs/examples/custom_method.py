"""Weight aligning (Zhao et al., 2020) as a jaxinc plugin.

python -m experiments.digits --plugin=docs/examples/custom_method.py --method=example
"""

import numpy as np
from pydantic import PositiveFloat

import jaxinc
from jaxinc.learners import Loss, SharedNetworkLearner, TaskContext
from jaxinc.readouts import MaxLogit
from jaxinc.recipes import RehearsalOptions
from jaxinc.training.grouped_cross_entropy import GroupedCrossEntropy, make_softmax_groups


@jaxinc.register_learner("example")
class WeightAligning(SharedNetworkLearner):
    """Trains with distillation, then scales the new classes' weights to the old classes' norm.

    Attributes:
        temperature: The distillation temperature.
    """

    temperature: PositiveFloat = 2.0

    def train_task(self, context: TaskContext) -> dict:
        is_old, old_fraction = context.is_old, context.is_old.mean()
        loss = Loss(
            GroupedCrossEntropy(np.zeros_like(context.task_indices), 1 - old_fraction),
            GroupedCrossEntropy(make_softmax_groups(is_old), old_fraction, self.temperature),
        )
        network = context.train_with_teacher(loss)
        if not is_old.any():
            return network.variables
        kernel = network.classifier["kernel"]
        norms = np.linalg.norm(kernel, axis=0)
        kernel = np.where(is_old, kernel, kernel * norms[is_old].mean() / norms[~is_old].mean())
        return network.replace_params(classifier={**network.classifier, "kernel": kernel}).variables


@jaxinc.register_recipe("example", RehearsalOptions)
def example(options: RehearsalOptions) -> jaxinc.Method:
    """Weight aligning, with a fixed budget of exemplars."""
    learner = WeightAligning(**options.get_learner_fields())
    return jaxinc.Method(learner, [MaxLogit()], jaxinc.Budget(options.memory))

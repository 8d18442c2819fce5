"""Learning without forgetting (Li and Hoiem, 2016)."""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from jaxinc.core.learner import register_learner
from jaxinc.learners.classifier_network import Loss
from jaxinc.learners.shared_network import SharedNetworkLearner, TaskContext
from jaxinc.training.grouped_cross_entropy import (
    EXCLUDED_GROUP,
    GroupedCrossEntropy,
    make_softmax_groups,
)
from jaxinc.utils.types import Tree


@register_learner("lwf")
class LwF(SharedNetworkLearner):
    """Trains a softmax over the new classes, and distills a softmax over each old task.

    Attributes:
        temperature: The distillation temperature.
        distillation_weight: The weight of the distillation loss.
        per_batch_teacher: Whether the teacher runs on each augmented batch, or once per image.
    """

    temperature: PositiveFloat = 2.0
    distillation_weight: NonNegativeFloat = 1.0
    per_batch_teacher: bool = False

    def train_task(self, context: TaskContext) -> Tree:
        old_tasks = np.where(context.is_old, context.task_indices, EXCLUDED_GROUP)
        loss = Loss(
            GroupedCrossEntropy(make_softmax_groups(~context.is_old)),
            GroupedCrossEntropy(old_tasks, self.distillation_weight, self.temperature),
        )
        return context.train_with_teacher(loss, self.per_batch_teacher).variables

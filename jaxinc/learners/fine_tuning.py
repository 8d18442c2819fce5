"""Plain fine-tuning, with or without replay, and joint training."""

from typing import ClassVar

import numpy as np

from jaxinc.core.exemplar_memory import Budget, Memory
from jaxinc.core.learner import register_learner
from jaxinc.learners.classifier_network import Loss
from jaxinc.learners.shared_network import SharedNetworkLearner, TaskContext
from jaxinc.training.grouped_cross_entropy import GroupedCrossEntropy
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Tree


@register_learner("finetune")
class FineTuning(SharedNetworkLearner):
    """Trains with a softmax over all classes, on the new images and any exemplars."""

    def train_task(self, context: TaskContext) -> Tree:
        loss = Loss(GroupedCrossEntropy(np.zeros_like(context.task_indices)))
        # Negatives have a loss only under the sigmoid of a model with one class.
        has_loss = (context.examples.labels >= 0) | (len(context.task_indices) == 1)
        return context.train(loss, context.examples.select(np.flatnonzero(has_loss))).variables


@register_learner("joint")
class Joint(FineTuning):
    """Retrains from the initial weights on all images so far, which gives an upper bound."""

    reinitializes: ClassVar[bool] = True

    def validate_memory(self, memory: Memory | Budget | None) -> None:
        if not (memory and memory.guarantees_capacity(None)):
            raise InputError(f"Learner 'joint' requires memory=Memory(None); got {memory}.")

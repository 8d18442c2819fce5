"""End-to-end incremental learning (Castro et al., 2018)."""

import numpy as np
from pydantic import PositiveFloat

from jaxinc.core.exemplar_memory import Budget, Memory
from jaxinc.core.herding import select_by_herding_per_class
from jaxinc.core.learner import register_learner
from jaxinc.learners.classifier_network import Loss
from jaxinc.learners.shared_network import SharedNetworkLearner, TaskContext
from jaxinc.training.grouped_cross_entropy import EXCLUDED_GROUP, GroupedCrossEntropy
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Tree


@register_learner("eeil")
class EEIL(SharedNetworkLearner):
    """Trains with distillation, and then fine-tunes on a class-balanced subset.

    Attributes:
        temperature: The distillation temperature.
        balanced_epoch_fraction: The balanced phase's epochs, relative to the first phase's.
        balanced_learning_rate_scale: Its learning rate, relative to the first phase's.
    """

    temperature: PositiveFloat = 2.0
    balanced_epoch_fraction: PositiveFloat = 0.75
    balanced_learning_rate_scale: PositiveFloat = 0.1

    def validate_memory(self, memory: Memory | Budget | None) -> None:
        if not memory:
            raise InputError("Learner 'eeil' requires a memory, such as Budget(2000); got None.")

    def train_task(self, context: TaskContext) -> Tree:
        examples, task_indices = context.add_teacher_logits(), context.task_indices
        label_loss = GroupedCrossEntropy(np.zeros_like(task_indices))
        old_tasks = np.where(context.is_old, task_indices, EXCLUDED_GROUP)
        distillation = GroupedCrossEntropy(old_tasks, temperature=self.temperature)
        network = context.train(Loss(label_loss, distillation), examples)
        if not (is_exemplar := context.is_old[examples.labels]).any():
            return network.variables

        outputs = network.compute_outputs(examples.images)
        per_class = int(np.bincount(examples.labels[is_exemplar]).max())
        indices = select_by_herding_per_class(outputs["features"], examples.labels, per_class)
        # The new task is distilled too, to retain what it learned from its other images.
        assert examples.teacher_logits is not None
        logits = np.where(context.is_old, examples.teacher_logits, outputs["logits"])
        balanced_examples = examples._replace(teacher_logits=logits).select(indices)
        loss = Loss(label_loss, distillation._replace(groups=task_indices))
        context = context.create_next_phase(
            network, self.balanced_epoch_fraction, self.balanced_learning_rate_scale
        )
        return context.train(loss, balanced_examples).variables

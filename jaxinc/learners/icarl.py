"""iCaRL (Rebuffi et al., 2017)."""

from jaxinc.core.learner import register_learner
from jaxinc.learners.classifier_network import Loss
from jaxinc.learners.shared_network import SharedNetworkLearner, TaskContext
from jaxinc.training.grouped_cross_entropy import GroupedCrossEntropy, make_sigmoid_groups
from jaxinc.utils.types import Tree


@register_learner("icarl")
class ICaRL(SharedNetworkLearner):
    """Trains one sigmoid per class: on labels for new classes, and on the teacher for old ones.

    Attributes:
        per_batch_teacher: Whether the teacher runs on each augmented batch, or once per image.
    """

    per_batch_teacher: bool = False

    def train_task(self, context: TaskContext) -> Tree:
        loss = Loss(
            GroupedCrossEntropy(make_sigmoid_groups(~context.is_old)),
            GroupedCrossEntropy(make_sigmoid_groups(context.is_old)),
        )
        return context.train_with_teacher(loss, self.per_batch_teacher).variables

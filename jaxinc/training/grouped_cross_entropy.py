"""Cross-entropy within groups of classes, which expresses the losses of all baselines."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

EXCLUDED_GROUP = -1


class GroupedCrossEntropy(NamedTuple):
    """The sum of one softmax cross-entropy per group of classes.

    Its fields are arrays to the compiled step, so different groupings share one compilation.

    Attributes:
        groups: Each class's group. A class that is alone in its group has a sigmoid loss, and one
            in `EXCLUDED_GROUP` has none.
        weight: The factor of the loss.
        temperature: The divisor of the logits.
    """

    groups: Int[np.ndarray, " classes"]
    weight: float = 1.0
    temperature: float = 1.0

    def pad_classes(self, class_count: int) -> "GroupedCrossEntropy":
        """Return the same loss for logits that are padded to `class_count`."""
        padding = (0, class_count - len(self.groups))
        groups = np.pad(self.groups, padding, constant_values=EXCLUDED_GROUP).astype(np.int32)
        return GroupedCrossEntropy(groups, float(self.weight), float(self.temperature))

    def compute_label_loss(
        self, logits: Float[Array, "batch classes"], labels: Int[Array, " batch"]
    ) -> Float[Array, ""]:
        """Return the loss on hard labels. A label in no group is a negative for the sigmoids."""
        return self._compute_loss(logits, jax.nn.one_hot(labels, logits.shape[1]).T)

    def compute_distillation_loss(
        self, logits: Float[Array, "batch classes"], teacher_logits: Float[Array, "batch classes"]
    ) -> Float[Array, ""]:
        """Return the loss on a teacher's probabilities (Hinton et al., 2015), without T^2."""
        scaled, log_normalizer = self._compute_group_logsumexp(teacher_logits)
        return self._compute_loss(logits, jnp.exp(scaled - log_normalizer))

    def _compute_loss(
        self, logits: Float[Array, "batch classes"], targets: Float[Array, "classes batch"]
    ) -> Float[Array, ""]:
        scaled, log_normalizer = self._compute_group_logsumexp(logits)
        losses = jnp.where(self._is_singleton(), 1, targets) * log_normalizer - targets * scaled
        included = jnp.where((self.groups != EXCLUDED_GROUP)[:, None], losses, 0)
        return self.weight * included.sum(axis=0).mean()

    def _compute_group_logsumexp(
        self, logits: Float[Array, "batch classes"]
    ) -> tuple[Float[Array, "classes batch"], Float[Array, "classes batch"]]:
        """Return the logits divided by the temperature, and their group's log-sum-exp."""
        x, groups = logits.T / self.temperature, jnp.asarray(self.groups) - EXCLUDED_GROUP
        maximum = jax.ops.segment_max(jax.lax.stop_gradient(x), groups, len(x) + 1)[groups]
        total = jax.ops.segment_sum(jnp.exp(x - maximum), groups, len(x) + 1)[groups]
        return x, jnp.where(self._is_singleton(), jax.nn.softplus(x), maximum + jnp.log(total))

    def _is_singleton(self) -> Bool[Array, "classes 1"]:
        return (self.groups[:, None] == self.groups[None]).sum(axis=1, keepdims=True) == 1


def make_softmax_groups(mask: Bool[np.ndarray, " classes"]) -> Int[np.ndarray, " classes"]:
    """Return `groups` for one softmax over the classes in `mask`."""
    return np.where(mask, 0, EXCLUDED_GROUP)


def make_sigmoid_groups(mask: Bool[np.ndarray, " classes"]) -> Int[np.ndarray, " classes"]:
    """Return `groups` for a separate sigmoid on each class in `mask`."""
    return np.where(mask, np.arange(len(mask)), EXCLUDED_GROUP)

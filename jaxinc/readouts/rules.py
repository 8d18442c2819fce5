"""Stateless readouts: decision rules on the learner's logits."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxinc.core.outputs import GIVEN_TASK, OutputLayout, Outputs
from jaxinc.core.readout import Readout, register_readout
from jaxinc.utils.types import Tree


@register_readout("max_logit")
class MaxLogit(Readout):
    """Predicts the class with the largest raw logit over all tasks."""

    supports_padding = True

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        return outputs["logits"]


@register_readout("bias_corrected")
class BiasCorrected(Readout):
    """Predicts the largest logit after BiC's affine correction of the newest task's logits."""

    required_outputs = frozenset({"corrected_logits"})
    supports_padding = True

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        return outputs["corrected_logits"]


@register_readout("confidence")
class Confidence(Readout):
    """Selects the head with the highest learned confidence, and predicts its largest logit."""

    required_outputs = frozenset({"logits", "confidence"})
    supports_padding = True

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        task_sizes = layout.pad_tasks(np.array(layout.task_sizes, np.int32))
        first_classes = np.cumsum([0, *layout.task_sizes[:-1]], dtype=np.int32)
        return {
            "task_indices": layout.task_indices,
            "task_sizes": task_sizes,
            "first_classes": layout.pad_tasks(first_classes),
        }

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        logits, task_sizes = outputs["logits"], params["task_sizes"][None]
        # A single-class head is equally confident when it rejects an image, so its confidence is
        # multiplied by the probability that it accepts the image.
        log_acceptance = jax.nn.log_sigmoid(2 * logits[:, params["first_classes"]])
        log_confidence = jax.nn.log_sigmoid(outputs["confidence"])
        log_confidence += jnp.where(task_sizes == 1, log_acceptance, 0)
        selected_tasks = jnp.where(task_sizes > 0, log_confidence, -jnp.inf).argmax(axis=1)
        return restrict_to_task(logits, params["task_indices"], selected_tasks)


@register_readout("task_given")
class TaskGiven(Readout):
    """Predicts the largest logit within the true task, which the caller passes as `given_task`.

    Its accuracy is task-incremental, so report it separately from class-incremental accuracy.
    """

    required_outputs = frozenset({"logits", GIVEN_TASK})
    supports_padding = True

    def build_params(self, stored: Tree, layout: OutputLayout) -> Tree:
        return {"task_indices": layout.task_indices}

    def compute_scores(self, params: Tree, outputs: Outputs) -> Float[Array, "images classes"]:
        return restrict_to_task(outputs["logits"], params["task_indices"], outputs[GIVEN_TASK])


def restrict_to_task(
    logits: Float[Array, "images classes"],
    task_indices: Int[Array, " classes"],
    selected_tasks: Int[Array, " images"],
) -> Float[Array, "images classes"]:
    """Set each image's logits to -inf outside its selected task.

    Args:
        logits: The logits of all tasks.
        task_indices: Each class's task, as in `OutputLayout.task_indices`.
        selected_tasks: Each image's task.

    Example:
        >>> restrict_to_task(jnp.ones((1, 3)), jnp.array([0, 0, 1]), jnp.array([1])).tolist()
        [[-inf, -inf, 1.0]]
    """
    return jnp.where(task_indices[None] == selected_tasks[:, None], logits, -jnp.inf)

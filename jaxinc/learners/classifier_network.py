"""`ClassifierNetwork`: a feature extractor with one linear classifier over all classes."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key, UInt8

from jaxinc.core.learner import TrainingInputs
from jaxinc.core.outputs import Outputs, normalize_rows, trim_classes
from jaxinc.data import batching
from jaxinc.data.augmentation import Augmentation
from jaxinc.data.task import ImageBatch
from jaxinc.learners.end_to_end import run_augmented_phases, select_batch_size
from jaxinc.nn.backbones.column import Column
from jaxinc.nn.encoder import Encoder
from jaxinc.nn.layers.common import BATCH_STATS, TrainingMode
from jaxinc.runtime.execution import Program
from jaxinc.training import linear
from jaxinc.training.grouped_cross_entropy import GroupedCrossEntropy
from jaxinc.training.loop import create_host_generator
from jaxinc.training.optimizers import Recipe
from jaxinc.training.phase import TrainingPhase
from jaxinc.utils.functional import bind
from jaxinc.utils.types import Labels, Scores, Tree


class Examples(NamedTuple):
    """Training examples.

    Attributes:
        images: An array or a stream.
        labels: Indices among all classes, or -1 for a negative of a task with one class.
        teacher_logits: Fixed distillation targets, or None.
    """

    images: ImageBatch
    labels: Labels
    teacher_logits: Scores | None = None

    def select(self, indices: np.ndarray) -> "Examples":
        """Return the examples at `indices`."""
        return batching.select_rows(self, indices)


class Loss(NamedTuple):
    """The sum of a loss on the labels, and optionally one on a teacher's logits."""

    labels: GroupedCrossEntropy
    distillation: GroupedCrossEntropy | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class ClassifierNetwork:
    """An immutable network. Its methods return modified copies.

    Attributes:
        encoder: The feature extractor, which outputs one vector per image.
        variables: The encoder's variables, with a "classifier" among the "params".
    """

    encoder: Encoder
    variables: Tree

    @property
    def classifier(self) -> Tree:
        """The "kernel", of shape [width, classes], and the "bias"."""
        return self.variables["params"]["classifier"]

    @property
    def encoder_params(self) -> Tree:
        """The parameters other than the classifier."""
        return {name: x for name, x in self.variables["params"].items() if name != "classifier"}

    @property
    def class_count(self) -> int:
        return len(self.classifier["bias"])

    @property
    def is_from_scratch(self) -> bool:
        return isinstance(self.encoder.module, Column)

    def replace_params(self, **params: Tree) -> "ClassifierNetwork":
        """Replace top-level parameters, such as `classifier`."""
        params = {**self.variables["params"], **params}
        return dataclasses.replace(self, variables={**self.variables, "params": params})

    def expand_classifier(self, class_count: int, key: Key[Array, ""]) -> "ClassifierNetwork":
        """Add outputs up to `class_count`: random from scratch, and zero if pretrained."""
        width = len(self.classifier["kernel"])
        new = create_host_generator(key).uniform(-1, 1, (width, class_count - self.class_count))
        # On a pretrained encoder's large features, random weights would only add noise.
        scale = width**-0.5 if self.is_from_scratch else 0
        kernel = np.hstack([self.classifier["kernel"], scale * new], dtype=np.float32)
        bias = linear.resize_last_axis(self.classifier["bias"], class_count)
        return self.replace_params(classifier={"kernel": kernel, "bias": bias})

    def resize_classifier(self, class_count: int) -> "ClassifierNetwork":
        """Truncate or zero-pad the classifier to `class_count` outputs."""
        return self.replace_params(classifier=linear.resize_linear(self.classifier, class_count))

    def build_program(self) -> Program:
        """Return the program from images to "logits", which are padded, and "features"."""
        execution = self.encoder.execution
        return Program(
            execution.device_group.replicate(self._get_inference_variables()),
            execution.compile(bind(apply_network, self.encoder)),
            select_batch_size(self.encoder.image_size, execution),
        )

    def compute_outputs(self, images: ImageBatch) -> Outputs:
        """Return the "logits" and the unit-length "features" of `images`, on the host."""
        outputs = batching.map_rows(self.build_program(), images, self.encoder.execution)
        return trim_classes(outputs, self.class_count)

    def train(
        self,
        loss: Loss,
        examples: Examples,
        recipe: Recipe,
        augmentations: Sequence[Augmentation],
        inputs: TrainingInputs,
        key: Key[Array, ""],
        *,
        teacher: "ClassifierNetwork | None" = None,
        trainable_mask: Tree = None,
        freeze_batch_stats: bool = False,
        **phase_options: Any,
    ) -> "ClassifierNetwork":
        """Run one training phase per augmentation, and return the trained network.

        Args:
            loss: The loss, with a group for each of `class_count` classes.
            examples: The training examples.
            recipe: The optimizer and schedule.
            augmentations: Usually the learner's.
            inputs: The task's training inputs.
            key: A random key.
            teacher: A network with the same encoder and class count, which is run on every
                augmented batch, instead of using `examples.teacher_logits`.
            trainable_mask: Booleans shaped like `encoder_params`. Other weights stay unchanged.
            freeze_batch_stats: Whether batch normalization uses its running statistics. In a
                pretrained encoder, it always does.
            **phase_options: The `sampler` and `learning_rate_scales` of the `TrainingPhase`.
        """
        padded_count = linear.round_up_class_count(self.class_count)
        initial = self.resize_classifier(padded_count).variables
        if examples.teacher_logits is not None:
            padded_logits = linear.resize_last_axis(examples.teacher_logits, padded_count)
            examples = examples._replace(teacher_logits=padded_logits)
        frozen: Tree = {
            "loss": jax.tree.map(
                lambda term: term.pad_classes(padded_count),
                loss,
                is_leaf=lambda node: isinstance(node, GroupedCrossEntropy),
            ),
            "mask": trainable_mask and (trainable_mask, self.encoder_params),
            "teacher": teacher and teacher._get_inference_variables(),
        }
        update_batch_stats = self.is_from_scratch and not freeze_batch_stats
        loss_fn = bind(_compute_loss, self.encoder, update_batch_stats)
        phase = TrainingPhase(loss_fn, recipe, bind(_prepare_batch, self.encoder), **phase_options)
        keys = jax.random.split(key, len(augmentations))
        variables = run_augmented_phases(
            inputs, phase, augmentations, initial, frozen, examples, keys, update_batch_stats
        )
        variables["params"] = _restore_masked(np.where, variables["params"], frozen["mask"])
        return dataclasses.replace(self, variables=variables).resize_classifier(self.class_count)

    def _get_inference_variables(self) -> Tree:
        variables = self.encoder.precompute({**self.variables, "params": self.encoder_params})
        # Padding lets most class counts share one compilation.
        padded = linear.resize_linear(
            self.classifier, linear.round_up_class_count(self.class_count)
        )
        return {**variables, "params": {**variables["params"], "classifier": padded}}


def apply_network(
    encoder: Encoder, variables: Tree, images: UInt8[Array, "batch h w 3"]
) -> Outputs:
    """Return the "logits" and unit-length "features" of a network, in inference mode."""
    features: Any = encoder.module.apply(variables, encoder.preprocess(images))
    with jax.default_matmul_precision("highest"):
        logits = linear.apply_linear(variables["params"]["classifier"], features)
    return {"logits": logits, "features": normalize_rows(features)}


def _prepare_batch(
    encoder: Encoder, frozen: Tree, batch: Tree, keys: Key[Array, " batch"]
) -> Examples:
    if frozen["teacher"]:
        outputs = apply_network(encoder, frozen["teacher"], batch.images)
        batch = batch._replace(teacher_logits=outputs["logits"])
    return batch._replace(images=encoder.preprocess(batch.images))


def _compute_loss(
    encoder: Encoder,
    update_batch_stats: bool,
    variables: Tree,
    frozen: Tree,
    batch: Tree,
    keys: Key[Array, " batch"],
    axis_name: str | None,
) -> tuple[Float[Array, ""], Tree]:
    module, loss = encoder.module, frozen["loss"]
    module = module.clone(training=TrainingMode(axis_name)) if update_batch_stats else module
    params = _restore_masked(jnp.where, variables["params"], frozen["mask"])
    features, updated = module.apply(
        {**variables, "params": params}, batch.images, mutable=[BATCH_STATS]
    )
    logits = linear.apply_linear(params["classifier"], features)
    total = loss.labels.compute_label_loss(logits, batch.labels)
    if loss.distillation:
        total += loss.distillation.compute_distillation_loss(logits, batch.teacher_logits)
    return total, updated


def _restore_masked(where: Any, params: Tree, mask_and_initial: tuple[Tree, Tree] | None) -> Tree:
    """Reset the weights outside the mask, which weight decay changes despite a zero gradient."""
    if mask_and_initial is None:
        return params
    mask, initial = mask_and_initial
    return {**params, **jax.tree.map(where, mask, {name: params[name] for name in mask}, initial)}

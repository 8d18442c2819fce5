"""Minimal versions of published methods, written only against the public base classes."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

import jaxinc
from jaxinc import Budget, Method, Recipe, Shift
from jaxinc.core.herding import select_first_per_class
from jaxinc.core.learner import TrainedVariables
from jaxinc.core.outputs import normalize_rows
from jaxinc.data import splits
from jaxinc.learners import EndToEndLearner, Examples, Loss, SharedNetworkLearner
from jaxinc.learners.end_to_end import run_augmented_phases
from jaxinc.learners.shared_network import collect_examples
from jaxinc.nn.backbones.column import Architecture
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.nn.layers.block_inputs import BlockInputs
from jaxinc.nn.layers.common import BATCH_STATS, TrainingMode
from jaxinc.readouts import MaxLogit
from jaxinc.testing import check_method
from jaxinc.training.grouped_cross_entropy import GroupedCrossEntropy
from jaxinc.training.linear import apply_linear
from jaxinc.training.losses import compute_cross_entropy
from jaxinc.training.phase import TrainingPhase
from jaxinc.training.samplers import ReplaySampler
from jaxinc.utils.functional import bind

ARCHITECTURE, NO_AUGMENTATION = Architecture("brief", 32, 16), [Shift(0, 0)]


def grow_linear(old, width, class_count):
    kernel = old.get("kernel", np.zeros((0, 0), np.float32))
    padding = [(0, width - kernel.shape[0]), (0, class_count - kernel.shape[1])]
    return {"kernel": np.pad(kernel, padding), "bias": np.zeros(class_count, np.float32)}


@jaxinc.register_learner("test_branches")
class BranchPerTask(EndToEndLearner):
    """As DER: each task trains a copy of the last branch, and a head on all branches."""

    def train(self, state, inputs, key):
        encoder, (init_key, fit_key) = (
            self.build_encoder(state, inputs.execution),
            jax.random.split(key),
        )
        branches = [task.variables for task in state.tasks]
        new = (
            branches[-1]
            if branches
            else encoder.module.init(init_key, encoder.create_dummy_input())
        )
        class_count = len(state.class_names) + len(inputs.task.class_names)
        width = self.backbone.width * (len(branches) + 1)
        head = grow_linear(state.shared_variables.get("params", {}), width, class_count)
        trained = run_augmented_phases(
            inputs,
            TrainingPhase(bind(compute_branch_loss, encoder), self.recipe),
            self.augmentations,
            {**new, "params": {"branch": new["params"], "head": head}},
            branches,
            collect_examples(inputs, len(state.class_names)),
            fit_key[None],
            has_new_batch_stats=True,
        )
        params = trained["params"]
        return TrainedVariables({**trained, "params": params["branch"]}, {"params": params["head"]})

    def forward(self, encoder, params, images):
        x = encoder.preprocess(images)
        features = jnp.hstack([encoder.module.apply(branch, x) for branch in params["tasks"]])
        logits = apply_linear(params["shared"]["params"], features)
        return {"logits": logits, "features": normalize_rows(features)}


def compute_branch_loss(encoder, variables, branches, batch, keys, axis_name):
    x, params = encoder.preprocess(batch.images), variables["params"]
    new_features, updated = encoder.module.clone(training=TrainingMode(axis_name)).apply(
        {**variables, "params": params["branch"]}, x, mutable=[BATCH_STATS]
    )
    features = jnp.hstack([*(encoder.module.apply(b, x) for b in branches), new_features])
    return compute_cross_entropy(apply_linear(params["head"], features), batch.labels), updated


@jaxinc.register_learner("test_logit_replay")
class LogitReplay(SharedNetworkLearner):
    """As DER++: exemplars are not herded, keep their logits, and fill half of each batch."""

    exemplar_fields: ClassVar = ("logits",)

    def select_exemplars(self, outputs, labels, count, key):
        return select_first_per_class(labels, count)

    def train_task(self, context):
        images, labels, _ = context.examples
        targets, start = np.zeros((len(labels), len(context.is_old)), np.float32), 0
        for task in context.inputs.exemplars:
            logits = task.fields["logits"]
            targets[start : start + len(logits), : logits.shape[1]] = logits
            start += len(logits)
        term = GroupedCrossEntropy(np.zeros_like(context.task_indices))
        loss, examples = Loss(term, term._replace(weight=0.1)), Examples(images, labels, targets)
        return context.train(loss, examples, sampler=ReplaySampler(start)).variables


@jaxinc.register_learner("test_prefix")
class PrefixTuning(EndToEndLearner):
    """As DualPrompt: a prefix on a frozen ViT, with a slower rate than the head, as in SLCA."""

    def train(self, state, inputs, key):
        encoder, old = self.build_encoder(state, inputs.execution), state.shared_variables
        width, old_count = encoder.module.width, len(state.class_names)
        params = old.get("params") or {"prefix": jax.random.normal(key, (2, 3, width)), "head": {}}
        head = grow_linear(params["head"], width, old_count + len(inputs.task.class_names))
        loss_fn = bind(compute_prefix_loss, encoder)
        phase = TrainingPhase(loss_fn, self.recipe, learning_rate_scales={"prefix": 0.5})
        examples = inputs.task.images, inputs.task.labels + old_count
        frozen = state.pretrained.get_device_variables(inputs.execution)
        variables = {"params": {**params, "head": head}}
        return TrainedVariables(shared=inputs.run_phase(phase, variables, frozen, examples, key))

    def forward(self, encoder, params, images):
        return apply_prefix(encoder, params["backbone"], params["shared"]["params"], images)


def apply_prefix(encoder, backbone, params, images):
    keys, values = params["prefix"]
    block_inputs = [BlockInputs(key_prefix=keys, value_prefix=values), None]
    x = encoder.preprocess(images)
    tokens = encoder.module.apply(backbone, x, None, block_inputs, method="encode_tokens")
    features = normalize_rows(tokens[:, 0])
    return {"logits": apply_linear(params["head"], features), "features": features}


def compute_prefix_loss(encoder, variables, backbone, batch, keys, axis_name):
    images, labels = batch
    logits = apply_prefix(encoder, backbone, variables["params"], images)["logits"]
    return compute_cross_entropy(logits, labels), {}


def test_multi_branch_learner_satisfies_contract():
    learner = BranchPerTask(ARCHITECTURE, Recipe(1, 16, 0.05, min_steps=4), NO_AUGMENTATION)
    check_method(Method(learner, [MaxLogit()], Budget(20)))


def test_exemplar_fields_keep_original_logits(data, tmp_path):
    learner = LogitReplay(ARCHITECTURE, Recipe(1, 16, 0.05, min_steps=4), NO_AUGMENTATION)
    method = Method(learner, [MaxLogit()], Budget(8))
    tasks = splits.split_tasks(data.train, (2, 2), per_class=8)
    first_state = jaxinc.learn(method, jaxinc.init(method), tasks[0])
    jaxinc.save(tmp_path, method, jaxinc.learn(method, first_state, tasks[1]))
    old, new = method.memory.load_exemplars(jaxinc.restore(tmp_path)[1])
    np.testing.assert_array_equal(old.images, tasks[0].images[[0, 1, 8, 9]])
    expected = jaxinc.scores(method, first_state, old.images)
    np.testing.assert_allclose(old.fields["logits"], expected, atol=1e-5)
    assert new.fields["logits"].shape == (4, 4)


def test_prefix_learner_trains_only_prefix_and_head(data, tiny_vit_weights):
    recipe = Recipe(1, 8, 0.01, min_steps=3, optimizer="adam")
    method = Method(PrefixTuning(Backbone("tiny_vit", 32), recipe, NO_AUGMENTATION), [MaxLogit()])
    initial_state = jaxinc.init(method, weights_dir=tiny_vit_weights)
    (task,) = splits.split_tasks(data.train, (3,), per_class=4)
    state = jaxinc.learn(method, initial_state, task)
    assert state.count_parameters() == 2 * 3 * 384 + 3 * (384 + 1)
    initial_prefix = jax.random.normal(jax.random.split(jax.random.key(0))[0], (2, 3, 384))
    # Adam moves a weight by at most about the sum of its scaled learning rates.
    largest_step = np.abs(state.shared_variables["params"]["prefix"] - initial_prefix).max()
    assert 0 < largest_step <= 0.5 * recipe.compute_learning_rates(12).sum()
    assert jaxinc.scores(method, state, task.images).std(axis=0).min() > 0

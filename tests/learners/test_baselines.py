"""The shared-network baselines, against NumPy implementations of their papers' equations."""

import contextlib
import dataclasses
import itertools
from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

import jaxinc
from jaxinc import InputError, Recipe, Shift, Task, recipes
from jaxinc.core.herding import select_by_herding
from jaxinc.data import splits
from jaxinc.learners import ClassifierNetwork, Examples, Loss
from jaxinc.learners.shared_network import AUXILIARY_STATE_KEY
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.runtime.execution import resolve_execution_config
from jaxinc.storage import json_io
from jaxinc.utils import hashing
from tests.helpers import learn_tasks

RECIPE = Recipe(4, 16, 0.02, min_steps=40, optimizer="muon")
OPTIONS = {"recipe": RECIPE, "stages": [Shift(0, 0)]}
TASK_SIZES = (3, 2, 2)
NAMES_WITH_BUDGET = ("replay", "icarl", "eeil", "bic")
NAMES = ("finetune", "lwf", *NAMES_WITH_BUDGET, "packnet", "joint")


class TrainCall(NamedTuple):
    """The first arguments of `ClassifierNetwork.train`."""

    network: ClassifierNetwork
    loss: Loss
    examples: Examples
    recipe: Recipe


class Run(NamedTuple):
    """A method, its state before and after each task, and the last task's training calls."""

    method: jaxinc.Method
    states: list[jaxinc.State]
    calls: list[TrainCall]

    def compute_accuracy(self, test):
        accuracy = jaxinc.evaluate(self.method, self.states[-1], test)
        return {name: x.overall for name, x in accuracy.items()}

    def compute_logits(self, images, state_index=-1, readout="max_logit"):
        return jaxinc.scores(self.method, self.states[state_index], images, readout)

    def compute_features(self, images, state_index=-1):
        state, execution = self.states[state_index], resolve_execution_config()
        return self.method.learner.get_network(state, execution).compute_outputs(images)["features"]

    def load_exemplars(self, state_index=-1):
        memory = self.method.memory
        return memory.load_exemplars(self.states[state_index]) if memory else []

    def relearn_last_task(self, task, **learner_fields):
        """Return the run that differs only in `learner_fields` during the last task."""
        learner = dataclasses.replace(self.method.learner, **learner_fields)
        method = dataclasses.replace(self.method, learner=learner)
        states = [dataclasses.replace(state, method=method) for state in self.states[:-1]]
        with record_last_task_calls() as calls:
            states.append(jaxinc.learn(method, states[-1], task, len(TASK_SIZES) - 1))
        return Run(method, states, calls)


@contextlib.contextmanager
def record_last_task_calls():
    calls, train = [], ClassifierNetwork.train

    def record_and_train(network, *arguments, **options):
        if network.class_count == sum(TASK_SIZES):
            calls.append(TrainCall(network, *arguments[:3]))
        return train(network, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ClassifierNetwork, "train", record_and_train)
        yield calls


@pytest.fixture(scope="module")
def tasks(data):
    return splits.split_tasks(data.train, TASK_SIZES, per_class=60)


@pytest.fixture(scope="module")
def runs(tasks):
    runs = {}
    for name in NAMES:
        memory = {"memory": 21} if name in NAMES_WITH_BUDGET else {}
        method = recipes.RECIPES[name]("brief", **OPTIONS, **memory)
        with record_last_task_calls() as calls:
            runs[name] = Run(method, learn_tasks(method, None, tasks), calls)
    return runs


def compute_cross_entropy(logits, labels):
    return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]


def compute_binary_cross_entropy(logits, targets):
    return -(targets * np.log(expit(logits)) + (1 - targets) * np.log(expit(-logits))).sum(axis=1)


def compute_distillation(logits, teacher_logits, boundaries, temperature=2):
    """Sum the distillation losses of the class ranges between consecutive `boundaries`."""
    return -sum(
        (
            softmax(teacher_logits[:, start:stop] / temperature, axis=1)
            * log_softmax(logits[:, start:stop] / temperature, axis=1)
        ).sum(axis=1)
        for start, stop in itertools.pairwise(boundaries)
    )


def assert_loss_matches(call, compute_expected):
    """`compute_expected` takes the logits, the labels and the teacher's logits."""
    labels, padded_count = call.examples.labels, 9
    shape = 2, len(labels), padded_count
    logits, teacher_logits = 3 * np.random.default_rng(0).standard_normal(shape, np.float32)
    actual = call.loss.labels.pad_classes(padded_count).compute_label_loss(logits, labels)
    if call.loss.distillation:
        distillation = call.loss.distillation.pad_classes(padded_count)
        actual += distillation.compute_distillation_loss(logits, teacher_logits)
    expected = compute_expected(logits[:, :7].astype(float), labels, teacher_logits[:, :7])
    assert actual == pytest.approx(expected.mean(), rel=1e-5)


def collect_image_bytes(*datasets):
    return {image.tobytes() for dataset in datasets for image in dataset.images}


# By method and phase, for the last task, which has classes 5 and 6. The arguments are the logits
# x, the labels y and the teacher's logits t.
PAPER_LOSSES = {
    ("finetune", 0): lambda x, y, t: compute_cross_entropy(x, y),
    ("replay", 0): lambda x, y, t: compute_cross_entropy(x, y),
    ("lwf", 0): lambda x, y, t: (
        compute_cross_entropy(x[:, 5:], y - 5) + compute_distillation(x, t, [0, 3, 5])
    ),
    ("icarl", 0): lambda x, y, t: compute_binary_cross_entropy(
        x, np.hstack([expit(t[:, :5]), np.eye(7)[y, 5:]])
    ),
    ("eeil", 0): lambda x, y, t: (
        compute_cross_entropy(x, y) + compute_distillation(x, t, [0, 3, 5])
    ),
    ("eeil", 1): lambda x, y, t: (
        compute_cross_entropy(x, y) + compute_distillation(x, t, [0, 3, 5, 7])
    ),
    ("bic", 0): lambda x, y, t: (
        2 / 7 * compute_cross_entropy(x, y) + 5 / 7 * compute_distillation(x, t, [0, 5])
    ),
    ("packnet", 0): lambda x, y, t: compute_cross_entropy(x[:, 5:], y - 5),
}


@pytest.mark.parametrize(("name", "phase_index"), PAPER_LOSSES)
def test_loss_matches_paper(name, phase_index, runs):
    assert_loss_matches(runs[name].calls[phase_index], PAPER_LOSSES[name, phase_index])


@pytest.mark.parametrize(
    ("name", "readout"), [("lwf", "max_logit"), ("icarl", "max_logit"), ("bic", "bias_corrected")]
)
def test_teacher_is_previous_model(name, readout, runs):
    examples = runs[name].calls[0].examples
    expected = runs[name].compute_logits(examples.images, -2, readout)
    np.testing.assert_allclose(examples.teacher_logits[:, :5], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["lwf", "icarl"])
def test_per_batch_teacher_equals_precomputed_teacher_without_augmentation(name, runs, tasks):
    recipe, images = dataclasses.replace(RECIPE, epochs=1, min_steps=0), tasks[0].images[::20]
    precomputed, per_batch = (
        runs[name].relearn_last_task(tasks[-1], recipe=recipe, per_batch_teacher=is_per_batch)
        for is_per_batch in (False, True)
    )
    assert per_batch.calls[0].examples.teacher_logits is None
    expected = precomputed.compute_logits(images)
    np.testing.assert_allclose(
        per_batch.compute_logits(images), expected, atol=2e-3 * np.abs(expected).max()
    )


def test_lwf_uses_temperature_and_distillation_weight(runs, tasks):
    (call,) = runs["lwf"].relearn_last_task(tasks[-1], temperature=5, distillation_weight=3).calls
    assert_loss_matches(
        call,
        lambda x, y, t: (
            compute_cross_entropy(x[:, 5:], y - 5) + 3 * compute_distillation(x, t, [0, 3, 5], 5)
        ),
    )


def test_joint_reinitializes_and_trains_on_all_images(runs, data):
    run, (call,) = runs["joint"], runs["joint"].calls
    assert np.bincount(call.examples.labels).tolist() == [60] * 7
    assert not call.network.variables["batch_stats"]["stem"]["norm"]["mean"].any()
    assert run.states[-1].count_parameters() - run.states[-2].count_parameters() == 2 * (16 + 1)
    assert run.compute_accuracy(data.test)["max_logit"] > 85


@pytest.mark.parametrize("name", NAMES)
def test_training_reads_only_new_images_and_exemplars(name, runs, tasks):
    allowed = collect_image_bytes(tasks[-1], *runs[name].load_exemplars(-2))
    assert allowed >= collect_image_bytes(*(call.examples for call in runs[name].calls)) != set()


def test_budget_keeps_prefix_of_herding_order(runs, tasks):
    run, images = runs["icarl"], tasks[0].images[:60]
    herded = images[select_by_herding(run.compute_features(images, 1), 7)]
    for state_index, quota in enumerate((7, 4, 3), 1):
        exemplars = run.load_exemplars(state_index)[0]
        np.testing.assert_array_equal(exemplars.images[exemplars.labels == 0], herded[:quota])


def test_icarl_predicts_nearest_exemplar_mean(runs, data):
    run = runs["icarl"]
    exemplar_images = np.concatenate([exemplars.images for exemplars in run.load_exemplars()])
    means = run.compute_features(exemplar_images).reshape(7, 3, -1).mean(axis=1)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    features = run.compute_features(data.test.images)
    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1, rtol=1e-5)
    expected = np.linalg.norm(features[:, None] - means, axis=2).argmin(axis=1)
    actual = run.compute_logits(data.test.images, readout=None).argmax(axis=1)
    np.testing.assert_array_equal(actual, expected)


def test_eeil_second_phase_is_class_balanced(runs):
    first, second = runs["eeil"].calls
    assert np.bincount(first.examples.labels).tolist() == [4] * 5 + [60] * 2
    assert np.bincount(second.examples.labels).tolist() == [4] * 7
    assert (second.recipe.epochs, second.recipe.learning_rate) == (3, pytest.approx(0.002))
    old_logits = runs["eeil"].compute_logits(second.examples.images, -2)
    new_logits = second.network.compute_outputs(second.examples.images)["logits"][:, 5:]
    expected = np.hstack([old_logits, new_logits])
    np.testing.assert_allclose(second.examples.teacher_logits, expected, atol=1e-4)


def test_eeil_uses_temperature_and_balanced_phase_fields(runs, tasks):
    fields = {"temperature": 4, "balanced_epoch_fraction": 0.5, "balanced_learning_rate_scale": 0.3}
    _, second = runs["eeil"].relearn_last_task(tasks[-1], **fields).calls
    assert (second.recipe.epochs, second.recipe.learning_rate) == (2, pytest.approx(0.006))
    assert_loss_matches(
        second,
        lambda x, y, t: compute_cross_entropy(x, y) + compute_distillation(x, t, [0, 3, 5, 7], 4),
    )


def test_bic_fits_scale_and_shift_on_held_out_images(runs, tasks):
    run, labels = runs["bic"], np.arange(7)
    trained_on = collect_image_bytes(run.calls[0].examples)
    available = np.concatenate([x.images for x in (*run.load_exemplars(-2), tasks[-1])])
    held_out = available[[image.tobytes() not in trained_on for image in available]]
    assert len(held_out) == 7  # One per class, in class order.
    logits = run.compute_logits(held_out)
    corrected = run.compute_logits(held_out, readout="bias_corrected")
    np.testing.assert_array_equal(corrected[:, :5], logits[:, :5])

    def compute_loss(correction):
        scale, shift = correction
        candidate = np.hstack([logits[:, :5], scale * logits[:, 5:] + shift])
        return compute_cross_entropy(candidate, labels).mean()

    optimum = minimize(compute_loss, [1, 0]).fun
    assert compute_cross_entropy(corrected, labels).mean() < optimum + 0.02


def test_bic_uses_holdout_interval_temperature_and_correction_recipe(runs, tasks):
    zero_rate_recipe = dataclasses.replace(
        runs["bic"].method.learner.correction_recipe, learning_rate=0, min_steps=0
    )
    run = runs["bic"].relearn_last_task(
        tasks[-1], holdout_interval=2, temperature=4, correction_recipe=zero_rate_recipe
    )
    assert np.bincount(runs["bic"].calls[0].examples.labels).tolist() == [3] * 5 + [59] * 2
    assert np.bincount(run.calls[0].examples.labels).tolist() == [2] * 5 + [58] * 2
    assert_loss_matches(
        run.calls[0],
        lambda x, y, t: (
            2 / 7 * compute_cross_entropy(x, y) + 5 / 7 * compute_distillation(x, t, [0, 5], 4)
        ),
    )
    assert run.states[-1].shared_variables[AUXILIARY_STATE_KEY] == {"scale": 1, "shift": 0}


def test_bic_correction_is_identity_with_one_exemplar_per_class(tasks):
    state = learn_tasks(recipes.bic("brief", **OPTIONS, memory=5), None, tasks[:2])[-1]
    assert state.shared_variables[AUXILIARY_STATE_KEY] == {"scale": 1, "shift": 0}


def test_packnet_old_logits_stay_bit_identical(runs, data):
    run, images = runs["packnet"], data.test.images[:32]
    np.testing.assert_array_equal(run.compute_logits(images)[:, :3], run.compute_logits(images, 1))
    np.testing.assert_array_equal(run.compute_logits(images)[:, :5], run.compute_logits(images, 2))


def test_packnet_assigns_quarter_of_unassigned_weights_per_task(runs):
    variables = runs["packnet"].states[-1].shared_variables
    assignments, weights = (
        variables[collection]["level_0"]["block0"]["conv1"]["kernel"]
        for collection in (AUXILIARY_STATE_KEY, "params")
    )
    assert np.bincount(assignments.ravel()).tolist() == [972, 576, 432, 324]  # Of 2,304.
    assert not weights[assignments == 0].any() and weights[assignments == 3].all()


def test_packnet_assigns_largest_weights_and_widens_task_dtype():
    weights, assignments = np.array([0.1, -0.9, 0.5, 0.3, -0.2, 7]), np.uint8([0, 0, 0, 0, 0, 1])
    path = [jax.tree_util.DictKey("kernel")]
    actual = recipes.packnet().learner._assign_weights(300, path, assignments, weights)
    assert actual.tolist() == [0, 300, 300, 0, 0, 1]


def test_packnet_uses_retraining_fields(runs, tasks):
    fields = {"retrain_epoch_fraction": 0.25, "retrain_learning_rate_scale": 0.5}
    default = runs["packnet"].calls[1].recipe
    changed = runs["packnet"].relearn_last_task(tasks[-1], **fields).calls[1].recipe
    assert (default.epochs, default.learning_rate) == (2, pytest.approx(0.002))
    assert (changed.epochs, changed.learning_rate) == (1, pytest.approx(0.01))


def test_accuracy_ranking_matches_papers(runs, data):
    accuracy = {name: run.compute_accuracy(data.test) for name, run in runs.items()}
    # Fine-tuning predicts only the last task, which has 2 of the 7 classes.
    assert accuracy["finetune"]["max_logit"] < 35
    assert accuracy["replay"]["max_logit"] > accuracy["finetune"]["max_logit"]
    assert accuracy["icarl"]["exemplar_mean"] > accuracy["replay"]["max_logit"] + 10
    assert accuracy["eeil"]["max_logit"] > accuracy["replay"]["max_logit"] + 10
    assert accuracy["bic"]["bias_corrected"] > accuracy["bic"]["max_logit"] + 10
    for name in ("lwf", "packnet"):
        assert accuracy[name]["task_given"] > accuracy["finetune"]["task_given"]


@pytest.mark.parametrize(("name", "backbone"), [("icarl", "tiny"), ("packnet", "tiny_vit")])
def test_pretrained_backbone_is_fine_tuned_as_copy(name, backbone, tasks, data, request, tmp_path):
    recipe = Recipe(1, 16, 2e-4, min_steps=12, optimizer="adam")
    method = recipes.RECIPES[name](backbone, 32, recipe=recipe, stages=[Shift(0, 0)])
    initial, state = learn_tasks(method, request.getfixturevalue(f"{backbone}_weights"), tasks[:1])
    assert jaxinc.evaluate(method, state, data.test)[method.get_readout().name].overall > 60

    pretrained = initial.backbone.variables
    assert hashing.hash_tree(pretrained) == initial.backbone_digest
    changed_collections = [
        collection
        for collection, tree in pretrained.items()
        if hashing.hash_tree(state.shared_variables[collection]["backbone"])
        != hashing.hash_tree(tree)
    ]
    assert changed_collections == ["params"]
    jaxinc.save(tmp_path, method, state)
    assert jaxinc.restore(tmp_path)[0] == method


@pytest.mark.parametrize(("pretrained", "is_pretrained"), [(None, True), (False, False)])
def test_backbone_type_survives_serialization(pretrained, is_pretrained, tmp_path):
    method = recipes.lwf("resnet18", pretrained=pretrained)
    assert isinstance(method.learner.backbone, Backbone) == is_pretrained
    json_io.write_record(tmp_path / "method.json", method)
    assert json_io.read_record(tmp_path / "method.json", jaxinc.Method) == method


def test_icarl_paper_schedule_decays_at_epochs_49_and_63():
    learning_rates = recipes.PAPER_BASELINES["icarl"].compute_learning_rates(128)
    np.testing.assert_allclose(learning_rates, [0.02] * 49 + [0.004] * 14 + [0.0008] * 7, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("replay", {"memory": 0}, "memory"),
        ("packnet", {"pruned": 1}, "pruned"),
        ("lwf", {"temperature": 0}, "temperature"),
        ("bic", {"holdout_interval": 1}, "holdout_interval"),
        ("joint", {"width": 0}, "width"),
        ("lwf", {"backbone": "resnet34", "width": 8}, "trained from scratch"),
        ("lwf", {"backbone": "resnet32", "pretrained": True}, "backbone 'resnet32'"),
    ],
)
def test_invalid_option_error(name, options, message):
    with pytest.raises(InputError, match=message):
        recipes.RECIPES[name](**options)


def test_already_learned_class_error(runs, tasks):
    method, (*_, state), _ = runs["icarl"]
    with pytest.raises(InputError, match="already learned"):
        jaxinc.learn(method, state, Task(state.class_names[:1], tasks[0].images[:1], [0]))


@pytest.mark.parametrize("name", ["icarl", "lwf"])
def test_forget_error(name, runs):
    method, (*_, state), _ = runs[name]
    with pytest.raises(InputError, match="cannot forget"):
        jaxinc.forget(method, state, state.class_names[0])

"""Every registered method satisfies the contract, and the contract detects violations."""

import functools
from typing import ClassVar

import numpy as np
import pytest

import jaxinc
from jaxinc import InputError, Recipe, Shift, recipes
from jaxinc.learners import Frozen
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.readouts import SimpleCIL
from jaxinc.testing import CHECKS, ReferenceRun, check_method

BUDGET, PER_CLASS = 40, 4
SMALL_OPTIONS = {
    "recipe": Recipe(1, 16, 0.05, min_steps=6),
    "stages": [Shift(flip=0)],
    "exemplars_per_class": PER_CLASS,
    "memory": BUDGET,
}
METHOD_NAMES = list(recipes.RECIPES)


def build_small_method(name, **overrides):
    recipe = recipes.RECIPES[name]
    fields = recipe.options_class.model_fields
    options = {key: value for key, value in SMALL_OPTIONS.items() if key in fields}
    if name in ("heads", "heads_confidence", "ranpac"):
        options["width"] = 64
    return recipe("brief" if "pretrained" in fields else "tiny", 32, **options | overrides)


@pytest.fixture(scope="module")
def get_run(tiny_weights):
    @functools.cache
    def run(name):
        method = build_small_method(name)
        is_pretrained = isinstance(method.learner.backbone, Backbone)
        return ReferenceRun(method, weights_dir=tiny_weights if is_pretrained else None)

    return run


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", METHOD_NAMES)
def test_method_satisfies_contract(name, check, get_run):
    check(get_run(name))


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_accuracy_by_task_matches_manual_count(name, get_run):
    run = get_run(name)
    method, state, accuracy = run.method, run.states[-1], run.stages[-1].accuracy
    assert accuracy.keys() == {"task_given", *(readout.name for readout in method.readouts)}
    assert accuracy["task_given"].by_task[1] == 100  # That task has one class.
    assert np.isfinite(run.compute_scores(state)).all()
    is_correct = run.compute_scores(state).argmax(axis=1) == run.test.labels
    expected = [100 * part.mean() for part in np.split(is_correct, [5 * 4, 6 * 4])]
    assert accuracy[method.get_readout().name].by_task == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lwf", [0, 0, 0]),
        ("replay", [2 + 4 * 8, 2 + 5 * 6, 2 + 8 * 4]),
        ("joint", [2 + 4 * 12, 2 + 5 * 12, 2 + 8 * 12]),
        ("heads", [2 + 4 * PER_CLASS, 2 + 5 * PER_CLASS, 2 + 8 * PER_CLASS]),
    ],
)
def test_exemplar_counts_match_manual_count(name, expected, get_run):
    run = get_run(name)
    assert [state.count_exemplars() for state in run.states] == expected
    bytes_per_exemplar = run.tasks[0].images[0].size + 4
    assert run.states[-1].count_stored_bytes()["exemplars"] == expected[-1] * bytes_per_exemplar


def test_budget_below_class_count_raises(get_run):
    method, tasks = build_small_method("replay", memory=5), get_run("replay").tasks
    state = jaxinc.learn(method, jaxinc.init(method), tasks[0])
    with pytest.raises(InputError, match="5 images cannot keep one for each of 6 classes"):
        jaxinc.learn(method, state, tasks[1])


@jaxinc.register_readout("test_unseeded")
class UnseededReadout(SimpleCIL):
    def fit(self, stored, inputs, key):
        sums = super().fit(stored, inputs, key)["sums"]
        return {"sums": sums + np.random.default_rng().random(sums.shape, np.float32)}


@jaxinc.register_readout("test_mutating")
class MutatingReadout(SimpleCIL):
    def fit(self, stored, inputs, key):
        if stored:
            stored["sums"] *= 2
        return super().fit(stored, inputs, key)


@jaxinc.register_readout("test_batch_dependent")
class BatchDependentReadout(SimpleCIL):
    logit_scale: ClassVar[float] = 1

    def compute_scores(self, params, outputs):
        scores = super().compute_scores(params, outputs)
        return scores + scores[:1]


@jaxinc.register_readout("test_inexact_forget")
class InexactForgetReadout(SimpleCIL):
    def forget(self, stored, retained):
        return {"sums": stored["sums"][-retained.classes.sum() :]}


@pytest.mark.parametrize(
    ("readout", "check_name"),
    [
        (UnseededReadout(), "check_resume"),
        (MutatingReadout(), "check_immutability"),
        (BatchDependentReadout(), "check_(batch_independence|uneven_tasks)"),
        (InexactForgetReadout(), "check_forget_and_merge"),
    ],
)
def test_check_method_detects_violation(readout, check_name, tiny_weights):
    method = jaxinc.Method(Frozen(Backbone("tiny", 32)), [readout])
    with pytest.raises(AssertionError, match=check_name):
        check_method(method, weights_dir=tiny_weights)

"""Resolution of a run's settings against an experiment's presets."""

import dataclasses
import itertools

import pytest

import jaxinc
from experiments import cifar100, custom, digits, fashion_mnist, imagenet
from jaxinc.learners import SharedNetworkLearner
from jaxinc.runner.settings import Settings, resolve_settings


@pytest.mark.parametrize(("increments", "batch_size"), [(5, 64), (10, 64), (20, 32)])
def test_paper_preset_matches_thesis_recipe(increments, batch_size):
    _, method = resolve_settings(cifar100.EXPERIMENT, Settings(increments, preset="paper"), 100)
    assert method.learner.recipe == jaxinc.Recipe(150, batch_size, 0.01, "constant", momentum=0.9)
    assert method.learner.augment
    assert method.learner.initialization == "torch"


@pytest.mark.parametrize("module", [cifar100, custom, digits, fashion_mnist, imagenet])
def test_every_method_resolves_in_every_experiment_and_preset(module):
    experiment = module.EXPERIMENT
    for name, preset in itertools.product(jaxinc.recipes.RECIPES, experiment.presets):
        requested = Settings(method=name, preset=preset)
        settings, method = resolve_settings(experiment, requested, experiment.class_count or 10)
        assert resolve_settings(experiment, settings, experiment.class_count or 10) == (
            settings,
            method,
        )
        if name in ("replay", "icarl", "eeil", "bic"):
            assert method.memory.total == (200 if module is digits else 2000)
        if isinstance(method.learner, SharedNetworkLearner):
            assert settings.backbone == ("resnet18" if module is imagenet else "resnet32")


def test_flag_equal_to_default_gives_same_run():
    implicit = Settings(method="joint")
    explicit = dataclasses.replace(implicit, batch_size=32, width=16, exemplars_per_class="all")
    assert resolve_settings(digits.EXPERIMENT, explicit, 10) == resolve_settings(
        digits.EXPERIMENT, implicit, 10
    )


def test_preset_does_not_shrink_vit_input():
    requested = Settings(backbone="dinov2_small", preset="quick")
    assert resolve_settings(digits.EXPERIMENT, requested, 10)[0].image_size == 224


def test_step_count_is_monotonic_in_epochs():
    methods = [resolve_settings(digits.EXPERIMENT, Settings(epochs=n), 10)[1] for n in range(1, 12)]
    step_counts = [len(method.learner.recipe.compute_learning_rates(290)) for method in methods]
    assert step_counts == sorted(step_counts)
    assert step_counts[0] < step_counts[1]
    assert step_counts[-1] == 11 * 5


@pytest.mark.parametrize(("module", "herding_count"), [(cifar100, 100), (imagenet, 20)])
def test_paper_preset_of_columns_matches_paper(module, herding_count):
    requested = Settings(method="columns", preset="paper", exemplars_per_class="all")
    _, method = resolve_settings(module.EXPERIMENT, requested, 100)
    assert method.memory.herding_count == herding_count
    assert method.learner.recipe == jaxinc.recipes.PAPER_COLUMN
    assert method.learner.augmentations == jaxinc.recipes.PAPER_STAGES


def test_resolved_options_are_canonical_and_resolve_to_themselves():
    options = {"epochs": 1, "min_steps": 30, "rank": "8", "momentum": 0.9, "start": "torch"}
    settings, method = resolve_settings(digits.EXPERIMENT, Settings(options=options), 10)
    assert settings.epochs == 1
    assert settings.options == {"gaussian.rank": 8, "recipe.min_steps": 30, "start": "torch"}
    assert resolve_settings(digits.EXPERIMENT, settings, 10) == (settings, method)

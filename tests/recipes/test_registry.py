"""Registering recipes, and overriding the fields of their methods."""

import dataclasses
import inspect

import pytest

from jaxinc import Budget, InputError, Method, Recipe, Shift, learners, readouts, recipes
from jaxinc.nn.backbones.column import Architecture
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.recipes import RECIPES, Preset, RunContext, register_recipe
from jaxinc.recipes.registry import build_method


@pytest.fixture
def register():
    yield lambda options_class, build: register_recipe("temporary", options_class)(build)
    RECIPES.unregister("temporary")


def test_recipe_equals_manually_assembled_method():
    learner = learners.BiC(Architecture("resnet32", 32, 16), recipes.SHORT_COLUMN, [Shift(1 / 16)])
    method_readouts = [readouts.BiasCorrected(), readouts.MaxLogit(), readouts.TaskGiven()]
    assert recipes.bic(memory=50) == Method(learner, method_readouts, Budget(50))


@pytest.mark.parametrize("name", list(RECIPES))
def test_builtin_recipe_is_registered_named_and_documented(name):
    recipe = getattr(recipes, name)
    assert recipe is RECIPES[name] and recipe().name == recipe.name == name
    parameters = list(inspect.signature(recipe).parameters)
    assert parameters[:2] == ["backbone", "image_size"]
    assert recipe.summary and all(f"{parameter}: " in recipe.__doc__ for parameter in parameters)


def test_baseline_is_pretrained_if_its_backbone_has_weights():
    pretrained, from_scratch = recipes.lwf("resnet18"), recipes.lwf("resnet18", pretrained=False)
    assert pretrained.learner.backbone == Backbone("resnet18", 224)
    assert pretrained.learner.recipe == recipes.SHORT_TUNING
    assert from_scratch.learner.backbone == Architecture("resnet18", 224, 64)


@pytest.mark.parametrize("name", ["momentum", "recipe.momentum", "learner.recipe.momentum"])
def test_override_changes_only_its_field(name):
    default = recipes.bic()
    recipe = dataclasses.replace(default.learner.recipe, momentum=0.5)
    learner = dataclasses.replace(default.learner, recipe=recipe)
    assert recipes.bic(**{name: 0.5}) == dataclasses.replace(default, learner=learner)


def test_overrides_reach_readouts_and_their_recipes():
    method = recipes.heads(exemplars_per_class=5, rank=8, **{"fc.recipe.epochs": 20})
    assert (method.get_readout("gaussian").rank, method.get_readout("fc").recipe.epochs) == (8, 20)
    assert method.name == "heads"


def test_augmentation_override_applies_to_all_stages_or_one():
    method = recipes.columns(stages=recipes.PAPER_STAGES, **{"augmentations.1.flip": 1}, flip=0)
    assert [stage.flip for stage in method.learner.augmentations] == [0, 1, 0]


@pytest.mark.parametrize(
    ("overrides", "min_steps"),
    [({"epochs": 1}, 15), ({"epochs": 4}, 30), ({"epochs": 1, "min_steps": 30}, 30)],
)
def test_fewer_epochs_reduce_min_steps(overrides, min_steps):
    assert recipes.heads(**overrides).learner.recipe.min_steps == min_steps


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lwf", {"temprature": 1}, "Did you mean 'temperature'"),
        ("frozen", {"epochs": 1}, "Choose from backbone, .*rank"),
        ("lwf", {"temperature": 0}, "temperature should be greater than 0; got 0"),
        ("bic", {"memory": 0}, "bic: memory should be greater than 0; got 0"),
        ("bic", {"memory": 1, "total": 2}, "memory and total both set memory"),
        ("heads", {"exemplars_per_class": 5, "per_class": 1}, "fc.per_class, memory.per_class"),
        ("lwf", {"backbone": "vgg"}, "resnet50.*From scratch, choose from resnet20"),
        ("bic", {"correction_recipe": Recipe(1, 1, 1), "correction_recipe.epochs": 2}, "either"),
    ],
)
def test_invalid_option_is_rejected(name, options, message):
    with pytest.raises(InputError, match=message):
        RECIPES[name](**options)


def test_excess_positional_argument_is_rejected():
    with pytest.raises(TypeError, match="positional"):
        recipes.frozen("resnet18", 64, True)


def test_run_provides_totals_and_preserves_redeclared_defaults(register):
    class Options(recipes.FrozenBackboneOptions):
        backbone: str = "vit_small"
        task_count: int
        class_count: int = 1
        seed: int = 0

    def build(options):
        readout = readouts.RanPAC(options.task_count * options.class_count, options.seed)
        return Method(learners.Frozen(options.create_backbone()), [readout])

    context = RunContext("temporary", Preset("resnet18", 64), task_count=3, class_count=7, seed=5)
    method = build_method(register(Options, build), {}, context)
    assert method.learner.backbone == Backbone("vit_small", 224)
    assert method.readouts == (readouts.RanPAC(21, 5),)


def test_option_without_default_is_rejected(register):
    class Options(recipes.RecipeOptions):
        rank: int

    with pytest.raises(InputError, match="rank of Options must have a default"):
        register(Options, recipes.frozen.build)


def test_recipe_must_return_method(register):
    with pytest.raises(InputError, match="must return a Method; got NoneType"):
        register(recipes.RecipeOptions, lambda options: None)()


def test_overrides_reach_components_of_combined_readout():
    overrides = {"gaussian.rank": 8, "fc.recipe.epochs": 3}
    method = recipes.columns(exemplars_per_class=5, **overrides)
    assert (method.get_readout("gaussian").rank, method.get_readout("fc").recipe.epochs) == (8, 3)

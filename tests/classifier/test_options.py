import pytest

import jaxinc
from jaxinc import InputError, Recipe, learners, readouts, recipes
from jaxinc.classifier import method_options
from jaxinc.classifier.options import ModelOptions
from tests.classifier.helpers import generate_classes, train_classifier
from tests.generated_images import create_classifier


def create_method(name, **options):
    return method_options.create_method(ModelOptions.from_arguments(name, None, None, options))


def save_empty_model(directory, method):
    jaxinc.save(directory, method, jaxinc.init(method))
    return directory


@pytest.fixture(scope="module")
def lwf_directory(tmp_path_factory):
    recipe = Recipe(3, 8, 0.01, decay_boundaries=(0.5,))
    method = recipes.lwf("brief", recipe=recipe, temperature=3)
    return save_empty_model(tmp_path_factory.mktemp("lwf"), method)


@pytest.fixture
def plugin_recipe():
    class Options(recipes.FrozenBackboneOptions):
        backbone: str = "resnet18"
        half_rank: int = 4

    @jaxinc.register_recipe("doubled_rank", Options)
    def doubled_rank(options):
        readout = readouts.Gaussian(rank=2 * options.half_rank)
        return jaxinc.Method(learners.Frozen(options.create_backbone()), [readout])

    yield "doubled_rank"
    recipes.RECIPES.unregister("doubled_rank")


def test_default_backbone_applies_only_to_frozen_backbones(plugin_recipe):
    assert create_method(None) == recipes.frozen(method_options.DEFAULT_BACKBONE)
    assert create_method("heads") == recipes.heads(method_options.DEFAULT_BACKBONE)
    assert create_method("heads", **{"backbone.name": "resnet18"}) == recipes.heads("resnet18")
    assert create_method("icarl") == recipes.icarl()
    assert create_method(plugin_recipe).learner.backbone.name == "resnet18"


def test_options_reach_the_method():
    method = create_method("lwf", temperature=3, **{"recipe.epochs": 7})
    assert (method.learner.temperature, method.learner.recipe.epochs) == (3, 7)


def test_zero_exemplars_are_accepted_by_method_without_memory():
    assert create_method("slda", exemplars_per_class=0) == create_method("slda")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": ["rank=2"]}, "options must be a dict"),
        ({"options": {"image_size": 64}}, "image_size is 32 as an argument, but 64 in options"),
        ({"options": {"rnak": 2}}, "Did you mean 'rank'"),
        ({"options": {"rank": -1}}, "rank"),
        ({"memory": 10}, "--memory is for .*icarl"),
        ({"method": recipes.frozen("custom", 32)}, "image_size too"),
    ],
)
def test_invalid_options_create_no_model(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        train_classifier(tmp_path / "model", generate_classes("ant"), **arguments)
    assert not (tmp_path / "model").exists()


def test_method_must_match_existing_model(model):
    with pytest.raises(InputError, match="has method frozen, not slda"):
        create_classifier(model.folder, method="slda").learn(generate_classes("ant"))


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 3},
        {"recipe.epochs": 3, "backbone": "brief"},
        {"decay_boundaries": [0.5]},
        {"pretrained": False},
    ],
)
def test_subset_of_stored_options_is_accepted(lwf_directory, options):
    assert jaxinc.Classifier(lwf_directory, options=options).load()[0].name == "lwf"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 2}, "has temperature 3.0, not 2.0"),
        ({"temperature": 3, "epochs": 4}, "has epochs 3, not 4"),
        ({"pretrained": True}, "has pretrained False, not True"),
        ({"image_size": 64}, "has image_size 32, not 64"),
        ({"temprature": 3}, "Did you mean 'temperature'"),
    ],
)
def test_options_must_match_existing_model(lwf_directory, options, message):
    with pytest.raises(InputError, match=message):
        jaxinc.Classifier(lwf_directory, options=options).load()


def test_option_without_a_field_must_match_existing_model(plugin_recipe, tmp_path):
    train_classifier(
        tmp_path, generate_classes("ant"), method=plugin_recipe, options={"half_rank": 3}
    )
    assert create_classifier(tmp_path, options={"half_rank": 3}).load()[0].get_readout().rank == 6
    with pytest.raises(InputError, match="half_rank=4"):
        create_classifier(tmp_path, options={"half_rank": 4}).load()

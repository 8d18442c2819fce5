import numpy as np
import pytest

from experiments import cifar100, imagenet
from jaxinc import recipes


@pytest.mark.parametrize(
    ("module", "architecture", "herding_count"),
    [(cifar100, "resnet20", 100), (imagenet, "resnet18", 20)],
)
def test_paper_preset_matches_siddiqui_and_park(module, architecture, herding_count):
    context = recipes.RunContext("columns", module.EXPERIMENT.presets["paper"], 10, 100)
    options = recipes.ColumnsOptions.add_experiment_defaults(context, {})
    method = recipes.columns(**options, exemplars_per_class="all")
    learner, recipe = method.learner, method.learner.recipe
    assert learner.backbone.name == architecture
    assert method.get_readout("fc").per_class == herding_count
    assert (recipe.batch_size, recipe.weight_decay, len(learner.augmentations)) == (32, 1e-4, 3)
    expected_rates = np.repeat([1e-3, 1e-4, 1e-5], 50)
    np.testing.assert_allclose(recipe.compute_learning_rates(32), expected_rates, rtol=1e-6)

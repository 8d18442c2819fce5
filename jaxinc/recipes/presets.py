"""Training recipes, and the presets from which an experiment takes a method's defaults."""

import dataclasses
from collections.abc import Mapping

from jaxinc.core.exemplar_memory import DEFAULT_BUDGET
from jaxinc.data.augmentation import Augmentation, Shift, Zoom
from jaxinc.nn.layers.head import HeadInitialization
from jaxinc.training.optimizers import Recipe

# Tuned on held-out CIFAR-100 training images.
SHORT = Recipe(epochs=2, batch_size=64, learning_rate=0.005, min_steps=30)
THESIS = Recipe(epochs=150, batch_size=64, learning_rate=0.01, schedule="constant")
RANPAC_ADAPTER = Recipe(20, batch_size=48, learning_rate=0.01, schedule="cosine", weight_decay=5e-4)

SHORT_COLUMN = Recipe(
    5, batch_size=32, learning_rate=0.01, momentum=0.8, min_steps=60, optimizer="muon"
)
SHORT_STAGES = (Shift(margin=1 / 16),)
# A stage of Siddiqui and Park (2021) has 2,000 epochs. The first 150 account for 99.9% of the sum
# of its learning rates.
PAPER_COLUMN = Recipe(150, 32, 0.001, schedule="thirds", weight_decay=1e-4, optimizer="adam")
PAPER_STAGES = (
    Zoom(0.16, (0.75, 1.22), flip=0.25),
    Zoom(0.08, (0.70, 1.33), flip=0.25),
    Zoom(0.04, (0.65, 1.50), flip=0.25),
)

SHORT_TUNING = Recipe(2, batch_size=32, learning_rate=5e-5, min_steps=30, optimizer="adam")
# iCaRL's schedule, with a learning rate for a softmax loss. It serves the baselines whose papers
# train no CIFAR network from scratch.
LONG = Recipe(
    70, 128, 0.1, "constant", weight_decay=5e-4, decay_boundaries=(0.7, 0.9), decay_factor=0.2
)
PAPER_BASELINES = {
    # The paper's learning rate of 2 and weight decay of 1e-5 apply to the mean of 100 sigmoid
    # losses. This implementation uses their sum.
    "icarl": dataclasses.replace(LONG, learning_rate=0.02, weight_decay=1e-3),
    # The paper trains for 40 epochs, each with 12 augmented copies of every image.
    "eeil": Recipe(
        480, 128, 0.1, "constant", weight_decay=1e-4, decay_boundaries=(0.25, 0.5, 0.75)
    ),
    "bic": Recipe(250, 128, 0.1, "constant", weight_decay=2e-4, decay_boundaries=(0.4, 0.6, 0.8)),
}


@dataclasses.dataclass(frozen=True)
class FromScratchPreset:
    """The defaults for a network that is trained from scratch.

    Attributes:
        backbone: A name in `ARCHITECTURES`.
        recipe: The optimizer and schedule.
        augmentations: The augmentation stages. Pretrained baselines use them too.
        recipe_by_method: Replacements for `recipe`, by method name.
    """

    backbone: str = "resnet20"
    recipe: Recipe = SHORT_COLUMN
    augmentations: tuple[Augmentation, ...] = SHORT_STAGES
    recipe_by_method: Mapping[str, Recipe] = dataclasses.field(default_factory=dict)

    def get_recipe(self, method_name: str) -> Recipe:
        """Return the method's entry in `recipe_by_method`, or otherwise `recipe`."""
        return self.recipe_by_method.get(method_name, self.recipe)


@dataclasses.dataclass(frozen=True)
class Preset:
    """The defaults that `--preset` selects.

    Attributes:
        backbone: The pretrained backbone.
        image_size: Its input size in pixels, unless it is a ViT.
        recipe: The optimizer and schedule of each head.
        augment: Whether heads train on augmented images.
        head_initialization: The `start` option of heads.
        train_per_class: The maximum number of training images per class.
        test_per_class: The maximum number of test images per class.
        batch_size_by_task_count: Replacements for the batch size of `recipe`.
        columns: The defaults for columns.
        baselines: The defaults for methods with one shared network.
    """

    backbone: str
    image_size: int
    recipe: Recipe = SHORT
    augment: bool = False
    head_initialization: HeadInitialization = "quiet"
    train_per_class: int | None = None
    test_per_class: int | None = None
    batch_size_by_task_count: Mapping[int, int] = dataclasses.field(default_factory=dict)
    columns: FromScratchPreset = dataclasses.field(default_factory=FromScratchPreset)
    baselines: FromScratchPreset = dataclasses.field(
        default_factory=lambda: FromScratchPreset("resnet32")
    )


@dataclasses.dataclass(frozen=True)
class RunContext:
    """The values of an experiment run from which a method's options take their defaults.

    Attributes:
        method_name: The recipe's registered name.
        preset: The selected preset.
        task_count: The number of tasks in the run.
        class_count: The number of classes in all those tasks.
        seed: The run's seed.
        memory: The experiment's default exemplar budget.
    """

    method_name: str
    preset: Preset
    task_count: int
    class_count: int
    seed: int = 0
    memory: int = DEFAULT_BUDGET


def create_paper_preset(
    column_architecture: str = "resnet20", baseline_architecture: str = "resnet32"
) -> Preset:
    """Return the preset that trains each method as its paper does."""
    return Preset(
        "resnet34",
        224,
        THESIS,
        augment=True,
        head_initialization="torch",
        columns=FromScratchPreset(column_architecture, PAPER_COLUMN, PAPER_STAGES),
        baselines=FromScratchPreset(baseline_architecture, LONG, (Shift(),), PAPER_BASELINES),
    )

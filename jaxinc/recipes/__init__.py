"""Published methods, assembled from the parts."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal

from jaxinc.core.exemplar_memory import (
    DEFAULT_BUDGET,
    PAPER_EXEMPLARS_ON_IMAGENET,
    PAPER_EXEMPLARS_PER_CLASS,
    Budget,
    Memory,
)
from jaxinc.core.method import Method
from jaxinc.data.augmentation import Augmentation, Shift, Zoom
from jaxinc.learners.bic import BiC
from jaxinc.learners.columns import Columns
from jaxinc.learners.eeil import EEIL
from jaxinc.learners.fine_tuning import FineTuning, Joint
from jaxinc.learners.frozen import Frozen
from jaxinc.learners.heads import Heads
from jaxinc.learners.icarl import ICaRL
from jaxinc.learners.lwf import LwF
from jaxinc.learners.packnet import PackNet
from jaxinc.nn.backbones.catalog import BACKBONES
from jaxinc.nn.backbones.column import ARCHITECTURES, Architecture, get_architecture_spec
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.nn.layers.head import HeadInitialization
from jaxinc.readouts import SLDA, AnyReadout, Gaussian, RanPAC, RefittedGaussian, SimpleCIL
from jaxinc.readouts.fine_tuned_fc import FineTunedFC
from jaxinc.readouts.gaussian_fc import GaussianFC
from jaxinc.readouts.means import ClassMean, ExemplarMean, MeanMode, TaskMean
from jaxinc.readouts.rules import BiasCorrected, Confidence, MaxLogit, TaskGiven
from jaxinc.training.optimizers import Recipe
from jaxinc.utils.errors import InputError

# Tuned on held-out CIFAR-100 training images.
SHORT = Recipe(epochs=2, batch_size=64, learning_rate=0.005, min_steps=30)
THESIS = Recipe(epochs=150, batch_size=64, learning_rate=0.01, schedule="constant")
RANPAC_ADAPTER = Recipe(20, batch_size=48, learning_rate=0.01, schedule="cosine", weight_decay=5e-4)

SHORT_COLUMN = Recipe(
    5, batch_size=32, learning_rate=0.01, momentum=0.8, min_steps=60, optimizer="muon"
)
SHORT_STAGES = (Shift(margin=1 / 16),)
# A stage of Siddiqui and Park (2021) has 2,000 epochs. The first 150 hold 99.9% of the summed rate.
PAPER_COLUMN = Recipe(150, 32, 0.001, schedule="thirds", weight_decay=1e-4, optimizer="adam")
PAPER_STAGES = (
    Zoom(0.16, (0.75, 1.22), flip=0.25),
    Zoom(0.08, (0.70, 1.33), flip=0.25),
    Zoom(0.04, (0.65, 1.50), flip=0.25),
)

SHORT_TUNING = Recipe(2, batch_size=32, learning_rate=5e-5, min_steps=30, optimizer="adam")
# For the baselines whose papers train no CIFAR network from scratch: iCaRL's, at softmax's rate.
LONG = Recipe(
    70, 128, 0.1, "constant", weight_decay=5e-4, decay_boundaries=(0.7, 0.9), decay_factor=0.2
)
PAPER_BASELINES = {
    # Its paper's rate of 2 and decay of 1e-5 are for the mean of 100 sigmoids, and ours is a sum.
    "icarl": dataclasses.replace(LONG, learning_rate=0.02, weight_decay=1e-3),
    # An epoch of its paper holds 12 variants of each image, and it has 40.
    "eeil": Recipe(
        480, 128, 0.1, "constant", weight_decay=1e-4, decay_boundaries=(0.25, 0.5, 0.75)
    ),
    "bic": Recipe(250, 128, 0.1, "constant", weight_decay=2e-4, decay_boundaries=(0.4, 0.6, 0.8)),
}


def heads(
    backbone: str = "resnet34",
    image_size: int = 224,
    *,
    recipe: Recipe = SHORT,
    augment: bool = False,
    start: HeadInitialization = "quiet",
    exemplars_per_class: int | Literal["all"] = 0,
    confidence: bool = False,
    mirror: bool = False,
) -> Method:
    """A head for each task on a frozen backbone (Hafeez, 2020), with every readout that applies.

    >>> [readout.name for readout in heads("resnet18", exemplars_per_class=20).readouts]
    ['gaussian', 'fc', 'max_logit', 'task_mean', 'class_mean', 'mean_mode', 'task_given']
    """
    network = Heads(Backbone(backbone, image_size, mirror), recipe, augment, start, confidence)
    memory, fitted = _memory_and_readouts(exemplars_per_class)
    confident = [Confidence()] if confidence else []
    readouts = (Gaussian(), *fitted, MaxLogit(), *_MEANS, *confident, TaskGiven())
    return Method(network, readouts, memory)


def heads_confidence(*arguments: Any, **options: Any) -> Method:
    """`heads`, each trained with a confidence output (DeVries and Taylor, 2018)."""
    return heads(*arguments, **options, confidence=True)


def frozen(backbone: str = "resnet34", image_size: int = 224, *, mirror: bool = False) -> Method:
    """Class summaries on the frozen backbone: no heads, and no gradient step."""
    return Method(Frozen(Backbone(backbone, image_size, mirror)), (Gaussian(),))


def simplecil(backbone: str = "resnet34", image_size: int = 224, *, mirror: bool = False) -> Method:
    """The nearest class mean (Zhou et al., 2024)."""
    return Method(Frozen(Backbone(backbone, image_size, mirror)), (SimpleCIL(),))


def slda(backbone: str = "resnet34", image_size: int = 224, *, mirror: bool = False) -> Method:
    """Streaming linear discriminant analysis (Hayes and Kanan, 2020)."""
    return Method(Frozen(Backbone(backbone, image_size, mirror)), (SLDA(),))


def ranpac(
    backbone: str = "resnet34",
    image_size: int = 224,
    *,
    mirror: bool = False,
    adapter: Recipe | None = None,
    width: int = RanPAC.width,
    seed: int = 0,
) -> Method:
    """RanPAC (McDonnell et al., 2023). `adapter=RANPAC_ADAPTER` adds its first-task adapter."""
    return Method(Frozen(Backbone(backbone, image_size, mirror), adapter), (RanPAC(width, seed),))


def columns(
    backbone: str = "resnet20",
    image_size: int | None = None,
    *,
    width: int | None = None,
    recipe: Recipe = SHORT_COLUMN,
    stages: Sequence[Augmentation] = SHORT_STAGES,
    exemplars_per_class: int | Literal["all"] = 0,
    lateral: bool = True,
) -> Method:
    """A column for each task (Siddiqui and Park, 2021), with every readout that applies.

    >>> [readout.name for readout in columns(exemplars_per_class="all").readouts][:5]
    ['gaussian_fc', 'gaussian', 'fc_all', 'fc', 'max_logit']
    """
    network = Columns(_architecture(backbone, image_size, width), recipe, tuple(stages), lateral)
    large = get_architecture_spec(backbone).large_stem
    quota = PAPER_EXEMPLARS_ON_IMAGENET if large else PAPER_EXEMPLARS_PER_CLASS
    memory, fitted = _memory_and_readouts(exemplars_per_class, quota)
    ours: list[AnyReadout] = (
        [GaussianFC(memory.herded_per_class), RefittedGaussian()] if memory else []
    )
    return Method(network, (*ours, *fitted, MaxLogit(), *_MEANS, TaskGiven()), memory)


def columns_no_lateral(*arguments: Any, **options: Any) -> Method:
    """`columns`, each a whole network that reads no other: the paper's PIL-NLC."""
    return columns(*arguments, **options, lateral=False)


def shared(
    backbone: str = "resnet32",
    image_size: int | None = None,
    *,
    pretrained: bool | None = None,
    width: int | None = None,
    recipe: Recipe | None = None,
    stages: Sequence[Augmentation] = SHORT_STAGES,
) -> tuple[Architecture | Backbone, Recipe, tuple[Augmentation, ...]]:
    """The options of every baseline below, as its network takes them.

    A backbone that has pretrained weights starts from them, unless `pretrained` is False.
    """
    if pretrained is None:
        pretrained = backbone in BACKBONES or backbone not in ARCHITECTURES
    if not pretrained:
        return _architecture(backbone, image_size, width), recipe or SHORT_COLUMN, tuple(stages)
    if width is not None:
        raise InputError("width is for a network that is trained from scratch.")
    size = Backbone.image_size if image_size is None else image_size
    return Backbone(backbone, size), recipe or SHORT_TUNING, tuple(stages)


def finetune(*arguments: Any, **options: Any) -> Method:
    """Train on, with nothing against forgetting: the usual lower bound."""
    return Method(FineTuning(*shared(*arguments, **options)), _LOGITS)


def replay(*arguments: Any, memory: int = DEFAULT_BUDGET, **options: Any) -> Method:
    """`finetune`, with exemplars among the images."""
    return Method(FineTuning(*shared(*arguments, **options)), _LOGITS, Budget(memory))


def lwf(*arguments: Any, **options: Any) -> Method:
    """Learning without forgetting (Li and Hoiem, 2016)."""
    return Method(LwF(*shared(*arguments, **options)), _LOGITS)


def icarl(*arguments: Any, memory: int = DEFAULT_BUDGET, **options: Any) -> Method:
    """iCaRL (Rebuffi et al., 2017).

    >>> [readout.name for readout in icarl("resnet18", memory=500).readouts]
    ['exemplar_mean', 'max_logit', 'task_given']
    """
    return Method(ICaRL(*shared(*arguments, **options)), (ExemplarMean(), *_LOGITS), Budget(memory))


def eeil(*arguments: Any, memory: int = DEFAULT_BUDGET, **options: Any) -> Method:
    """End-to-end incremental learning (Castro et al., 2018)."""
    return Method(EEIL(*shared(*arguments, **options)), _LOGITS, Budget(memory))


def bic(*arguments: Any, memory: int = DEFAULT_BUDGET, **options: Any) -> Method:
    """Bias correction (Wu et al., 2019)."""
    return Method(BiC(*shared(*arguments, **options)), (BiasCorrected(), *_LOGITS), Budget(memory))


def packnet(*arguments: Any, pruned: float = PackNet.pruned, **options: Any) -> Method:
    """PackNet (Mallya and Lazebnik, 2018). Its paper's readout is `task_given`."""
    return Method(PackNet(*shared(*arguments, **options), pruned), _LOGITS)


def joint(*arguments: Any, **options: Any) -> Method:
    """One network that starts again on all images so far, at each task."""
    return Method(Joint(*shared(*arguments, **options)), _LOGITS, Memory(None))


def _by_name(*recipes: Callable[..., Method]) -> dict[str, Callable[..., Method]]:
    return {recipe.__name__: recipe for recipe in recipes}


WITH_HEADS = _by_name(heads, heads_confidence)
WITH_COLUMNS = _by_name(columns, columns_no_lateral)
WITH_BUDGET = _by_name(replay, icarl, eeil, bic)
BASELINES = _by_name(finetune, lwf) | WITH_BUDGET | _by_name(packnet, joint)
TRAINED_WHOLE = WITH_COLUMNS | BASELINES
METHODS = WITH_HEADS | _by_name(frozen, simplecil, slda, ranpac) | TRAINED_WHOLE
_MEANS = (TaskMean(), ClassMean(), MeanMode())
_LOGITS = (MaxLogit(), TaskGiven())


def _architecture(name: str, image_size: int | None, width: int | None) -> Architecture:
    usual = get_architecture_spec(name)
    return Architecture(
        name,
        usual.image_size if image_size is None else image_size,
        usual.width if width is None else width,
    )


def _memory_and_readouts(
    per_class: int | Literal["all"], quota: int = PAPER_EXEMPLARS_PER_CLASS
) -> tuple[Memory | None, list[AnyReadout]]:
    if per_class == "all":
        return Memory(None, quota), [FineTunedFC(None), FineTunedFC(quota)]
    if not isinstance(per_class, int) or per_class < 0:
        raise InputError(f"exemplars_per_class must be at least 0, or all, not {per_class!r}.")
    return (Memory(per_class), [FineTunedFC(per_class)]) if per_class else (None, [])

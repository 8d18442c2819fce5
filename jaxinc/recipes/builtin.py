"""The built-in methods, assembled from learners, readouts and memories."""

from jaxinc import learners, readouts
from jaxinc.core.exemplar_memory import (
    PAPER_EXEMPLARS_ON_IMAGENET,
    PAPER_EXEMPLARS_PER_CLASS,
    Budget,
    Memory,
)
from jaxinc.core.method import Method
from jaxinc.core.readout import Readout
from jaxinc.nn.backbones.column import ARCHITECTURES
from jaxinc.recipes.options import (
    ColumnsOptions,
    ConfidenceHeadsOptions,
    ExemplarCount,
    FrozenBackboneOptions,
    HeadsOptions,
    RanPACOptions,
    RehearsalOptions,
    SharedNetworkOptions,
)
from jaxinc.recipes.registry import register_recipe

_LOGIT_READOUTS = (readouts.MaxLogit(), readouts.TaskGiven())
_MEAN_READOUTS = (readouts.TaskMean(), readouts.ClassMean(), readouts.MeanMode())


@register_recipe("heads", HeadsOptions)
def heads(options: HeadsOptions) -> Method:
    """Train a head for each task on a frozen backbone (Hafeez, 2020).

    Example:
        >>> [readout.name for readout in heads("resnet18", exemplars_per_class=20).readouts]
        ['gaussian', 'fc', 'max_logit', 'task_mean', 'class_mean', 'mean_mode', 'task_given']
    """
    learner = learners.Heads(
        backbone=options.create_backbone(),
        recipe=options.recipe,
        augment=options.augment,
        initialization=options.start,
        confidence=options.confidence,
    )
    memory, fc_readouts = _create_memory_and_fc(options.exemplars_per_class)
    method_readouts = (
        readouts.Gaussian(),
        *fc_readouts,
        readouts.MaxLogit(),
        *_MEAN_READOUTS,
        *([readouts.Confidence()] if options.confidence else []),
        readouts.TaskGiven(),
    )
    return Method(learner, method_readouts, memory)


@register_recipe("heads_confidence", ConfidenceHeadsOptions)
def heads_confidence(options: ConfidenceHeadsOptions) -> Method:
    """Train heads that also output a confidence (DeVries and Taylor, 2018)."""
    return heads.build(options)


@register_recipe("frozen", FrozenBackboneOptions)
def frozen(options: FrozenBackboneOptions) -> Method:
    """Fit a Gaussian to each class's features from a frozen backbone, with no gradient training.

    Example:
        >>> frozen("resnet18", 64, rank=16).get_readout().rank
        16
    """
    return Method(learners.Frozen(options.create_backbone()), (readouts.Gaussian(),))


@register_recipe("simplecil", FrozenBackboneOptions)
def simplecil(options: FrozenBackboneOptions) -> Method:
    """Classify by the nearest class mean on a frozen backbone (Zhou et al., 2024)."""
    return Method(learners.Frozen(options.create_backbone()), (readouts.SimpleCIL(),))


@register_recipe("slda", FrozenBackboneOptions)
def slda(options: FrozenBackboneOptions) -> Method:
    """Fit streaming linear discriminant analysis on a frozen backbone (Hayes and Kanan, 2020)."""
    return Method(learners.Frozen(options.create_backbone()), (readouts.SLDA(),))


@register_recipe("ranpac", RanPACOptions)
def ranpac(options: RanPACOptions) -> Method:
    """Fit ridge regression on a random projection of frozen features (McDonnell et al., 2023).

    The override `width` sets the size of the projection.
    """
    learner = learners.Frozen(options.create_backbone(), options.adapter)
    return Method(learner, (readouts.RanPAC(seed=options.seed),))


@register_recipe("columns", ColumnsOptions)
def columns(options: ColumnsOptions) -> Method:
    """Train a column for each task, with lateral connections (Siddiqui and Park, 2021).

    Example:
        >>> [readout.name for readout in columns(exemplars_per_class="all").readouts][:5]
        ['gaussian_fc', 'gaussian', 'fc_all', 'fc', 'max_logit']
    """
    return _build_columns(options, lateral=True)


@register_recipe("columns_no_lateral", ColumnsOptions)
def columns_no_lateral(options: ColumnsOptions) -> Method:
    """Train an independent network for each task: PIL-NLC of Siddiqui and Park (2021)."""
    return _build_columns(options, lateral=False)


@register_recipe("finetune", SharedNetworkOptions)
def finetune(options: SharedNetworkOptions) -> Method:
    """Fine-tune one network with no protection against forgetting, which gives a lower bound."""
    return Method(learners.FineTuning(**options.get_learner_fields()), _LOGIT_READOUTS)


@register_recipe("lwf", SharedNetworkOptions)
def lwf(options: SharedNetworkOptions) -> Method:
    """Distill the previous network: Learning without Forgetting (Li and Hoiem, 2016).

    Example:
        >>> lwf(temperature=3).learner.temperature
        3.0
    """
    return Method(learners.LwF(**options.get_learner_fields()), _LOGIT_READOUTS)


@register_recipe("replay", RehearsalOptions)
def replay(options: RehearsalOptions) -> Method:
    """Fine-tune one network on the new images and stored exemplars."""
    learner = learners.FineTuning(**options.get_learner_fields())
    return Method(learner, _LOGIT_READOUTS, Budget(options.memory))


@register_recipe("icarl", RehearsalOptions)
def icarl(options: RehearsalOptions) -> Method:
    """Distill with exemplars, and classify by their nearest mean: iCaRL (Rebuffi et al., 2017).

    Example:
        >>> [readout.name for readout in icarl("resnet18", memory=500).readouts]
        ['exemplar_mean', 'max_logit', 'task_given']
    """
    learner = learners.ICaRL(**options.get_learner_fields())
    return Method(learner, (readouts.ExemplarMean(), *_LOGIT_READOUTS), Budget(options.memory))


@register_recipe("eeil", RehearsalOptions)
def eeil(options: RehearsalOptions) -> Method:
    """Distill with exemplars, then fine-tune on balanced classes: EEIL (Castro et al., 2018)."""
    learner = learners.EEIL(**options.get_learner_fields())
    return Method(learner, _LOGIT_READOUTS, Budget(options.memory))


@register_recipe("bic", RehearsalOptions)
def bic(options: RehearsalOptions) -> Method:
    """Distill with exemplars, then correct the bias toward new classes: BiC (Wu et al., 2019)."""
    learner = learners.BiC(**options.get_learner_fields())
    return Method(learner, (readouts.BiasCorrected(), *_LOGIT_READOUTS), Budget(options.memory))


@register_recipe("packnet", SharedNetworkOptions)
def packnet(options: SharedNetworkOptions) -> Method:
    """Assign a subset of one network's weights to each task: PackNet (Mallya and Lazebnik, 2018).

    The paper's readout is `task_given`. The override `pruned` sets the fraction of the unassigned
    weights that each task leaves unassigned.
    """
    return Method(learners.PackNet(**options.get_learner_fields()), _LOGIT_READOUTS)


@register_recipe("joint", SharedNetworkOptions)
def joint(options: SharedNetworkOptions) -> Method:
    """Retrain one network on all images so far at each task, which gives an upper bound."""
    return Method(learners.Joint(**options.get_learner_fields()), _LOGIT_READOUTS, Memory(None))


def _build_columns(options: ColumnsOptions, lateral: bool) -> Method:
    learner = learners.Columns(**options.get_learner_fields(), lateral=lateral)
    is_large = ARCHITECTURES[options.backbone].large_stem
    herding_count = PAPER_EXEMPLARS_ON_IMAGENET if is_large else PAPER_EXEMPLARS_PER_CLASS
    memory, exemplar_readouts = _create_memory_and_fc(options.exemplars_per_class, herding_count)
    if memory:
        combined = readouts.GaussianFC(memory.herded_per_class)
        exemplar_readouts = [combined, readouts.RefittedGaussian(), *exemplar_readouts]
    other_readouts = (readouts.MaxLogit(), *_MEAN_READOUTS, readouts.TaskGiven())
    return Method(learner, (*exemplar_readouts, *other_readouts), memory)


def _create_memory_and_fc(
    per_class: ExemplarCount, herding_count: int = PAPER_EXEMPLARS_PER_CLASS
) -> tuple[Memory | None, list[Readout]]:
    if per_class == "all":
        fc_readouts = readouts.FineTunedFC(None), readouts.FineTunedFC(herding_count)
        return Memory(None, herding_count), list(fc_readouts)
    return (Memory(per_class), [readouts.FineTunedFC(per_class)]) if per_class else (None, [])

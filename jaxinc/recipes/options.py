"""The options classes, which declare and validate the keyword arguments of recipes."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import NonNegativeInt, PositiveInt

from jaxinc.core.exemplar_memory import DEFAULT_BUDGET
from jaxinc.core.method import Method
from jaxinc.data.augmentation import Augmentation
from jaxinc.nn.backbones.catalog import BACKBONES, is_vit
from jaxinc.nn.backbones.column import ARCHITECTURES, Architecture
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.nn.layers.head import HeadInitialization
from jaxinc.recipes import presets
from jaxinc.recipes.presets import RunContext
from jaxinc.training.optimizers import Recipe
from jaxinc.utils.errors import InputError, UnregisteredNameError

type ExemplarCount = NonNegativeInt | Literal["all"]

# Options with these names take their values from the `RunContext`.
RUN_OPTION_NAMES = ("task_count", "class_count", "seed")
# A ViT loses far more accuracy than a ResNet on a small input, so presets do not shrink it.
_VIT_IMAGE_SIZE = 224


class RecipeOptions(pydantic.BaseModel):
    """The base class of all options. A subclass adds annotated fields with defaults.

    Declare only what changes how a method is assembled: the fields of its learner, readouts and
    memory can be overridden without a declaration. In an experiment, fields named `task_count`,
    `class_count` and `seed` receive the run's values, and an inherited field takes its default
    from the preset unless the subclass redeclares it.

    Attributes:
        backbone: The name of the pretrained backbone.
        image_size: The side of the network's input, in pixels.
        field_paths: For each option that only sets one field of the method, that field's path. An
            override of the field is then an override of the option. Subclasses add entries.
    """

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )
    field_paths: ClassVar[Mapping[str, str]] = {
        "backbone": "backbone.name",
        "image_size": "backbone.image_size",
    }

    backbone: str = "resnet34"
    image_size: int | None = 224

    def create_backbone(self) -> Any:
        """Return the learner's `backbone` field."""
        return self._create_pretrained_backbone()

    @classmethod
    def get_preset_values(cls, context: RunContext, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """Return the defaults in an experiment. A subclass may extend the result.

        Args:
            context: The run, with its preset.
            overrides: The options that are set explicitly. They are not validated yet.
        """
        backbone = overrides.get("backbone", context.preset.backbone)
        image_size = _VIT_IMAGE_SIZE if is_vit(str(backbone)) else context.preset.image_size
        return {"backbone": backbone, "image_size": image_size}

    @classmethod
    def add_experiment_defaults(
        cls, context: RunContext, overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return `overrides`, completed from the run and its preset."""
        run_values = {n: getattr(context, n) for n in RUN_OPTION_NAMES if n in cls.model_fields}
        explicit = {**cls._get_redeclared_defaults(), **run_values, **overrides}
        return cls.get_preset_values(context, explicit) | explicit

    @classmethod
    def list_applicable_options(cls, values: Mapping[str, Any]) -> set[str]:
        """Return the names of the options that have an effect in combination with `values`."""
        return set(cls.model_fields)

    @classmethod
    def collect_field_paths(cls) -> dict[str, str]:
        """Return `field_paths`, with the entries of all base classes."""
        tables = (vars(base).get("field_paths", {}) for base in reversed(cls.__mro__))
        return {option: path for table in tables for option, path in table.items()}

    @classmethod
    def infer_values(cls, method: Method) -> dict[str, Any]:
        """Return the options outside `field_paths` whose values `method` determines."""
        return {}

    @classmethod
    def _get_redeclared_defaults(cls) -> dict[str, Any]:
        """Return the defaults declared in subclasses of the last `get_preset_values` definition."""
        names: set[str] = set()
        for base in cls.__mro__:
            if "get_preset_values" in vars(base):
                break
            names.update(inspect.get_annotations(base))
        return {
            name: field.get_default(call_default_factory=True)
            for name, field in cls.model_fields.items()
            if name in names and not field.is_required()
        }

    def _create_pretrained_backbone(self, mirror: bool = False) -> Backbone:
        image_size = Backbone().image_size if self.image_size is None else self.image_size
        return Backbone(self.backbone, image_size, mirror)


class FrozenBackboneOptions(RecipeOptions):
    """The options of a method whose pretrained backbone stays frozen.

    Attributes:
        mirror: Whether to average the pooled features of each image and its mirror image.
    """

    field_paths: ClassVar[Mapping[str, str]] = {"mirror": "backbone.mirror"}

    mirror: bool = False

    def create_backbone(self) -> Backbone:
        return self._create_pretrained_backbone(self.mirror)


def _convert_adapter_flag(value: Any) -> Any:
    return (presets.RANPAC_ADAPTER if value else None) if isinstance(value, bool) else value


class RanPACOptions(FrozenBackboneOptions):
    """The options of `ranpac`.

    Attributes:
        adapter: The recipe of a ViT's first-task adapter. True selects the paper's recipe.
        seed: The seed of the random projection.
    """

    field_paths: ClassVar[Mapping[str, str]] = {"adapter": "learner.adapter"}

    adapter: Annotated[Recipe | None, pydantic.BeforeValidator(_convert_adapter_flag)] = None
    seed: NonNegativeInt = 0


class HeadsOptions(FrozenBackboneOptions):
    """The options of `heads`.

    Attributes:
        recipe: The optimizer and schedule of each head.
        augment: Whether every step runs the backbone on new flips and crops.
        start: The initialization of each head: "torch" is PyTorch's, and "quiet" is smaller.
        exemplars_per_class: The number of stored images per class, or "all".
        confidence: Whether each head also learns a confidence output.
    """

    field_paths: ClassVar[Mapping[str, str]] = {
        "recipe": "learner.recipe",
        "augment": "learner.augment",
        "start": "learner.initialization",
        "confidence": "learner.confidence",
    }

    recipe: Recipe = presets.SHORT
    augment: bool = False
    start: HeadInitialization = "quiet"
    exemplars_per_class: ExemplarCount = 0
    confidence: bool = False

    @classmethod
    def get_preset_values(cls, context: RunContext, overrides: Mapping[str, Any]) -> dict[str, Any]:
        preset, recipe = context.preset, context.preset.recipe
        batch_size = preset.batch_size_by_task_count.get(context.task_count, recipe.batch_size)
        return super().get_preset_values(context, overrides) | {
            "recipe": dataclasses.replace(recipe, batch_size=batch_size),
            "augment": preset.augment,
            "start": preset.head_initialization,
        }

    @classmethod
    def infer_values(cls, method: Method) -> dict[str, Any]:
        return {"exemplars_per_class": _infer_exemplar_count(method)}


class ConfidenceHeadsOptions(HeadsOptions):
    """The options of `heads_confidence`."""

    confidence: bool = True


class EndToEndOptions(RecipeOptions):
    """The options of a method that trains its entire network.

    Attributes:
        backbone: The name of the network.
        image_size: The side of the network's input, in pixels. None selects the network's default.
        width: From scratch, the channels of the first level. None selects the network's default.
        recipe: The optimizer and schedule of each task.
        stages: The augmentations. The recipe runs once with each, in order.
    """

    field_paths: ClassVar[Mapping[str, str]] = {
        "width": "backbone.width",
        "recipe": "learner.recipe",
        "stages": "learner.augmentations",
    }

    backbone: str = "resnet20"
    image_size: int | None = None
    width: PositiveInt | None = None
    recipe: Recipe | None = None
    stages: tuple[Augmentation, ...] = presets.SHORT_STAGES

    def create_backbone(self) -> Any:
        spec = ARCHITECTURES.lookup(self.backbone)
        image_size = spec.image_size if self.image_size is None else self.image_size
        return Architecture(self.backbone, image_size, self.width or spec.width)

    def get_learner_fields(self) -> dict[str, Any]:
        """Return the learner's keyword arguments `backbone`, `recipe` and `augmentations`."""
        backbone = self.create_backbone()
        default = presets.SHORT_TUNING if isinstance(backbone, Backbone) else presets.SHORT_COLUMN
        recipe = self.recipe or default
        return {"backbone": backbone, "recipe": recipe, "augmentations": self.stages}


class ColumnsOptions(EndToEndOptions):
    """The options of `columns`.

    Attributes:
        exemplars_per_class: The number of stored images per class, or "all".
    """

    exemplars_per_class: ExemplarCount = 0

    @classmethod
    def get_preset_values(cls, context: RunContext, overrides: Mapping[str, Any]) -> dict[str, Any]:
        preset = context.preset.columns
        recipe = preset.get_recipe(context.method_name)
        return {"backbone": preset.backbone, "recipe": recipe, "stages": preset.augmentations}

    @classmethod
    def infer_values(cls, method: Method) -> dict[str, Any]:
        return {"exemplars_per_class": _infer_exemplar_count(method)}


class SharedNetworkOptions(EndToEndOptions):
    """The options of a `SharedNetworkLearner`, which `get_learner_fields` passes to it.

    Attributes:
        recipe: The optimizer and schedule of each task. None selects `SHORT_TUNING` for a
            pretrained backbone, and otherwise `SHORT_COLUMN`.
        pretrained: Whether to start from pretrained weights. None does so if the backbone has any.
    """

    backbone: str = "resnet32"
    pretrained: bool | None = None

    def create_backbone(self) -> Architecture | Backbone:
        if not _is_pretrained(self.backbone, self.pretrained):
            return super().create_backbone()
        try:
            backbone = self._create_pretrained_backbone()
        except UnregisteredNameError as error:
            if self.pretrained:
                raise
            message = f"{error} From scratch, choose from {', '.join(ARCHITECTURES)}."
            raise UnregisteredNameError(message, error.category, error.name) from None
        if self.width is not None:
            raise InputError(
                f"width requires a network that is trained from scratch; got width={self.width} "
                f"with the pretrained {self.backbone!r}."
            )
        return backbone

    @classmethod
    def get_preset_values(cls, context: RunContext, overrides: Mapping[str, Any]) -> dict[str, Any]:
        preset = context.preset.baselines
        if _is_pretrained(overrides.get("backbone"), overrides.get("pretrained")):
            values = super().get_preset_values(context, overrides) | {"pretrained": None}
        else:
            recipe = preset.get_recipe(context.method_name)
            values = {"backbone": preset.backbone, "recipe": recipe, "pretrained": False}
        return values | {"stages": preset.augmentations}

    @classmethod
    def list_applicable_options(cls, values: Mapping[str, Any]) -> set[str]:
        is_pretrained = _is_pretrained(values.get("backbone"), values.get("pretrained"))
        return super().list_applicable_options(values) - ({"width"} if is_pretrained else set())

    @classmethod
    def infer_values(cls, method: Method) -> dict[str, Any]:
        return {"pretrained": isinstance(method.learner.backbone, Backbone)}


class RehearsalOptions(SharedNetworkOptions):
    """The options of a `SharedNetworkLearner` with a fixed exemplar budget.

    Attributes:
        memory: The total number of stored images, as in `Budget(options.memory)`.
    """

    field_paths: ClassVar[Mapping[str, str]] = {"memory": "memory.total"}

    memory: PositiveInt = DEFAULT_BUDGET

    @classmethod
    def get_preset_values(cls, context: RunContext, overrides: Mapping[str, Any]) -> dict[str, Any]:
        return super().get_preset_values(context, overrides) | {"memory": context.memory}


def _is_pretrained(backbone: str | None, pretrained: bool | None) -> bool:
    if pretrained is not None or backbone is None:
        return bool(pretrained)
    return str(backbone) in BACKBONES or str(backbone) not in ARCHITECTURES


def _infer_exemplar_count(method: Method) -> int | str:
    return (getattr(method.memory, "per_class", None) or "all") if method.memory else 0

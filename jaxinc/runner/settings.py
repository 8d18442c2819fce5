"""The settings of one run, and their resolution against an experiment's defaults."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic
from pydantic import PositiveInt

from jaxinc.core.method import Method
from jaxinc.data import splits
from jaxinc.data.images.bit_depth import require_bit_depth
from jaxinc.data.labels.class_directories import require_class_level
from jaxinc.nn.backbones.catalog import BACKBONES, CUSTOM_BACKBONE_NAME
from jaxinc.recipes.presets import RunContext
from jaxinc.runner import method_flags
from jaxinc.runner.definition import Experiment
from jaxinc.runner.method_flags import FLAG_PREFIX, METHOD_FLAGS
from jaxinc.utils.config import config_class
from jaxinc.utils.errors import InputError

type Seed = Annotated[int, pydantic.Field(ge=0, lt=2**32)]


@config_class
class Settings:
    """The values that determine a run's results. None selects the experiment's default.

    The field names are stored keys. Each field except `options` is the flag of the same name.

    Attributes:
        options: The other overrides of the method, by name or dotted path.
    """

    increments: int | None = None
    initial_classes: int | None = None
    task_sizes: tuple[int, ...] | None = None
    method: str | None = None
    backbone: str | None = None
    image_size: int | None = None
    preset: str = "default"
    epochs: int | None = None
    exemplars_per_class: int | Literal["all"] | None = None
    train_per_class: PositiveInt | None = None
    test_per_class: PositiveInt | None = None
    seed: Seed = 0
    class_order_seed: Seed = 1993
    mirror: bool | None = None
    adapter: bool | None = None
    width: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    dataset: str | None = None
    memory: int | None = None
    pretrained: bool | None = None
    optimizer: str | None = None
    class_level: str | None = None
    bit_depth: int | None = None
    path_column: str | None = None
    label_column: str | None = None
    image_directory: str | None = None
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        require_class_level(self.class_level)
        require_bit_depth(self.bit_depth)

    def apply_overrides(self, overrides: Mapping[str, Any]) -> "Settings":
        """Return a copy in which each "--flag" key sets a field, and each other key an option."""
        options = {k: value for k, value in overrides.items() if not k.startswith(FLAG_PREFIX)}
        flags = {k.removeprefix(FLAG_PREFIX): v for k, v in overrides.items() if k not in options}
        return dataclasses.replace(self, **flags, options=self.options | options)

    def get_method_overrides(self) -> dict[str, Any]:
        """Return the method's flags that are not None, followed by `options`."""
        values = {flag: getattr(self, flag) for flag in METHOD_FLAGS}
        flags = {FLAG_PREFIX + f: value for f, value in values.items() if value is not None}
        return flags | self.options


FLAG_DEFAULTS: Mapping[str, Any] = {
    name: value for name, value in dataclasses.asdict(Settings()).items() if name != "options"
}


def resolve_settings(
    experiment: Experiment, requested: Settings, class_count: int
) -> tuple[Settings, Method]:
    """Validate the settings and fill in the defaults, so that equal runs have equal settings.

    Args:
        experiment: The source of the defaults.
        requested: The settings from the command line.
        class_count: The number of classes in the data set.

    Returns:
        The complete settings, and the method that they describe.

    Raises:
        InputError: If a value is invalid, or does not apply to the method.
    """
    context = create_run_context(experiment, requested, class_count)
    method, flags, options = method_flags.resolve_method(context, requested.get_method_overrides())
    if method.learner.backbone.name == CUSTOM_BACKBONE_NAME:
        raise InputError(
            f"backbone must be a registered name; got {CUSTOM_BACKBONE_NAME!r}. Choose from "
            f"{', '.join(BACKBONES)}, or register a backbone in a --plugin."
        )
    if method.memory:
        method.memory.require_capacity(context.class_count)
    task_sizes = _compute_task_sizes(experiment, requested, class_count)
    method_values: dict[str, Any] = {flag: flags.get(flag) for flag in METHOD_FLAGS}
    settings = dataclasses.replace(
        requested,
        **method_values,
        options=options,
        method=context.method_name,
        increments=len(task_sizes),
        initial_classes=task_sizes[0],
        task_sizes=task_sizes,
        train_per_class=requested.train_per_class or context.preset.train_per_class,
        test_per_class=requested.test_per_class or context.preset.test_per_class,
    )
    return settings, method


def create_run_context(experiment: Experiment, requested: Settings, class_count: int) -> RunContext:
    """Return the values from which the run's method takes its defaults."""
    if requested.preset not in experiment.presets:
        raise InputError(
            f"Unknown preset {requested.preset!r}. Choose from {', '.join(experiment.presets)}."
        )
    task_sizes = _compute_task_sizes(experiment, requested, class_count)
    return RunContext(
        method_name=experiment.method if requested.method is None else requested.method,
        preset=experiment.presets[requested.preset],
        task_count=len(task_sizes),
        class_count=sum(task_sizes),
        seed=requested.seed,
        memory=experiment.memory,
    )


def _compute_task_sizes(
    experiment: Experiment, requested: Settings, class_count: int
) -> tuple[int, ...]:
    if requested.task_sizes is None:
        # If the class count depends on the data, the default gives each task at least 2 classes.
        default = min(experiment.increments, experiment.class_count or max(class_count // 2, 1))
        increments = default if requested.increments is None else requested.increments
        return splits.compute_task_sizes(class_count, increments, requested.initial_classes)
    splits.validate_task_sizes(requested.task_sizes, class_count)
    implied = {"increments": len(requested.task_sizes), "initial_classes": requested.task_sizes[0]}
    for flag, value in implied.items():
        if getattr(requested, flag) not in (None, value):
            raise InputError(f"--task_sizes implies --{flag}={value}. Omit one of the two flags.")
    return requested.task_sizes

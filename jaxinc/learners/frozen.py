"""A frozen backbone with no per-task parameters, for readouts on its pooled features."""

import dataclasses
from typing import ClassVar

from jaxtyping import Array, Key
from pydantic import PositiveFloat, PositiveInt

from jaxinc.core.exemplar_memory import Budget, Memory
from jaxinc.core.learner import TrainedVariables, TrainingInputs, register_learner
from jaxinc.core.state import State
from jaxinc.learners.adapter_tuning import train_adapter
from jaxinc.learners.frozen_backbone import FrozenBackboneLearner
from jaxinc.nn.backbones.catalog import is_vit
from jaxinc.nn.backbones.loading import LoadedBackbone
from jaxinc.nn.layers.adapter import DEFAULT_ADAPTER_SCALE
from jaxinc.training.optimizers import Recipe
from jaxinc.utils.config import DropoutRate
from jaxinc.utils.errors import InputError


@register_learner("frozen")
class Frozen(FrozenBackboneLearner):
    """Trains nothing, except optionally a ViT's adapter on the first task.

    Attributes:
        adapter: The recipe that trains the adapter, or None for no adapter.
        adapter_width: The width of the adapter's bottleneck.
        adapter_scale: The factor of the adapter's output.
        adapter_dropout_rate: The dropout rate in the adapter's bottleneck.
    """

    adapter: Recipe | None = None
    adapter_width: PositiveInt = 64
    adapter_scale: PositiveFloat = DEFAULT_ADAPTER_SCALE
    adapter_dropout_rate: DropoutRate = 0.1
    requires_new_classes: ClassVar[bool] = False
    changes_old_outputs: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            is_changed = getattr(self, field.name) != field.default
            if field.name.startswith("adapter_") and is_changed and not self.adapter:
                raise InputError(f"{field.name} requires an adapter; got adapter=None.")
        if self.adapter and not is_vit(self.backbone.name):
            raise InputError(f"adapter requires a ViT backbone; got {self.backbone.name!r}.")

    @property
    def provided_outputs(self) -> frozenset[str]:
        return frozenset({"pooled"})

    @property
    def non_separable_reason(self) -> str | None:
        reason = "every feature passes through an adapter that was trained on the first task"
        return reason if self.adapter else None

    @property
    def adapts_backbone(self) -> bool:
        return self.adapter is not None

    def validate_memory(self, memory: Memory | Budget | None) -> None:
        if memory:
            raise InputError(f"Learner 'frozen' requires memory=None; got {memory}.")

    def adapt_backbone(
        self, state: State, inputs: TrainingInputs, key: Key[Array, ""]
    ) -> LoadedBackbone:
        assert self.adapter is not None
        settings = self.adapter_width, self.adapter_scale, self.adapter_dropout_rate
        adapter = train_adapter(state.pretrained, self.adapter, *settings, inputs, key)
        return dataclasses.replace(state.pretrained, adapter=adapter)

    def train(self, state: State, inputs: TrainingInputs, key: Key[Array, ""]) -> TrainedVariables:
        return TrainedVariables()

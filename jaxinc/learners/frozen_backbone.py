"""The base class of learners on the cached features of a frozen, pretrained backbone."""

import os
from typing import ClassVar

from jaxtyping import Array, Float

from jaxinc.core.learner import Learner
from jaxinc.core.outputs import Outputs
from jaxinc.core.state import State
from jaxinc.nn.backbones.loading import Backbone, CustomBackbone, LoadedBackbone
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.utils.config import config_class
from jaxinc.utils.functional import bind
from jaxinc.utils.types import Tree

_BATCH_SIZE = 256


@config_class
class FrozenBackboneLearner(Learner):
    """Trains on cached features. A subclass implements `train`, and `forward` or `build_forward`.

    `train` finds the features in `inputs.encoded.forward_inputs`, and `forward` receives the same
    kind: pooled features, or feature maps if `forward_input` is "maps".

    Attributes:
        backbone: The pretrained backbone, which runs once per image.
    """

    backbone: Backbone
    has_frozen_encoder: ClassVar[bool] = True

    @property
    def provided_outputs(self) -> frozenset[str]:
        return frozenset({"pooled", "logits"})

    def load_backbone(
        self, weights_dir: str | os.PathLike[str] | None, custom: CustomBackbone | None
    ) -> LoadedBackbone:
        return self.backbone.load(weights_dir, custom)

    def forward(self, params: Tree, features: Float[Array, "batch ..."]) -> Outputs:
        """Compute the outputs, as a pure function that treats each image separately.

        Args:
            params: "shared" is `state.shared_variables`, and "tasks" is a list of the variables of
                the tasks whose outputs are required.
            features: The backbone's features.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward or build_forward.")

    def build_forward(self, state: State, execution: ExecutionConfig, first_task: int) -> Program:
        tasks = [task.variables for task in state.tasks[first_task:]]
        params = execution.device_group.replicate(
            {"shared": state.shared_variables, "tasks": tasks}
        )
        return Program(params, execution.compile(bind(type(self).forward, self)), _BATCH_SIZE)

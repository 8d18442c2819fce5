"""`build_predictor`: a whole model as device parameters and one pure JAX function."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8

from jaxinc.core import forward
from jaxinc.core.device_cache import DeviceCache, get_device_cache
from jaxinc.core.method import Method, require_classes, require_matching_state
from jaxinc.core.outputs import GIVEN_TASK, OutputLayout, Outputs
from jaxinc.core.readout import Readout
from jaxinc.core.state import State
from jaxinc.data import batching
from jaxinc.data.task import ImageBatch, validate_images
from jaxinc.nn import features
from jaxinc.runtime.execution import ExecutionConfig, Program, resolve_execution_config
from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.utils.errors import InputError
from jaxinc.utils.functional import bind
from jaxinc.utils.types import Labels, Tree

# "scores" and "probabilities", each [images, classes]; and "novelty", [images], if supported.
type Predictions = dict[str, Any]

# A readout compiles for two batch sizes at most.
_READOUT_BATCH_SIZE, _SMALL_READOUT_BATCH_SIZE = 256, 8


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """A model's three components: any frozen encoder, the learner's forward pass, and a readout.

    `apply` composes the components into one pure function. `predict` runs the same functions
    over any number of host images, each at its own batch size, on all devices.

    Both return a dict with "scores" and "probabilities", of shape [images, classes] in the order
    of `state.class_names`, and with "novelty" if the readout detects unknown classes.
    """

    state: State
    readout: Readout
    execution: ExecutionConfig
    # This reference keeps the device parameters alive for as long as the predictor.
    _device_cache: DeviceCache = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_device_cache", get_device_cache(self.state))

    @property
    def params(self) -> Tree:
        """The first argument of `apply`: every component's arrays, on one device."""
        return {name: program.params for name, program in self._get_programs().items()}

    def apply(
        self,
        params: Tree,
        images: UInt8[Array, "batch height width 3"],
        given_task: Int[Array, " batch"] | None = None,
    ) -> Predictions:
        """Classify one batch. It is pure, so it can be passed to `jax.jit` or `jax.export`.

        Args:
            params: The value of `self.params`.
            images: RGB images. The model resizes them to its own input size.
            given_task: Each image's task index, for the "task_given" readout only.
        """
        programs, outputs, x = self._get_programs(), self._wrap_given_task(given_task), images
        if "encoder" in programs:
            encoded = programs["encoder"].apply(params["encoder"], images)
            x = getattr(encoded, self.state.method.learner.forward_input)
            outputs["pooled"] = encoded.pooled
        if "learner" in programs:
            result = programs["learner"].apply(params["learner"], x)
            outputs |= forward.validate_outputs(self.state, result)
        outputs = self._pad_outputs(outputs)
        return self._trim_predictions(programs["readout"].apply(params["readout"], outputs))

    def predict(
        self,
        images: ImageBatch,
        *,
        cache: FeatureCache | None = None,
        given_task: Labels | None = None,
    ) -> Predictions:
        """Classify any number of images, and return NumPy arrays.

        Args:
            images: uint8 values of shape [images, height, width, 3 or 1], or a stream.
            cache: A feature cache to read and update.
            given_task: Each image's index in `state.tasks`, for the "task_given" readout only.

        Raises:
            InputError: If `images` or `given_task` is invalid.
        """
        images = validate_images(images)
        extra_outputs = self._wrap_given_task(given_task)
        if extra_outputs:
            extra_outputs[GIVEN_TASK] = self._validate_given_task(given_task, len(images))
        results = []
        for rows in batching.split_chunks(len(images)):
            encoded = forward.encode_images(
                self.state, images[rows], self.execution, cache, self.readout.scored_outputs
            )
            outputs = forward.compute_outputs(self.state, encoded, self.execution)
            results.append(self.score_outputs(outputs | batching.select_rows(extra_outputs, rows)))
        return batching.concatenate_rows(results)

    def score_outputs(self, outputs: Outputs) -> Predictions:
        """Run only the readout, on host outputs that several readouts may share."""
        outputs, program = self._pad_outputs(outputs), self.get_readout_program()
        row_count = len(jax.tree.leaves(outputs)[0])
        if self.execution.optimize_for_cpu and row_count <= _SMALL_READOUT_BATCH_SIZE:
            program = program._replace(batch_size=_SMALL_READOUT_BATCH_SIZE)
        batches = (
            batching.select_rows(outputs, slice(start, start + program.batch_size))
            for start in range(0, row_count, program.batch_size)
        )
        results = batching.map_batches(program, batches, self.execution.single_device.device_group)
        return batching.concatenate_rows(list(map(self._trim_predictions, results)))

    def get_readout_program(self) -> Program:
        """Return the readout, whose parameters are built once per state."""
        layout = self._layout
        params = {
            "readout": _get_readout_params(self.state, self.readout, layout),
            "class_count": np.int32(layout.class_count),
        }
        apply = self.execution.single_device.compile(bind(_apply_readout, self.readout))
        return Program(params, apply, _READOUT_BATCH_SIZE)

    @property
    def _layout(self) -> OutputLayout:
        state, padded = self.state, self.readout.supports_padding

        def create_layout() -> OutputLayout:
            if not state.method.learner.has_frozen_encoder:
                return OutputLayout.create(state.task_sizes, padded)
            shapes = features.get_feature_shapes(
                state.pretrained, self.execution, state.image_shape
            )
            return OutputLayout.create(state.task_sizes, padded, *shapes.pooled)

        return self._device_cache.get(("layout", padded), create_layout)

    def _get_programs(self) -> dict[str, Program]:
        state, execution, programs = self.state, self.execution.single_device, {}
        # `apply` may be under a trace, and cached parameters must be concrete.
        with jax.core.eval_context():
            if state.method.learner.has_frozen_encoder:
                programs["encoder"] = features.build_encoder_program(state.pretrained, execution)
            if forward.requires_forward(state, self.readout.scored_outputs):
                programs["learner"] = forward.get_forward_program(state, execution)
            return programs | {"readout": self.get_readout_program()}

    def _pad_outputs(self, outputs: Outputs) -> Outputs:
        return self._layout.pad_outputs({n: outputs[n] for n in self.readout.scored_outputs})

    def _trim_predictions(self, predictions: Predictions) -> Predictions:
        class_count = self._layout.class_count
        if (column_count := predictions["scores"].shape[1]) < class_count:
            raise InputError(
                f"{type(self.readout).__name__}.compute_scores must return at least {class_count} "
                f"columns, one for each class; got {column_count}."
            )
        return jax.tree.map(lambda x: x[:, :class_count] if x.ndim == 2 else x, predictions)

    def _wrap_given_task(self, given_task: Any) -> Outputs:
        is_required, name = GIVEN_TASK in self.readout.required_outputs, self.readout.name
        if is_required and given_task is None:
            raise InputError(f"Readout {name!r} requires each image's task. Pass given_task.")
        if given_task is not None and not is_required:
            raise InputError(
                f"Readout {name!r} does not use given_task. Pass readout='task_given'."
            )
        return {GIVEN_TASK: given_task} if is_required else {}

    def _validate_given_task(self, given_task: Any, image_count: int) -> Labels:
        indices, task_count = np.asarray(given_task), len(self.state.tasks)
        if indices.shape != (image_count,) or not np.isin(indices, range(task_count)).all():
            raise InputError(
                f"given_task must have an integer from 0 to {task_count - 1} for each of the "
                f"{image_count} images; got {np.array2string(indices, threshold=6)}."
            )
        return indices.astype(np.int32)


def build_predictor(
    method: Method,
    state: State,
    readout: str | None = None,
    *,
    execution: ExecutionConfig | None = None,
) -> Predictor:
    """Return the model as device parameters and a pure function from uint8 images to scores.

    Args:
        method: The method that produced `state`.
        state: A state with at least one class.
        readout: The name of one of the method's readouts, by default the first.
        execution: By default, the fastest configuration for this machine. Pass
            `ExecutionConfig()` to trace `apply` for another platform, or with a symbolic batch.

    Returns:
        A `Predictor`, which keeps its device parameters for as long as it exists. Call
        `predictor.apply(predictor.params, images)`.

    Raises:
        InputError: If `state` is empty or belongs to another method, or `readout` is unknown.
    """
    require_matching_state(method, state)
    require_classes(state)
    return Predictor(state, method.get_readout(readout), resolve_execution_config(execution))


def _get_readout_params(state: State, readout: Readout, layout: OutputLayout) -> Tree:
    if readout.components:
        components = (state.method.get_readout(component.name) for component in readout.components)
        return [_get_readout_params(state, component, layout) for component in components]
    return get_device_cache(state).get(
        ("readout", readout, layout),
        lambda: jax.device_put(readout.build_params(state.get_readout_state(readout.name), layout)),
    )


def _apply_readout(readout: Readout, params: Tree, outputs: Outputs) -> Predictions:
    # Readouts subtract nearly equal distances, for which a GPU's default precision is too low.
    with jax.default_matmul_precision("highest"):
        scores = readout.compute_scores(params["readout"], outputs)
        row_count = jax.tree.leaves(outputs)[0].shape[0]
        if jnp.ndim(scores) != 2 or scores.shape[0] != row_count:
            raise InputError(
                f"{type(readout).__name__}.compute_scores must return the shape [images, classes]; "
                f"got {list(jnp.shape(scores))} for {row_count} images."
            )
        is_class = jnp.arange(scores.shape[1]) < params["class_count"]
        scores = jnp.where(is_class[None], scores, -jnp.inf)
        novelty = readout.compute_novelty(params["readout"], outputs, scores.argmax(axis=1))
    predictions = {"scores": scores, "probabilities": jax.nn.softmax(readout.logit_scale * scores)}
    return predictions if novelty is None else {**predictions, "novelty": novelty}

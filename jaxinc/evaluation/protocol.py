"""The class-incremental protocol: learn a task, then evaluate on all classes so far."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxinc.core import forward, learning
from jaxinc.core.learner import EncodedImages
from jaxinc.core.method import Method
from jaxinc.core.outputs import Outputs, concatenate_tasks
from jaxinc.core.predictor import Predictor
from jaxinc.core.state import State
from jaxinc.data.batching import select_rows
from jaxinc.data.splits import select_test_classes
from jaxinc.data.streams import ImageStream
from jaxinc.data.task import ImageBatch, Task
from jaxinc.evaluation import diagnostics
from jaxinc.evaluation.accuracy import score_readouts
from jaxinc.evaluation.metrics import Accuracy
from jaxinc.runtime import devices
from jaxinc.runtime.execution import ExecutionConfig, resolve_execution_config
from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.training.snapshots import Snapshots
from jaxinc.utils import memory_usage
from jaxinc.utils.types import RowSelection


@dataclasses.dataclass(frozen=True)
class StageResult:
    """The measurements after one task. Checkpoint formats 1 and 2 have only the first three.

    Attributes:
        accuracy: By readout name.
        learn_seconds: The time to train the learner, and to update the memory and readouts.
        evaluate_seconds: The time to evaluate.
        train_seconds: The learner's part of `learn_seconds`.
        peak_bytes: The process's peak resident memory.
        device_peak_bytes: The accelerator's peak memory.
        confidence: Set for one task, when about half the classes are learned.
        confusion: Set for the last task.
    """

    accuracy: dict[str, Accuracy]
    learn_seconds: float
    evaluate_seconds: float
    train_seconds: float | None = None
    peak_bytes: int | None = None
    device_peak_bytes: int | None = None
    confidence: diagnostics.ConfidenceHistograms | None = None
    confusion: diagnostics.Confusion | None = None


def run_protocol(
    method: Method,
    state: State,
    tasks: Sequence[Task],
    test: Task,
    seed: int,
    cache: FeatureCache | None = None,
    snapshots: Snapshots | None = None,
    execution: ExecutionConfig | None = None,
) -> Iterator[tuple[State, StageResult]]:
    """Learn and evaluate each task that `state` does not have yet.

    The test images are encoded before this returns, so that equal tasks take equal time.

    Args:
        method: The method that produced `state`.
        state: The initial state, or one that has learned a prefix of `tasks`.
        tasks: All tasks of the run.
        test: Test images of at least one class of each task.
        seed: With a task's index, it determines that task's key, so that resuming is exact.
        cache: A feature cache to read and update.
        snapshots: Where to save progress between epochs.
        execution: By default, the fastest configuration for this machine.

    Returns:
        An iterator over the state and the measurements after each remaining task.
    """
    resolved = resolve_execution_config(execution)
    evaluator = _Evaluator(method, select_test_classes(test, tasks), tasks, cache, resolved)
    if not method.learner.adapts_backbone:
        evaluator.encode_images(state)

    def run_tasks(state: State) -> Iterator[tuple[State, StageResult]]:
        for index in range(len(state.tasks), len(tasks)):
            key = jax.random.fold_in(jax.random.key(seed), index)
            with memory_usage.track_peak_memory() as get_peak_bytes:
                start_time = time.perf_counter()
                result = learning.train_learner(
                    method, state, tasks[index], key, resolved, cache, tasks, snapshots
                )
                train_seconds = time.perf_counter() - start_time
                state = learning.update_memory_and_readouts(method, result)
                del result  # Frees the task's feature maps.
                for readout in method.readouts:  # Building their parameters counts as learning.
                    Predictor(state, readout, resolved).get_readout_program()
                learn_seconds = time.perf_counter() - start_time
                measurements = evaluator.evaluate(state)
            stage = StageResult(
                learn_seconds=learn_seconds,
                evaluate_seconds=time.perf_counter() - start_time - learn_seconds,
                train_seconds=train_seconds,
                peak_bytes=get_peak_bytes(),
                device_peak_bytes=devices.get_peak_device_bytes(),
                **measurements,
            )
            yield state, stage

    return run_tasks(state)


class _OutputCache:
    """The outputs of consecutive states on fixed images. A frozen task's are computed once.

    Outputs on a stream are recomputed for each state, so that memory use stays constant.
    """

    def __init__(
        self, images: ImageBatch, cache: FeatureCache | None, execution: ExecutionConfig
    ) -> None:
        self._images, self._cache, self._execution = images, cache, execution
        self._encoded: EncodedImages | None = None
        self._parts: list[Outputs] = []
        self._task_count = 0

    def encode_images(self, state: State) -> EncodedImages:
        if self._encoded is None:
            self._encoded = forward.encode_images(state, self._images, self._execution, self._cache)
        return self._encoded

    def update(self, state: State) -> Callable[[RowSelection], Outputs]:
        """Return a function from image indices to the outputs of `state`."""
        encoded, execution = self.encode_images(state), self._execution
        is_streamed = isinstance(encoded.forward_inputs, ImageStream)
        if is_streamed or state.method.learner.changes_old_outputs:
            return lambda rows: forward.compute_outputs(
                state, select_rows(encoded, rows), execution
            )
        self._parts.append(forward.compute_outputs(state, encoded, execution, self._task_count))
        self._task_count = len(state.tasks)
        return lambda rows: concatenate_tasks(select_rows(self._parts, rows))


class _Evaluator:
    """Evaluates consecutive states, and computes each diagnostic after its task."""

    def __init__(
        self,
        method: Method,
        test: Task,
        tasks: Sequence[Task],
        cache: FeatureCache | None,
        execution: ExecutionConfig,
    ) -> None:
        task_sizes = [len(task.class_names) for task in tasks]
        class_names = (name for task in tasks for name in task.class_names)
        index_by_name = {name: index for index, name in enumerate(class_names)}
        class_indices = np.array([index_by_name[name] for name in test.class_names], np.int32)
        self._labels = class_indices[test.labels]
        self._task_count, self._execution = len(tasks), execution
        has_diagnostics = bool(diagnostics.select_diagnostic_readouts(method))
        self._diagnostic_task = (
            diagnostics.select_diagnostic_task(task_sizes) if has_diagnostics else 0
        )
        self._test = _OutputCache(test.images, cache, execution)
        noise_images = diagnostics.generate_noise_images(test.images.shape[1:])
        self._noise = _OutputCache(noise_images, cache, execution)

    def encode_images(self, state: State) -> None:
        self._test.encode_images(state)
        if len(state.tasks) < self._diagnostic_task:
            self._noise.encode_images(state)

    def evaluate(self, state: State) -> dict[str, Any]:
        """Return the `StageResult` fields "accuracy" and, when due, the diagnostics."""
        task_number, class_count = len(state.tasks), len(state.class_names)
        # Test images are ordered by class, so those of the learned classes come first.
        seen_count = int(np.searchsorted(self._labels, class_count))
        labels, get_test_outputs = self._labels[:seen_count], self._test.update(state)
        accuracy, predicted = score_readouts(state, labels, get_test_outputs, self._execution)
        measurements: dict[str, Any] = {"accuracy": accuracy}
        # Outputs on noise are extended after each earlier task, while its program is on the device.
        if task_number <= self._diagnostic_task:
            get_noise_outputs = self._noise.update(state)
        if task_number == self._diagnostic_task:
            samples = {
                "known": diagnostics.sample_indices(0, seen_count),
                "other": diagnostics.sample_indices(seen_count, len(self._labels)),
            }
            outputs = {name: get_test_outputs(rows) for name, rows in samples.items() if len(rows)}
            outputs["noise"] = get_noise_outputs(slice(None))
            measurements["confidence"] = diagnostics.compute_confidence_histograms(
                state, outputs, self._execution
            )
        if task_number == self._task_count:
            name = state.method.get_readout().name
            confusion = diagnostics.compute_confusion(name, labels, predicted, class_count)
            measurements["confusion"] = confusion
        return measurements

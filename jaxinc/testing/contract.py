"""`check_method`, which trains a method on a few digits and checks the library's guarantees."""

import dataclasses
import functools
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxinc.checkpoint.saving import restore, save
from jaxinc.core.exemplar_memory import Budget
from jaxinc.core.forgetting import forget
from jaxinc.core.inference import predict, scores
from jaxinc.core.learning import learn
from jaxinc.core.merging import merge
from jaxinc.core.method import Method, init
from jaxinc.core.predictor import build_predictor
from jaxinc.core.state import State
from jaxinc.data import digits, splits
from jaxinc.data.task import Task
from jaxinc.evaluation.accuracy import evaluate
from jaxinc.evaluation.protocol import StageResult, run_protocol
from jaxinc.exporters.jax_export import export
from jaxinc.nn.backbones.loading import CustomBackbone
from jaxinc.runtime import devices
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils import hashing
from jaxinc.utils.errors import InputError

_TASK_SIZES, _TRAIN_PER_CLASS, _TEST_PER_CLASS = (5, 1, 3), 12, 4
# Relative to the largest score. Training amplifies the rounding differences between devices.
_TOLERANCE = 5e-3


class ReferenceRun:
    """An uninterrupted float32 run on one device, with which each check compares.

    It has tasks of 5, 1 and 3 classes. The first class has 2 images, and the others 12.

    Args:
        method: The method to check.
        **weights: `weights_dir` or `backbone`, as for `init`.
    """

    def __init__(self, method: Method, **weights: Any) -> None:
        self.method, self.weights = method, weights
        self.execution = ExecutionConfig(optimize_for_cpu=devices.is_cpu_backend())
        self.tasks, self.test = _load_tasks()
        self.initial_state = init(method, **weights)
        self.states: list[State] = []
        self.stages: list[StageResult] = []
        self.digests: list[str] = []  # taken before any later task could modify a state
        for state, stage in self.resume(self.initial_state):
            self.states.append(state)
            self.stages.append(stage)
            self.digests.append(hash_arrays(state))

    def resume(self, state: State, execution: ExecutionConfig | None = None) -> Any:
        """Return an iterator over the state and result of each task that `state` lacks."""
        execution = execution or self.execution
        return run_protocol(self.method, state, self.tasks, self.test, 0, execution=execution)

    def compute_scores(self, state: State, rows: slice = slice(None), **options: Any) -> np.ndarray:
        """Score test images. `options` are those of `scores`."""
        options = {"execution": self.execution, **options}
        return scores(self.method, state, self.test.images[rows], **options)


def check_uneven_tasks(run: ReferenceRun) -> None:
    """Uneven and single-class tasks are learned, and `evaluate` and `predict` match the run."""
    method, state, accuracy = run.method, run.states[-1], run.stages[-1].accuracy
    _require(state.task_sizes == _TASK_SIZES, f"task_sizes is {state.task_sizes}")
    result = run.compute_scores(state)
    _require(result.shape == (len(run.test.labels), 9), f"scores has the shape {result.shape}")
    is_valid = not np.isnan(result).any() and np.isfinite(result.max(axis=1)).all()
    _require(is_valid, "scores has NaN, or a row without a finite maximum")
    _require(
        accuracy == evaluate(method, state, run.test, execution=run.execution),
        "evaluate differs from the run; if changes_old_outputs is False, old outputs must not "
        "change, and build_forward must cover only state.tasks[first_task:]",
    )
    predicted = predict(method, state, run.test.images, execution=run.execution)
    is_correct = np.array(run.test.class_names)[run.test.labels] == predicted
    is_equal = np.isclose(100 * is_correct.mean(), accuracy[method.get_readout().name].overall)
    _require(is_equal, "predict differs from the accuracy of the default readout")


def check_immutability(run: ReferenceRun) -> None:
    """Learning a task does not modify the arrays of an earlier state."""
    _require(list(map(hash_arrays, run.states)) == run.digests, "an earlier state was modified")


def check_resume(run: ReferenceRun) -> None:
    """A saved and restored state continues exactly as the uninterrupted run did."""
    with tempfile.TemporaryDirectory() as directory:
        save(directory, run.method, run.states[1])
        method, restored = restore(directory, **run.weights)
    _require(method == run.method, f"the restored method is {method}")
    _require(hash_arrays(restored) == hash_arrays(run.states[1]), "the restored arrays differ")
    ((state, stage),) = run.resume(restored)
    _require(
        (hash_arrays(state), stage.accuracy) == (run.digests[-1], run.stages[-1].accuracy),
        "the resumed run differs; all randomness must come from key, and all state from State",
    )


def check_batch_independence(run: ReferenceRun) -> None:
    """An image's scores do not depend on the other images in its batch."""
    state, rows = run.states[-1], slice(None, None, -1)
    _require_close(
        run.compute_scores(state, rows)[rows], run.compute_scores(state), "reordered images' scores"
    )


def check_two_devices(run: ReferenceRun) -> None:
    """Training and scoring on two devices match one device. It passes if JAX has only one."""
    if jax.local_device_count() < 2:
        return
    execution = dataclasses.replace(run.execution, device_count=2)
    # Unlike fitted readouts, raw logits do not depend on discrete choices such as herding.
    readout = next((r.name for r in run.method.readouts if r.name == "max_logit"), None)
    ((state, _),) = run.resume(run.states[1], execution)
    _require_close(
        run.compute_scores(state, readout=readout, execution=execution),
        run.compute_scores(run.states[-1], readout=readout),
        "two devices' scores",
    )


def check_memory_limit(run: ReferenceRun) -> None:
    """Each class stores its quota of exemplars, or all its images if it has fewer."""
    memory = run.method.memory
    image_counts = np.concatenate([np.bincount(task.labels) for task in run.tasks])
    for state in run.states:
        counts = image_counts[: len(state.class_names)]
        quota = memory.total // len(counts) if isinstance(memory, Budget) else 0
        quota = getattr(memory, "per_class", quota)
        expected, actual = counts.clip(max=quota).sum(), state.count_exemplars()
        _require(actual == expected, f"{actual} exemplars are stored; expected {expected}")


def check_export(run: ReferenceRun) -> None:
    """The exported function gives the predictor's probabilities."""
    method, state, images = run.method, run.states[-1], run.test.images
    with tempfile.TemporaryDirectory() as directory:
        export(file := Path(directory, "model.jax"), method, state)
        outputs = jax.export.deserialize(bytearray(file.read_bytes())).call(images)
    class_names = tuple(json.loads(np.asarray(outputs["class_names"]).tobytes()))
    _require(class_names == state.class_names, f"the exported classes are {class_names}")
    expected = build_predictor(method, state, execution=run.execution).predict(images)
    _require_close(outputs["probabilities"], expected["probabilities"], "exported probabilities")


def check_forget_and_merge(run: ReferenceRun) -> None:
    """`forget` and `merge` are each either exact, or refused with an `InputError`."""
    method, last_task = run.method, run.tasks[-1]
    try:
        reduced = forget(method, run.states[-1], last_task.class_names)
    except InputError:
        return
    expected = run.compute_scores(run.states[1])
    _require_close(run.compute_scores(reduced), expected, "scores after forget")
    key = jax.random.fold_in(jax.random.key(0), len(run.tasks) - 1)
    separate = learn(method, run.initial_state, last_task, key, execution=run.execution)
    try:
        merged = merge(method, run.states[1], separate)
    except InputError:
        return
    expected = run.compute_scores(run.states[-1])
    _require_close(run.compute_scores(merged), expected, "scores after merge")


CHECKS: tuple[Callable[[ReferenceRun], None], ...] = (
    check_uneven_tasks,
    check_immutability,
    check_resume,
    check_batch_independence,
    check_two_devices,
    check_memory_limit,
    check_export,
    check_forget_and_merge,
)


def check_method(
    method: Method,
    *,
    weights_dir: str | os.PathLike[str] | None = None,
    backbone: CustomBackbone | None = None,
) -> None:
    """Train `method` on about 100 digit images, and run every check in `CHECKS`.

    Give it a small backbone and a short recipe. For the two-device check on a CPU, set
    `JAX_NUM_CPU_DEVICES=2`.

    Args:
        method: A method whose learner and readouts are registered.
        weights_dir: As for `init`.
        backbone: As for `init`.

    Raises:
        AssertionError: If a check fails. A note names the check.
    """
    run = ReferenceRun(method, weights_dir=weights_dir, backbone=backbone)
    for check in CHECKS:
        try:
            check(run)
        except Exception as error:
            error.add_note(f"In {check.__name__}: {check.__doc__}")
            raise


def hash_arrays(state: State) -> str:
    """Return a hash of all the classes and learned arrays of `state`."""
    tasks = [(task.class_names, task.arrays) for task in state.tasks]
    return hashing.hash_tree([tasks, state.shared, state.adapter])


@functools.cache
def _load_tasks() -> tuple[list[Task], Task]:
    data = digits.load()
    first, *others = splits.split_tasks(data.train, _TASK_SIZES, per_class=_TRAIN_PER_CLASS)
    start = _TRAIN_PER_CLASS - 2
    tasks = [Task(first.class_names, first.images[start:], first.labels[start:]), *others]
    class_names = [name for task in tasks for name in task.class_names]
    return tasks, splits.select_classes(data.test, class_names, _TEST_PER_CLASS)


def _require(condition: Any, message: str) -> None:
    if not condition:  # Not `assert`, which `python -O` removes.
        raise AssertionError(message)


def _require_close(actual: Any, expected: np.ndarray, subject: str) -> None:
    tolerance = _TOLERANCE * np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(actual, expected, atol=tolerance, err_msg=f"The {subject} differ.")

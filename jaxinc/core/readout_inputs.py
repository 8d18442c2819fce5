"""Computing the outputs on which readouts are fitted, only as far as they require them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxinc.core import forward
from jaxinc.core.exemplar_memory import Exemplars, Memory, concatenate_labels
from jaxinc.core.herding import select_first_per_class
from jaxinc.core.learner import EncodedImages, TrainingInputs
from jaxinc.core.outputs import EXEMPLAR_PREFIX, Outputs
from jaxinc.core.readout import ExemplarOutputs
from jaxinc.core.state import State
from jaxinc.data import batching
from jaxinc.data.streamed_images import concatenate_images
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.utils.types import Tree

# The outputs that are extended task by task, with their keys in `State.shared`. Logits are stored
# for every exemplar. Column features are far wider, so only for herded exemplars, in float16.
_STORAGE_KEYS = {"logits": "exemplar_logits", "column_features": "exemplar_pooled"}


class LazyOutputs(Mapping[str, np.ndarray]):
    """The newest task's outputs on its own images. Each is computed on first access."""

    def __init__(self, state: State, encoded: EncodedImages, execution: ExecutionConfig) -> None:
        self._state, self._encoded, self._execution = state, encoded, execution
        self._learner = state.method.learner
        self._computed: Outputs = {} if encoded.pooled is None else {"pooled": encoded.pooled}

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self and name not in self._computed:
            first_task = 0 if self._learner.changes_old_outputs else len(self._state.tasks) - 1
            chunks = _compute_chunks(self._state, self._encoded, self._execution, first_task)
            self._computed[name] = np.concatenate([outputs[name] for _, outputs in chunks])
        return self._computed[name]

    def __contains__(self, name: object) -> bool:
        return name in self._learner.provided_outputs

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._learner.provided_outputs))

    def __len__(self) -> int:
        return len(self._learner.provided_outputs)


def compute_exemplar_outputs(
    state: State,
    inputs: TrainingInputs,
    exemplars: Sequence[Exemplars],
    newest_encoded: EncodedImages,
) -> tuple[dict[str, ExemplarOutputs], Tree]:
    """Compute the exemplar outputs that the method's readouts require.

    Args:
        state: The state after training on the newest task.
        inputs: That task's training inputs.
        exemplars: The exemplars of every task, including the newest.
        newest_encoded: The newest task's exemplars, encoded.

    Returns:
        The outputs by name, and the entries to store in `State.shared` for the next task.
    """
    method, labels = state.method, concatenate_labels(exemplars)
    names = {
        name.removeprefix(EXEMPLAR_PREFIX)
        for readout in method.readouts
        for name in readout.required_outputs - readout.scored_outputs
    }
    result, stored = {}, {}
    is_append_only = isinstance(method.memory, Memory) and not method.learner.changes_old_outputs
    if extended_names := names & _STORAGE_KEYS.keys() if is_append_only else set():
        herded_labels = labels[select_first_per_class(labels, exemplars[-1].herding_count)]
        extended = _extend_stored_outputs(state, inputs, exemplars, newest_encoded, extended_names)
        for name, values in extended.items():
            stored[_STORAGE_KEYS[name]] = values
            result[name] = ExemplarOutputs(values, labels if name == "logits" else herded_labels)
    if other_names := frozenset(names - extended_names):
        images = concatenate_images([task.images for task in exemplars])
        encoded = forward.encode_images(state, images, inputs.execution, inputs.cache, other_names)
        chunks = _compute_chunks(state, encoded, inputs.execution, first_task=0)
        outputs = batching.concatenate_rows([{n: x[n] for n in other_names} for _, x in chunks])
        result |= {name: ExemplarOutputs(values, labels) for name, values in outputs.items()}
    return result, stored


def _extend_stored_outputs(
    state: State,
    inputs: TrainingInputs,
    exemplars: Sequence[Exemplars],
    newest_encoded: EncodedImages,
    names: set[str],
) -> Outputs:
    """Old outputs never change, so only the new exemplars' rows and new task's columns are run."""

    def compute_block(task: Exemplars, encoded: EncodedImages, first_task: int) -> Outputs:
        is_herded = np.isin(np.arange(len(task.labels)), task.select_herded())
        parts = [
            {n: x[n] if n == "logits" else x[n][is_herded[rows]].astype(np.float16) for n in names}
            for rows, x in _compute_chunks(state, encoded, inputs.execution, first_task)
        ]
        return batching.concatenate_rows(parts)

    *old_tasks, newest_task = exemplars
    new_rows = compute_block(newest_task, newest_encoded, first_task=0)
    if not old_tasks:
        return new_rows
    blocks = []
    for task in old_tasks:
        encoded = forward.encode_images(state, task.images, inputs.execution, inputs.cache)
        blocks.append(compute_block(task, encoded, first_task=len(old_tasks)))
    new_columns = batching.concatenate_rows(blocks)
    return {
        name: np.block([[state.shared[_STORAGE_KEYS[name]], new_columns[name]], [new_rows[name]]])
        for name in names
    }


def _compute_chunks(
    state: State, encoded: EncodedImages, execution: ExecutionConfig, first_task: int
) -> Iterator[tuple[slice, Outputs]]:
    row_count = len(encoded.forward_inputs if encoded.pooled is None else encoded.pooled)
    for rows in batching.split_chunks(row_count):
        chunk = batching.select_rows(encoded, rows)
        yield rows, forward.compute_outputs(state, chunk, execution, first_task)

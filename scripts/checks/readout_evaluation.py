"""Evaluating readouts on precomputed outputs, so that one network run serves many fits."""

import dataclasses
from collections.abc import Sequence

import jax

from jaxinc.core.outputs import Outputs
from jaxinc.core.predictor import Predictions, Predictor
from jaxinc.core.readout import Readout, ReadoutInputs
from jaxinc.core.state import READOUTS_KEY, State


def evaluate_readouts(
    state: State, readouts: Sequence[Readout], inputs: ReadoutInputs, test_outputs: Outputs
) -> list[Predictions]:
    """Fit `readouts` on `inputs`, and score `test_outputs`.

    Args:
        state: A state with the classes of `inputs`. Its own readout states are ignored.
        readouts: The readouts, including the components of any that has them.
        inputs: The outputs to fit on.
        test_outputs: The outputs to score.

    Returns:
        Each readout's predictions for `test_outputs`.
    """
    stored = {readout.name: readout.fit({}, inputs, jax.random.key(0)) for readout in readouts}
    state = dataclasses.replace(state, shared={**state.shared, READOUTS_KEY: stored})
    predictors = (Predictor(state, readout, inputs.execution) for readout in readouts)
    return [predictor.score_outputs(test_outputs) for predictor in predictors]

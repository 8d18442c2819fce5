"""A plugin's mistake raises an error that names the class and the method to correct."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinc
from jaxinc import InputError, Method, Readout, Recipe
from jaxinc.core.learner import TrainedVariables
from jaxinc.learners import Frozen, FrozenBackboneLearner
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.readouts import MaxLogit
from jaxinc.training.phase import TrainingPhase

BACKBONE = Backbone("tiny", 32)


@jaxinc.register_learner("test_faulty")
class FaultyLearner(FrozenBackboneLearner):
    fault: str = ""

    def train(self, state, inputs, key):
        variables = {"weights" if self.fault == "variables" else "params": np.zeros(1, np.float32)}
        if self.fault in ("variables", "loss"):
            phase = TrainingPhase(lambda variables, *_: variables["params"].sum(), Recipe(1, 2, 1))
            inputs.run_phase(phase, variables, {}, inputs.task.labels, key)
        return {} if self.fault == "train" else TrainedVariables()

    def forward(self, params, features):
        logits = features[:, : 1 if self.fault == "logits" else 10]
        return {"name": {"logit": logits}, "array": logits}.get(self.fault, {"logits": logits})


@jaxinc.register_readout("test_faulty")
class FaultyReadout(Readout):
    fault: str = ""
    weights: list[float] | None = None
    required_outputs = ("logits",)

    def fit(self, stored, inputs, key):
        return None if self.fault == "fit" else {}

    def compute_scores(self, params, outputs):
        logits = outputs["logits"]
        faulty = {"columns": logits[:, :1], "transposed": logits.T, "rank": jnp.sum(logits, 1)}
        return faulty.get(self.fault, logits)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("train", "FaultyLearner.train must return a TrainedVariables; got dict"),
        ("variables", 'variables must be a dict with a "params" entry'),
        ("loss", r"loss_fn must return \(loss"),
        ("name", "FaultyLearner must return logits, .* got logit"),
        ("array", "FaultyLearner must return a dict"),
        ("logits", r"FaultyLearner must return logits of shape \[images, at least"),
        ("fit", "FaultyReadout.fit must return a dict; got NoneType"),
        ("columns", "FaultyReadout.compute_scores must return at least"),
        ("transposed", "FaultyReadout.compute_scores must return the shape"),
        ("rank", "FaultyReadout.compute_scores must return the shape"),
    ],
)
def test_invalid_return_value_error(fault, message, tasks, tiny_weights):
    method = Method(FaultyLearner(BACKBONE, fault), [FaultyReadout(fault)])
    with pytest.raises(InputError, match=message):
        state = jaxinc.learn(method, jaxinc.init(method, weights_dir=tiny_weights), tasks[0])
        jaxinc.predict(method, state, tasks[0].images[:2])


def test_unhashable_field_error():
    with pytest.raises(InputError, match=r"FaultyReadout\.weights must be hashable"):
        Method(FaultyLearner(BACKBONE), [FaultyReadout(weights=[1.0])])


def test_unregistered_readout_error():
    class Unregistered(Readout):
        compute_scores = MaxLogit.compute_scores

    with pytest.raises(InputError, match=r"@jaxinc\.register_readout"):
        Method(FaultyLearner(BACKBONE), [Unregistered()])


def test_decorator_without_kind_error():
    with pytest.raises(InputError, match="kind must be a string"):
        jaxinc.register_readout(MaxLogit)


def test_method_in_place_of_property_error():
    class MissingProperty(FaultyLearner):
        def non_separable_reason(self):
            return None

    with pytest.raises(InputError, match="non_separable_reason must be a value or a @property"):
        jaxinc.register_learner("test_missing_property")(MissingProperty)


def test_ineffective_values_are_rejected():
    with pytest.raises(InputError, match="adapter_width requires an adapter"):
        Frozen(BACKBONE, adapter_width=3)
    with pytest.raises(InputError, match="epochs should be an integer; got True"):
        dataclasses.replace(Recipe(2, 4, 0.1), epochs=True)

import dataclasses

import pytest

from jaxinc import Budget, InputError, Method, recipes
from jaxinc.readouts import BiasCorrected, ExemplarMean, FineTunedFC, MaxLogit, RefittedGaussian


@pytest.mark.parametrize(
    ("recipe", "readout", "missing_output"),
    [
        (recipes.frozen, MaxLogit(), "logits"),
        (recipes.heads, FineTunedFC(5), "exemplar_logits"),
        (recipes.columns, RefittedGaussian(), "exemplar_column_features"),
        (recipes.lwf, ExemplarMean(), "exemplar_features"),
        (recipes.icarl, BiasCorrected(), "corrected_logits"),
    ],
)
def test_missing_required_output_error(recipe, readout, missing_output):
    with pytest.raises(InputError, match=f"'{readout.name}' requires .*{missing_output};"):
        dataclasses.replace(recipe(), readouts=(readout,))


@pytest.mark.parametrize(
    ("recipe", "memory", "message"),
    [
        (recipes.frozen, Budget(10), "'frozen' requires memory=None"),
        (recipes.eeil, None, "'eeil' requires a memory"),
        (recipes.bic, None, "'bic' requires a memory"),
        (recipes.joint, None, r"'joint' requires memory=Memory\(None\)"),
        (recipes.joint, Budget(10), r"'joint' requires memory=Memory\(None\)"),
    ],
)
def test_unsupported_memory_error(recipe, memory, message):
    with pytest.raises(InputError, match=message):
        dataclasses.replace(recipe(), memory=memory)


def test_missing_component_readout_error():
    method = recipes.columns(exemplars_per_class=10)
    with pytest.raises(InputError, match="'gaussian_fc' requires RefittedGaussian"):
        Method(method.learner, method.readouts[:1], method.memory)


@pytest.mark.parametrize("readouts", [(), (MaxLogit(), MaxLogit())])
def test_empty_or_duplicate_readouts_error(readouts):
    with pytest.raises(InputError, match="readouts must be non-empty, with distinct names"):
        Method(recipes.lwf().learner, readouts)


def test_get_readout_defaults_to_first():
    method = recipes.icarl()
    assert (method.get_readout(), method.get_readout("max_logit")) == (ExemplarMean(), MaxLogit())


def test_name_does_not_affect_equality():
    method = recipes.lwf()
    renamed = dataclasses.replace(method, name="other")
    assert (renamed, hash(renamed)) == (method, hash(method))

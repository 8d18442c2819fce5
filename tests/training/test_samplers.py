import math

import numpy as np
import pytest

from jaxinc import InputError
from jaxinc.training.samplers import ClassBalancedSampler, ReplaySampler, ShuffleSampler

LABELS = np.repeat([7, -1, 2], [1, 3, 12])


def sample_epoch(sampler, example_count, batch_size, seed=0):
    shape = math.ceil(sampler.get_epoch_size(example_count) / batch_size), batch_size
    indices = sampler.sample(np.random.default_rng(seed), example_count, shape)
    assert indices.shape == shape
    return indices


@pytest.mark.parametrize(
    "sampler", [ShuffleSampler(), ClassBalancedSampler(LABELS), ReplaySampler(4)]
)
def test_indices_depend_only_on_generator(sampler):
    first, repeated, other = (sample_epoch(sampler, 16, 4, seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_shuffle_sampler_permutes_and_wraps_last_batch():
    indices = sample_epoch(ShuffleSampler(), 10, 4).ravel()
    assert sorted(indices[:10]) == list(range(10))
    np.testing.assert_array_equal(indices[10:], indices[:2])


def test_class_balanced_sampler_draws_classes_uniformly():
    sampler = ClassBalancedSampler(LABELS)
    assert sampler.get_epoch_size(16) == 16
    indices = sampler.sample(np.random.default_rng(0), 16, (1000, 100))
    expected = np.repeat([1 / 3, 1 / 9, 1 / 36], [1, 3, 12])
    np.testing.assert_allclose(np.bincount(indices.ravel()) / indices.size, expected, rtol=0.07)


def test_class_balanced_sampler_label_count_error():
    with pytest.raises(InputError, match=r"labels must have one entry.* 20 examples; got 16"):
        sample_epoch(ClassBalancedSampler(LABELS), 20, 4)


@pytest.mark.parametrize(
    ("replay_fraction", "batch_size", "replay_size"), [(0.5, 8, 4), (0.25, 8, 2), (0.5, 5, 2)]
)
def test_replay_sampler_fixes_exemplar_count_per_batch(replay_fraction, batch_size, replay_size):
    indices = sample_epoch(ReplaySampler(3, replay_fraction), 3 + 24, batch_size)
    assert set((indices < 3).sum(axis=1)) == {replay_size}
    assert sorted(indices[indices >= 3][:24]) == list(range(3, 27))


def test_replay_sampler_without_exemplars_equals_shuffle_sampler():
    np.testing.assert_array_equal(
        sample_epoch(ReplaySampler(0), 10, 4), sample_epoch(ShuffleSampler(), 10, 4)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((2, 1.0), "replay_fraction"), ((-1,), "exemplar_count"), ((10,), "exemplar_count")],
)
def test_invalid_replay_sampler_error(arguments, message):
    with pytest.raises(InputError, match=message):
        sample_epoch(ReplaySampler(*arguments), 10, 4)

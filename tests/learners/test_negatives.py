import numpy as np

from jaxinc import Task
from jaxinc.core.exemplar_memory import Exemplars
from jaxinc.learners.negatives import append_negatives, create_negatives

IMAGES = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)


def test_negatives_without_exemplars_are_rotations():
    np.testing.assert_array_equal(create_negatives(IMAGES, [])[1], IMAGES[1, ::-1, ::-1])


def test_negatives_of_non_square_images_keep_shape():
    assert create_negatives(IMAGES[:, :5], []).shape == IMAGES[:, :5].shape


def test_negatives_repeat_herded_exemplars_evenly():
    exemplars = Exemplars(~IMAGES[:6], np.repeat([0, 1], 3), herding_count=2)
    expected = np.repeat(exemplars.images[[0, 1, 3, 4]], 3, axis=0)
    np.testing.assert_array_equal(create_negatives(IMAGES, [exemplars]), expected)


def test_only_single_class_task_gains_negatives():
    images, labels = append_negatives(Task(["a"], IMAGES[:2], [0, 0]), [])
    assert (len(images), labels.tolist()) == (4, [0, 0, 1, 1])
    images, labels = append_negatives(Task(["a", "b"], IMAGES[:2], [1, 0]), [])
    assert (len(images), labels.tolist()) == (2, [1, 0])

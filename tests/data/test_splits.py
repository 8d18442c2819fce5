import numpy as np
import pytest

from jaxinc import InputError
from jaxinc.data import splits


def test_class_order_matches_icarl():
    assert splits.generate_class_order(100)[:10] == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [((10, 4), (3, 3, 2, 2)), ((100, 6, 50), (50, 10, 10, 10, 10, 10)), ((10, 1, 10), (10,))],
)
def test_task_sizes_match_expected(arguments, expected):
    assert splits.compute_task_sizes(*arguments) == expected


def test_task_sizes_are_balanced_and_cover_all_classes():
    for class_count in range(1, 30):
        for increments in range(1, class_count + 1):
            sizes = splits.compute_task_sizes(class_count, increments)
            assert (len(sizes), sum(sizes)) == (increments, class_count)
            assert 0 <= sizes[0] - sizes[-1] <= 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((10, 11), "increments=11"), ((10, 1, 5), "initial_classes=5"), ((10, 1, 11), "classes=11")],
)
def test_infeasible_task_sizes_error(arguments, message):
    with pytest.raises(InputError, match=message):
        splits.compute_task_sizes(*arguments)


@pytest.fixture(scope="module")
def class_name_by_image(data):
    return {
        image.tobytes(): data.train.class_names[label]
        for image, label in zip(data.train.images, data.train.labels, strict=True)
    }


def test_split_tasks_preserves_labels(data, class_name_by_image):
    for task in splits.split_tasks(data.train, (4, 1, 3), per_class=9):
        expected = [class_name_by_image[image.tobytes()] for image in task.images]
        assert [task.class_names[label] for label in task.labels] == expected


def test_per_class_subsets_are_nested(data):
    subsets = (splits.split_tasks(data.train, (4, 1, 3), per_class=count) for count in (3, 9))
    for small, large in zip(*subsets, strict=True):
        np.testing.assert_array_equal(small.images[:3], large.images[:3])


def test_digits_splits_are_disjoint(data, class_name_by_image):
    assert class_name_by_image.keys().isdisjoint(image.tobytes() for image in data.test.images)

import numpy as np
import pytest

from jaxinc import InputError, Task

IMAGES = np.zeros((2, 8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("class_names", "images", "labels", "message"),
    [
        (["a"], [IMAGES[0], IMAGES[0, :4]], [0, 0], "differ in size"),
        (["a", "a"], IMAGES, [0, 1], "used twice"),
        (["a", "b"], IMAGES, [0, 0], "'b' has no image"),
        (["a", "b"], IMAGES, [1, 2], "from 0 to 1"),
        (["a"], IMAGES, [0], "2 integers"),
    ],
)
def test_invalid_task_error(class_names, images, labels, message):
    with pytest.raises(InputError, match=message):
        Task(class_names, images, labels)

import numpy as np

from jaxinc import ExecutionConfig, Task
from jaxinc.core.exemplar_memory import Exemplars
from jaxinc.core.learner import TrainingInputs
from jaxinc.data.streams import ImageStream
from jaxinc.learners.shared_network import collect_examples


def test_exemplars_are_prepended_to_stream_without_reading_it():
    read_items = []

    def read_image(item, size):
        read_items.append(item)
        return np.full((*size, 3), item, np.uint8)

    stream = ImageStream(np.arange(3), np.arange(3, dtype=np.uint64), (4, 4), read_image)
    exemplars = Exemplars(np.full((2, 8, 8, 3), 9, np.uint8), np.array([0, 1]))
    inputs = TrainingInputs(Task(["a", "b"], stream, [1, 0, 1]), [exemplars], ExecutionConfig())
    images, labels, _ = collect_examples(inputs, old_class_count=2)
    assert (images.shape, labels.tolist(), read_items) == ((5, 4, 4, 3), [0, 1, 3, 2, 3], [])
    assert np.asarray(images[np.array([4, 0, 2])])[:, 0, 0, 0].tolist() == [2, 9, 0]


def test_negatives_of_single_class_task_have_label_minus_one():
    task = Task(["a"], np.zeros((2, 8, 8, 3), np.uint8), [0, 0])
    examples = collect_examples(TrainingInputs(task, [], ExecutionConfig()), old_class_count=3)
    assert examples.labels.tolist() == [3, 3, -1, -1]

import itertools
import threading

import pytest

from jaxinc.utils.parallel import map_in_threads


@pytest.mark.parametrize("item_count", [0, 1, 2, 50])
def test_results_equal_builtin_map(item_count):
    assert list(map_in_threads(str, range(item_count), 3)) == list(map(str, range(item_count)))


def test_order_is_preserved_when_a_later_item_finishes_first():
    second_finished = threading.Event()

    def process_item(index):
        assert second_finished.wait(10) if index == 0 else not second_finished.set()
        return index

    assert list(map_in_threads(process_item, [0, 1], 2)) == [0, 1]


def test_inputs_are_consumed_lazily():
    results = map_in_threads(str, inputs := itertools.count(), 2)
    assert next(results) == "0"
    results.close()
    assert next(inputs) <= 4


def test_worker_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda x: 1 / x, [2, 1, 0, 3]))

import pytest

from jaxinc.runtime import devices


@pytest.mark.parametrize(("batch_size", "device_count"), [(64, 4), (48, 6), (7, 1)])
def test_device_group_is_largest_that_divides_batch(batch_size, device_count):
    assert devices.select_device_group(batch_size, 6).device_count == device_count

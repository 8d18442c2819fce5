import pytest

from jaxinc.data import splits


@pytest.fixture(scope="package")
def tasks(data):
    return splits.split_tasks(data.train, (4, 1, 3, 2), per_class=20)

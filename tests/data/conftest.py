import pytest

from tests.data.cifar_files import write_cifar_files


@pytest.fixture
def cifar_root(tmp_path):
    return write_cifar_files(tmp_path)

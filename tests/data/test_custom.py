import pytest

from jaxinc import InputError
from jaxinc.data import custom


@pytest.mark.parametrize(
    ("name", "message"),
    [(None, "requires --data_dir"), (".", "no dataset"), ("missing", "does not exist")],
)
def test_data_dir_without_dataset_error(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        custom.load(name and tmp_path / name)

import tarfile

import pytest

from jaxinc import InputError
from jaxinc.data import cifar100
from tests.data.cifar_files import ARCHIVE_NAME, CLASS_NAMES, assert_matches_written_data


@pytest.mark.parametrize(
    "path", ["", ARCHIVE_NAME, "extracted", "extracted/cifar-100-binary", "directories"]
)
def test_every_format_loads_identical_data(cifar_root, path):
    assert_matches_written_data(cifar100.load(cifar_root / path))


def test_label_file_may_have_bom_and_crlf(cifar_root):
    file = cifar_root / "extracted/cifar-100-binary/fine_label_names.txt"
    file.write_bytes("\r\n".join(CLASS_NAMES).encode("utf-8-sig") + b"\r\n\r\n")
    assert_matches_written_data(cifar100.load(file.parent))


def test_missing_data_dir_error(tmp_path):
    with pytest.raises(InputError, match=r"does not exist\. data_dir \(--data_dir\) must be"):
        cifar100.load(tmp_path / "missing")


def truncate_content(content):
    return content[:-500]


def flip_middle_bit(content):
    modified = bytearray(content)
    modified[len(modified) // 2] ^= 1
    return modified


@pytest.mark.parametrize("corrupt_content", [truncate_content, flip_middle_bit])
def test_corrupt_archive_error(cifar_root, corrupt_content):
    archive = cifar_root / ARCHIVE_NAME
    archive.write_bytes(corrupt_content(archive.read_bytes()))
    with pytest.raises(InputError, match="is corrupt"):
        cifar100.load(archive)


def test_python_version_archive_error(cifar_root):
    with tarfile.open(cifar_root / ARCHIVE_NAME, "w:gz") as archive:
        archive.add(cifar_root / "directories", "cifar-100-python")
    with pytest.raises(InputError, match=r"has no train\.bin.*not the Python version"):
        cifar100.load(cifar_root / ARCHIVE_NAME)


def test_truncated_split_error(cifar_root):
    (cifar_root / "extracted/cifar-100-binary/test.bin").write_bytes(bytes(3000))
    with pytest.raises(InputError, match=r"truncated test\.bin"):
        cifar100.load(cifar_root / "extracted")

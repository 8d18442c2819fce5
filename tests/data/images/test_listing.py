import pytest

from jaxinc import InputError
from jaxinc.data.images import listing
from tests.generated_images import create_classifier, generate_image, write_classes

DNG_TAGS = {254: 1, 50706: b"\1\4\0\0"}


@pytest.fixture
def raw_jpeg_pairs(tmp_path):
    root = write_classes(tmp_path / "images", {"a": 0}, range(3), ".JPG")
    (root / "a/RAW").mkdir()
    for name in ("0.dng", "1.CR3", "RAW/2.nef"):
        generate_image(5).save(root / "a" / name, "TIFF", tiffinfo=DNG_TAGS)
    return root


def test_raw_file_of_raw_jpeg_pair_is_omitted(raw_jpeg_pairs):
    names = [file.name for file in listing.find_images(raw_jpeg_pairs)]
    assert names == ["0.JPG", "1.JPG", "2.JPG"]


def test_unpaired_raw_files_are_reported(raw_jpeg_pairs, tmp_path):
    unpaired_names = ("7.dng", "8.raf", "9.tif")
    for name in unpaired_names:
        generate_image(5).save(raw_jpeg_pairs / "a" / name, "TIFF", tiffinfo=DNG_TAGS)
    with pytest.raises(InputError) as error:
        create_classifier(tmp_path / "model").learn(raw_jpeg_pairs)
    assert all(f"{name}: it is a camera raw file" in str(error.value) for name in unpaired_names)

import pytest
from PIL import Image

from jaxinc import InputError
from jaxinc.data.directories import load_directory
from tests.data.cifar_files import IMAGES, assert_matches_written_data


@pytest.fixture
def root(cifar_root):
    return cifar_root / "directories"


def test_system_metadata_and_link_cycles_are_ignored(root):
    for name in (".DS_Store", "bee/._1.png", "bee/Thumbs.db", "bee/notes.txt", "__MACOSX/x.png"):
        (file := root / "train" / name).parent.mkdir(exist_ok=True)
        file.write_text("metadata")
    (root / "train/bee/cycle").symlink_to(root / "train")
    assert_matches_written_data(load_directory(root, 224))


def test_images_are_resized_to_majority_size(root):
    Image.new("RGB", (500, 300)).save(root / "train/bee/large.jpg")
    assert load_directory(root, 224).train.images.shape == (10, 32, 32, 3)


def test_unreadable_image_error(root):
    (root / "test/bee/corrupt.jpg").write_text("not an image")
    with pytest.raises(InputError, match=r"corrupt\.jpg"):
        load_directory(root, 224)


def test_empty_class_directory_error(root):
    (root / "train/dog").mkdir()
    with pytest.raises(InputError, match="dog contains no image"):
        load_directory(root, 224)


def test_class_missing_from_training_split_error(root):
    (root / "test/dog").mkdir()
    Image.fromarray(IMAGES[0]).save(root / "test/dog/1.png")
    with pytest.raises(InputError, match=r"'dog' is in .* no training image"):
        load_directory(root, 224)

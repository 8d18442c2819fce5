import io

import numpy as np
import pytest
from PIL import Image, ImageCms

import jaxinc
from jaxinc import read_images
from jaxinc.data import directories
from tests.data.images.helpers import PIXELS, READER, assert_decodes_to
from tests.generated_images import create_classifier, generate_image, read_directory_contents


@pytest.mark.parametrize(("suffix", "mode"), [("png", "RGB"), ("png", "RGBA"), ("tif", "RGB")])
def test_icc_profile_is_converted_to_srgb(tmp_path, suffix, mode):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # In this color space, the first channel is green and the second is red.
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    file = tmp_path / f"a.{suffix}"
    Image.fromarray(PIXELS[..., [1, 0, 2]]).convert(mode).save(file, icc_profile=swapped)
    for source in (file, Image.open(file), Image.open(file).convert("RGB")):
        assert np.abs(READER.read(source) - PIXELS.astype(int)).max() <= 1
    for profile in (srgb, b"not a profile"):
        Image.fromarray(PIXELS).convert(mode).save(file, icc_profile=profile)
        assert_decodes_to(file, PIXELS)


def test_large_jpeg_decodes_identically_in_every_interface(tmp_path):
    for split in ("train", "test"):
        (tmp_path / split / "a").mkdir(parents=True)
        generate_image(0, size=(800, 600)).save(file := tmp_path / split / "a/0.jpg")
    model = create_classifier(tmp_path / "model")
    model.learn(file, "a")
    contents_before, expected = read_directory_contents(model.folder), READER.read(file)
    (loaded := Image.open(file)).load()
    for image in (Image.open(file), Image.open(io.BytesIO(file.read_bytes())), loaded):
        assert model.learn(image, "a").repeated == 1
        assert image.size == (800, 600)
    assert read_directory_contents(model.folder) == contents_before
    for images in (
        jaxinc.read_images(file, 32),
        jaxinc.stream_images(file, 32),
        directories.load_directory(tmp_path, 32).train.images,
        directories.stream_directory(tmp_path, 32).test.images,
    ):
        np.testing.assert_array_equal(np.asarray(images)[0], expected)
    loaded.paste("black", (0, 0, 800, 600))
    assert not READER.read(loaded).any()


def test_modes_and_exif_orientation_decode_identically(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (32, 20), np.uint8)
    image, exif = Image.fromarray(pixels), Image.Exif()
    exif[0x0112] = 6
    image.convert("RGB").save(tmp_path / "rgb.png")
    image.save(tmp_path / "gray.bmp")
    image.convert("P").save(tmp_path / "palette.gif")
    image.convert("RGBA").save(tmp_path / "opaque.png")
    image.rotate(90, expand=True).save(tmp_path / "rotated.png", exif=exif)
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "16_bit.png")
    images = read_images(sorted(tmp_path.iterdir()), 24)
    assert images.shape == (6, 24, 24, 3)
    assert (images == images[0]).all()


def test_transparent_pixels_become_white(tmp_path):
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "transparent.png")
    assert (read_images([tmp_path / "transparent.png"], 4) == 255).all()

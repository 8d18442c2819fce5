"""Image files, as cameras and editors save them, decode to the expected pixels."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from jaxinc import InputError
from jaxinc.data.images import sources
from jaxinc.data.images.reader import ImageReader, UnreadableImage
from tests.generated_images import generate_image

READER = ImageReader((32, 32), uses_lanczos=False)
IMAGE = generate_image(0)
# For each EXIF orientation, the transform from the upright image to the stored pixels.
EXIF_TRANSFORMS = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def assert_decodes_to(images, expected_image, tolerance=0.0):
    [source] = sources.list_image_sources(images)
    expected = expected_image.convert("RGB").resize((32, 32), Image.Resampling.BILINEAR)
    assert np.abs(READER.read(source) - np.asarray(expected, float)).mean() <= tolerance


@pytest.mark.parametrize("orientation", EXIF_TRANSFORMS)
@pytest.mark.parametrize("name", ["a.JPG", "a.tiff", "a.webp", "a.png"])
def test_exif_orientation_is_applied(tmp_path, orientation, name):
    (exif := Image.Exif())[0x0112] = orientation
    options = {} if name == "a.tiff" else {"quality": 98}
    Image.fromarray(EXIF_TRANSFORMS[orientation](np.asarray(IMAGE))).save(
        tmp_path / name, exif=exif, **options
    )
    assert_decodes_to(tmp_path / name, IMAGE, 4)
    assert_decodes_to(Image.open(tmp_path / name), IMAGE, 4)


@pytest.mark.parametrize(
    ("name", "mode", "tolerance"),
    [
        ("a.bmp", "RGB", 0),
        ("a.TIF", "RGB", 0),
        ("a.HEIC", "RGB", 5),
        ("a.gif", "RGB", 5),
        ("a.jpeg", "CMYK", 3),
        ("a.tif", "CMYK", 0),
        ("a.png", "P", 5),
        ("a.png", "RGBA", 0),
    ],
)
def test_formats_and_modes_are_decoded(tmp_path, name, mode, tolerance):
    IMAGE.convert(mode).save(tmp_path / name)
    assert_decodes_to(tmp_path, IMAGE, tolerance)


def test_malformed_exif_tags_are_ignored(tmp_path):
    # Orientation 6, and a resolution with the ASCII type.
    tags = struct.pack(">HHHIHHHHI4sI", 2, 0x0112, 3, 1, 6, 0, 0x011A, 2, 3, b"72\0\0", 0)
    rotated = Image.fromarray(EXIF_TRANSFORMS[6](np.asarray(IMAGE)))
    for image, exif in [(rotated, b"MM\0*\0\0\0\x08" + tags), (IMAGE, b"invalid")]:
        image.save(tmp_path / "a.jpg", exif=b"Exif\0\0" + exif, quality=98)
        assert_decodes_to(tmp_path, IMAGE, 4)


def test_8_and_16_bit_grayscale_is_decoded(tmp_path):
    grayscale = IMAGE.convert("L")
    pixels_16_bit = np.asarray(grayscale).astype(np.uint16) * 257
    for name in ("a.png", "a.tif", "a.pgm"):
        Image.fromarray(pixels_16_bit).save(tmp_path / name)
        assert_decodes_to(tmp_path / name, grayscale)
    for source in (
        grayscale,
        grayscale.convert("LA"),
        pixels_16_bit,
        np.asarray(grayscale)[..., None],
    ):
        assert_decodes_to(source, grayscale)


def test_transparent_array_pixels_become_white():
    transparent, white = np.array(IMAGE.convert("RGBA")), np.array(IMAGE)
    transparent[:9], white[:9] = 0, 255
    assert_decodes_to(transparent, Image.fromarray(white))


@pytest.mark.parametrize("size", [(1, 1), (3000, 7), (5, 900), (1600, 1200)])
def test_any_size_and_aspect_ratio_is_resized(tmp_path, size):
    (image := generate_image(0, size=size)).save(tmp_path / "a.jpg", quality=98, subsampling=0)
    assert_decodes_to(tmp_path, image, 2)


def test_array_with_unambiguous_range_is_accepted():
    pixels = np.asarray(IMAGE)
    for source in (
        pixels / 255,
        (pixels / 255).astype(np.float16),
        pixels.astype(int),
        pixels[None],
    ):
        assert_decodes_to(source, IMAGE)


def test_array_with_ambiguous_range_is_rejected():
    pixels = np.asarray(IMAGE)
    for array in (
        pixels.astype(float),
        pixels / 128 - 1,
        pixels * np.nan,
        pixels.astype(int) * 9,
    ):
        with pytest.raises(InputError, match=r"range .* is unclear"):
            list(sources.list_image_sources(array))


def test_array_with_invalid_shape_is_rejected():
    pixels = np.asarray(IMAGE)
    for array in (pixels.transpose(2, 0, 1), pixels[:0], pixels.ravel()):
        with pytest.raises(InputError, match="height, width"):
            list(sources.list_image_sources(array))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [15_812, 60_000])
def test_pixel_limit_is_checked_from_the_header(tmp_path, side):
    IMAGE.save(file := tmp_path / "a.png")
    header = b"IHDR" + struct.pack(">II", side, side) + (content := file.read_bytes())[24:29]
    file.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    assert "more than 250 million pixels" in READER.read(str(file)).reason


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif", "tif", "bmp", "heic"])
@pytest.mark.filterwarnings("ignore:::PIL")
def test_corrupt_file_returns_pixels_or_a_reason(tmp_path, suffix):
    IMAGE.save(file := tmp_path / f"a.{suffix}")
    content, generator = file.read_bytes(), np.random.default_rng(0)
    for end in (0, 10, len(content) // 2):
        file.write_bytes(content[:end])
        assert isinstance(READER.read(str(file)), UnreadableImage)
    for _ in range(15):
        corrupted = np.frombuffer(content, np.uint8).copy()
        corrupted[generator.integers(len(content), size=2)] = generator.integers(256, size=2)
        file.write_bytes(corrupted.tobytes())
        result = READER.read(str(file))
        assert result.reason if isinstance(result, UnreadableImage) else result.shape == (32, 32, 3)

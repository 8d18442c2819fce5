import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from jaxinc import InputError
from jaxinc.data.images.reader import ImageReader
from tests.data.images.helpers import PIXELS, READER, assert_decodes_to
from tests.generated_images import create_classifier, generate_image


def write_png_16(file, samples, significant_bits=None):
    """Pillow writes neither 16-bit color nor an sBIT chunk."""
    height, width, channel_count = samples.shape
    color_type = {1: 0, 2: 4, 3: 2, 4: 6}[channel_count]
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, color_type, 0, 0, 0)]
    if significant_bits:
        chunks.append(b"sBIT" + bytes([significant_bits] * channel_count))
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks += [b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return file


def write_tiff(file, content, bits, channel_count, compression=1):
    tags = {256: 32, 257: 32, 258: bits, 259: compression, 262: 1 if channel_count == 1 else 2}
    tags |= {273: 8, 277: channel_count, 278: 32, 279: len(content)}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(content))
    file.write_bytes(header + content + struct.pack("<H", len(tags)) + entries + bytes(4))
    return file


def widen_samples(pixels, bit_depth):
    """Return samples of `bit_depth` bits whose 8 high bits are `pixels`, with random low bits."""
    noise = np.random.default_rng(0).integers(2 ** (bit_depth - 8), size=pixels.shape)
    return ((pixels.astype(int) << (bit_depth - 8)) + noise).astype(np.uint16)


@pytest.mark.parametrize("bit_depth", [8, 10, 12])
@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_png_requires_declared_or_explicit_bit_depth(tmp_path, bit_depth, channel_count):
    expected = PIXELS[..., : 1 if channel_count < 3 else 3]
    samples = widen_samples(expected, bit_depth)
    if channel_count % 2 == 0:
        samples = np.dstack([samples, np.full((32, 32), 65535)])
    file = write_png_16(tmp_path / "a.png", samples)
    assert "--bit_depth" in READER.read(file).reason
    assert_decodes_to(file, expected, ImageReader((32, 32), bit_depth=bit_depth))
    assert_decodes_to(write_png_16(file, samples, bit_depth), expected)
    with Image.open(file) as image:
        assert_decodes_to(image, expected)
        image.load()
        assert_decodes_to(image, expected)


def test_dark_image_of_known_depth_is_not_rescaled(tmp_path):
    dark = PIXELS[..., :1] // 20
    assert_decodes_to(write_png_16(tmp_path / "a.png", dark.astype(np.uint16) * 257), dark)
    assert_decodes_to(write_png_16(tmp_path / "a.png", widen_samples(dark, 12) << 4, 12), dark)
    file = write_png_16(tmp_path / "a.png", widen_samples(dark, 16))
    assert_decodes_to(file, dark, ImageReader((32, 32), bit_depth=16))


def test_declared_tiff_and_pgm_bit_depth_is_applied(tmp_path):
    gray = PIXELS[..., :1]
    samples = widen_samples(gray, 12)[..., 0]
    packed = np.packbits(np.unpackbits(samples.astype(">u2").view("u1")).reshape(-1, 16)[:, 4:])
    assert_decodes_to(write_tiff(tmp_path / "a.tif", packed.tobytes(), 12, 1), gray)
    Image.fromarray(samples).save(tmp_path / "a.tif", tiffinfo={281: 4095})
    assert_decodes_to(tmp_path / "a.tif", gray)
    (tmp_path / "a.pgm").write_bytes(b"P5 32 32 4095\n" + samples.astype(">u2").tobytes())
    assert np.abs(READER.read(tmp_path / "a.pgm") - gray.astype(int)).max() <= 1


def test_color_tiff_ppm_and_array_require_explicit_bit_depth(tmp_path):
    samples = widen_samples(PIXELS, 12)
    (tmp_path / "a.ppm").write_bytes(b"P6 32 32 65535\n" + samples.astype(">u2").tobytes())
    for source in (
        write_tiff(tmp_path / "plain.tif", samples.tobytes(), 16, 3),
        write_tiff(tmp_path / "deflate.tif", zlib.compress(samples.tobytes()), 16, 3, 8),
        tmp_path / "a.ppm",
        samples,
    ):
        assert "ambiguous" in READER.read(source).reason
        assert_decodes_to(source, PIXELS, ImageReader((32, 32), bit_depth=12))


def test_samples_exceeding_bit_depth_are_unreadable():
    reader = ImageReader((32, 32), bit_depth=12)
    assert "exceeds a bit depth of 12" in reader.read(widen_samples(PIXELS, 14)).reason


def test_classifier_stores_bit_depth(tmp_path):
    for class_index, name in enumerate(("a", "b")):
        (directory := tmp_path / "images" / name).mkdir(parents=True)
        for index in range(3):
            write_png_16(
                directory / f"{index}.png",
                np.asarray(generate_image(class_index, index), np.uint16),
            )
    with pytest.raises(InputError, match="--bit_depth"):
        create_classifier(tmp_path / "model").learn(tmp_path / "images")
    assert not (tmp_path / "model").exists()
    learned = create_classifier(tmp_path / "model", bit_depth=8).learn(tmp_path / "images")
    assert learned.added == {"a": 3, "b": 3}
    model = create_classifier(tmp_path / "model")
    assert model.info().bit_depth == 8
    assert (
        model.predict(tmp_path / "images/b/0.png")[0].top
        == model.predict(generate_image(1, 0))[0].top
    )
    with pytest.raises(InputError, match="has bit_depth 8, not 12"):
        create_classifier(model.folder, bit_depth=12).learn(generate_image(3), "c")
    with pytest.raises(InputError, match="from 8 to 16; got 7"):
        create_classifier(tmp_path / "model", bit_depth=7)

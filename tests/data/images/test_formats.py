import numpy as np
import pytest
from PIL import EpsImagePlugin, Image, ImageFile, PngImagePlugin

import jaxinc
from jaxinc import InputError
from jaxinc.data.images.reader import UnreadableImage
from tests.data.images.helpers import PIXELS, READER, assert_decodes_to
from tests.generated_images import generate_image


def test_eps_content_is_never_executed(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *arguments: calls.append(arguments))
    generate_image(0).save(file := tmp_path / "a.jpg", "EPS")
    for read in (jaxinc.read_images, lambda file: np.asarray(jaxinc.stream_images(file))):
        with pytest.raises(InputError, match="not an image in a supported format"):
            read(file)
    assert isinstance(READER.read(Image.open(file)), UnreadableImage) and not calls


@pytest.mark.filterwarnings("error")
def test_200_megapixel_jpeg_is_decoded(tmp_path):
    Image.new("L", (16_320, 12_240), 90).save(tmp_path / "a.jpg")
    assert_decodes_to(tmp_path / "a.jpg", 90)


@pytest.mark.filterwarnings("error")
def test_png_with_large_xmp_is_decoded(tmp_path):
    (metadata := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "x" * 5 * 10**6, zip=True)
    Image.fromarray(PIXELS).save(tmp_path / "a.png", pnginfo=metadata)
    assert_decodes_to(tmp_path / "a.png", PIXELS)


def test_memory_error_is_reported(tmp_path, monkeypatch):
    def raise_memory_error(_):
        raise MemoryError

    generate_image(0).save(tmp_path / "a.png")
    monkeypatch.setattr(ImageFile.ImageFile, "load", raise_memory_error)
    assert "not enough memory" in READER.read(tmp_path / "a.png").reason

import numpy as np
import pytest
from PIL import Image

from jaxinc import InputError
from jaxinc.data import streamed_images, streams
from jaxinc.data.images.hashes import hash_pixels
from jaxinc.data.images.reader import UnreadableImage
from jaxinc.runtime import processes

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(len(IMAGES))]
    for path, image in zip(paths, IMAGES, strict=True):
        Image.fromarray(image).save(path)
    return paths


def test_attach_hashes_matches_array_hashes(files):
    stream = streamed_images.stream_images(files, 8)
    first, array, last = streamed_images.attach_hashes([stream[:1], IMAGES, stream[1:]])
    assert array is IMAGES
    assert [*first.pixel_hashes, *last.pixel_hashes] == list(map(hash_pixels, IMAGES))


def test_attach_hashes_reports_transient_failure_after_one_read():
    read_counts = [0] * len(IMAGES)

    def fail_on_first_read(index, size):
        read_counts[index] += 1
        is_failure = (index, read_counts[index]) == (2, 1)
        return UnreadableImage("2.png", "I/O error") if is_failure else IMAGES[index]

    stream = streams.ImageStream(np.arange(4), np.zeros(4, np.uint64), (8, 8), fail_on_first_read)
    with pytest.raises(InputError, match=r"2\.png: I/O error"):
        streamed_images.attach_hashes([stream])
    assert read_counts == [1, 1, 1, 1]


def test_attach_hashes_reports_failures_in_other_processes(files, monkeypatch):
    def fail_second_shard(function, rows):
        local_hashes = function(rows[:2])
        return np.concatenate([local_hashes, np.zeros_like(local_hashes)])

    files[2].write_text("not an image")
    monkeypatch.setattr(processes, "map_across_processes", fail_second_shard)
    message = r"Cannot read 2 .*\n.*2\.png: it is not an image.*\n.*3\.png: another process failed"
    with pytest.raises(InputError, match=message):
        streamed_images.attach_hashes([streamed_images.stream_images(files, 8)])


@pytest.mark.parametrize("load_stream", [np.asarray, streams.load_images])
@pytest.mark.parametrize(
    "transform_stream",
    [
        lambda stream: stream,
        streamed_images.mirror_images,
        lambda stream: streamed_images.concatenate_images([stream, IMAGES]),
    ],
    ids=["plain", "mirrored", "concatenated"],
)
def test_unreadable_streamed_image_error(files, transform_stream, load_stream):
    files[1].write_text("not an image")
    stream = transform_stream(streamed_images.stream_images(files, 8))
    with pytest.raises(InputError, match=r"Cannot read .*1\.png"):
        load_stream(stream)


def test_report_all_unreadable_lists_every_file(files):
    for file in files[1::2]:
        file.write_text("not an image")
    stream = streamed_images.stream_images(files, 8)
    with (
        pytest.raises(InputError, match=r"(?s)Cannot read 2 .*1\.png.*3\.png"),
        streamed_images.report_all_unreadable([stream]),
    ):
        np.asarray(stream)


def test_lazy_mirror_and_concatenation_match_numpy(files):
    mirrored = streamed_images.mirror_images(streamed_images.stream_images(files, 8))
    actual = streamed_images.concatenate_images([IMAGES, mirrored])
    np.testing.assert_array_equal(actual, np.concatenate([IMAGES, np.flip(IMAGES, axis=2)]))

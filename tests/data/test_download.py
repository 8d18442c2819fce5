import functools
import hashlib
import http.server
import socket
import threading

import pytest

from jaxinc import InputError
from jaxinc.data import cifar100, fashion_mnist
from tests.data.cifar_files import ARCHIVE_NAME, assert_matches_written_data


@pytest.fixture
def redirect_download(monkeypatch, tmp_path):
    """Return a function that sets the download's loopback port and its expected content."""

    def set_source(port, expected_content):
        monkeypatch.setattr(cifar100, "_URL", f"http://127.0.0.1:{port}/{ARCHIVE_NAME}")
        monkeypatch.setattr(cifar100, "_SHA256", hashlib.sha256(expected_content).hexdigest())

    monkeypatch.setenv("JAXINC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return set_source


def test_download_is_verified_and_cached(cifar_root, redirect_download):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=cifar_root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            redirect_download(server.server_port, b"different content")
            with pytest.raises(InputError, match="checksum"):
                cifar100.load()
            redirect_download(server.server_port, (cifar_root / ARCHIVE_NAME).read_bytes())
            assert_matches_written_data(cifar100.load())
        finally:
            server.shutdown()
    assert_matches_written_data(cifar100.load())


def test_connection_error_suggests_data_dir(redirect_download):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        redirect_download(non_listening_socket.getsockname()[1], b"")
        with pytest.raises(InputError, match="--data_dir"):
            cifar100.load()


def test_checksums_match_tfds_catalog():
    import tensorflow_datasets

    expected = {
        url: info.checksum
        for name in ("cifar100", "fashion_mnist")
        for url, info in tensorflow_datasets.builder_cls(name).url_infos.items()
    }
    checksums = {
        f"{fashion_mnist._URL}/{name}.gz": checksum
        for name, checksum in fashion_mnist._SHA256.items()
    }
    assert checksums | {cifar100._URL: cifar100._SHA256} == expected

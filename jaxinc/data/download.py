"""Downloading a dataset's archive, with its SHA-256 checksum verified."""

from pathlib import Path

from jaxinc.storage import feature_cache
from jaxinc.utils.errors import InputError

_TIMEOUT_SECONDS = 20


def download_archive(url: str, sha256: str) -> Path:
    """Return the archive's path in the cache directory, downloading it if it is absent.

    Args:
        url: The archive's URL. Its last component is the file name.
        sha256: The expected hexadecimal checksum.

    Raises:
        InputError: If the download fails, or the checksum does not match.
    """
    archive_file = feature_cache.get_cache_directory() / "data" / url.rpartition("/")[2]
    if archive_file.exists():
        return archive_file

    import pooch

    downloader = pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT_SECONDS)
    try:
        pooch.retrieve(
            url, f"sha256:{sha256}", archive_file.name, archive_file.parent, downloader=downloader
        )
    except (OSError, ValueError) as error:
        cause = (
            error.strerror or type(error).__name__
            if isinstance(error, OSError)
            else "its SHA-256 checksum does not match"
        )
        raise InputError(
            f"Cannot download {url} ({cause}). Check the network, or download the file manually "
            "and pass it, or its directory, as data_dir (--data_dir)."
        ) from error
    return archive_file

"""Random access to TFRecord files, which TensorFlow reads only sequentially."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

# A record is an 8-byte length and a 4-byte checksum, the payload, and another 4-byte checksum.
_HEADER_BYTES, _FOOTER_BYTES = 12, 4


class TFRecords:
    """The serialized records of several TFRecord files, as one sequence.

    Args:
        files: The shards, in order. Their record headers are scanned on construction.

    Raises:
        ValueError: If a file is truncated. Checksums are not verified.
    """

    def __init__(self, files: Sequence[str]) -> None:
        self._files = [Path(file) for file in files]
        self._locations = np.array(
            [
                (file_index, offset, length)
                for file_index, file in enumerate(self._files)
                for offset, length in _scan_records(file)
            ]
        )

    def __len__(self) -> int:
        return len(self._locations)

    def __getitem__(self, index: int) -> bytes:
        file_index, offset, length = self._locations[index]
        with self._files[file_index].open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)


def _scan_records(file: Path) -> Iterator[tuple[int, int]]:
    """Yield the offset and the length of each record's payload."""
    file_bytes = file.stat().st_size
    with file.open("rb") as stream:
        while header := stream.read(_HEADER_BYTES):
            offset, length = stream.tell(), int.from_bytes(header[:8], "little")
            if offset + length + _FOOTER_BYTES > file_bytes:
                raise ValueError(f"{file.name} is truncated")
            yield offset, length
            stream.seek(length + _FOOTER_BYTES, os.SEEK_CUR)

"""The options with which a dataset loader lists and decodes image files.

They are in a context variable, so that they also apply to `read_images` calls in a custom loader.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple

from jaxinc.data.images.legacy import LegacyRunReader
from jaxinc.data.images.reader import ImageReader
from jaxinc.data.labels.table_options import TableOptions


class FileOptions(NamedTuple):
    """The settings of a run that affect its images.

    Attributes:
        class_level: "top" or "leaf", or None to infer it from the directory layout.
        bit_depth: The number of significant bits in 16-bit images that declare no depth.
        uses_lanczos: Whether to upscale with a Lanczos filter, rather than a bilinear one.
        legacy: Whether the run was started in format 3 or earlier.
        table: How label tables are read.
    """

    class_level: str | None = None
    bit_depth: int | None = None
    uses_lanczos: bool = False
    legacy: bool = False
    table: TableOptions = TableOptions()

    def create_reader(self, shape: tuple[int, int], bit_depth: int | None = None) -> ImageReader:
        """Create a reader with the output `shape`. If set, `bit_depth` overrides the option."""
        reader_type = LegacyRunReader if self.legacy else ImageReader
        return reader_type(
            shape, self.uses_lanczos, self.bit_depth if bit_depth is None else bit_depth
        )


_current_options: contextvars.ContextVar[FileOptions] = contextvars.ContextVar("file_options")


def get_file_options() -> FileOptions:
    """Return the options of the innermost `use_file_options` block, or the defaults."""
    return _current_options.get(FileOptions())


@contextlib.contextmanager
def use_file_options(options: FileOptions) -> Iterator[None]:
    """Apply `options` to the readers and streams that are created inside the `with` block."""
    token = _current_options.set(options)
    try:
        yield
    finally:
        _current_options.reset(token)

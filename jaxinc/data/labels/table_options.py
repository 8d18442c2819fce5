"""The options that resolve the ambiguities of a label table."""

import os
from typing import NamedTuple

PATH_COLUMN_OPTION = "path_column (--path_column)"
LABEL_COLUMN_OPTION = "label_column (--label_column)"
IMAGE_DIRECTORY_OPTION = "image_directory (--image_directory)"


class TableOptions(NamedTuple):
    """How a table is read. Each value that is None is inferred.

    Attributes:
        path_column: The name of the column of image paths or ids, or its number from 1.
        label_column: The same for the labels. Several, separated by commas, are one-hot columns.
        image_directory: The directory that contains the images, relative to the working directory
            or to the table's.
        encoding: The name of a Python codec.
    """

    path_column: str | int | None = None
    label_column: str | int | None = None
    image_directory: str | os.PathLike[str] | None = None
    encoding: str | None = None

    def list_layout_options(self) -> list[str]:
        """Return the names of the options that are set, other than `encoding`."""
        names = (PATH_COLUMN_OPTION, LABEL_COLUMN_OPTION, IMAGE_DIRECTORY_OPTION)
        values = (self.path_column, self.label_column, self.image_directory)
        return [name for name, value in zip(names, values, strict=True) if value is not None]

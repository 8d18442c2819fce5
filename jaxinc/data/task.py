"""`Task`: labelled images, which is the input to learning and evaluation."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import UInt8

from jaxinc.data.streams import ImageStream
from jaxinc.utils.errors import InputError
from jaxinc.utils.types import Labels

type Images = UInt8[np.ndarray, "images height width 3"]
type ImageBatch = Images | ImageStream


def validate_images(images: Any) -> ImageBatch:
    """Return `images` as an RGB array, or unchanged if they are a stream.

    Args:
        images: uint8 values of shape [images, height, width, 3 or 1], or an `ImageStream`.

    Raises:
        InputError: If the dtype or shape is different, or there is no image.
    """
    if isinstance(images, ImageStream) and len(images):
        return images
    try:
        images = np.asarray(images)
    except ValueError:
        raise InputError("images differ in size. Resize them to one size first.") from None
    if images.dtype != np.uint8:
        raise InputError(
            f"images must be uint8, from 0 to 255; got {images.dtype}. Scale and convert them, "
            "or read files with jaxinc.read_images."
        )
    if images.ndim != 4 or images.shape[-1] not in (1, 3) or images.size == 0:
        raise InputError(
            f"images must have the shape [images, height, width, 3 or 1] and not be empty; got "
            f"{list(images.shape)}. For a single image, pass image[None]."
        )
    return images if images.shape[-1] == 3 else images.repeat(3, axis=-1)


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """Labelled images: one increment to learn, or one split of a data set.

    Attributes:
        class_names: Distinct strings. Each class needs at least one image.
        images: uint8 values of shape [images, height, width, 3 or 1], or a stream.
        labels: For each image, an index into `class_names`.

    Raises:
        InputError: If the arguments do not satisfy these constraints.

    Example:
        >>> Task(["cat", "dog"], np.zeros((3, 32, 32, 1), np.uint8), [0, 1, 1]).images.shape
        (3, 32, 32, 3)
    """

    class_names: Sequence[str]
    images: ImageBatch = dataclasses.field(repr=False)
    labels: Labels = dataclasses.field(repr=False)

    def __post_init__(self) -> None:
        names, labels = tuple(self.class_names), np.asarray(self.labels)
        images = validate_images(self.images)
        if isinstance(self.class_names, str) or not all(isinstance(name, str) for name in names):
            raise InputError(
                f"class_names must be a list of strings; got {self.class_names!r:.80}."
            )
        if repeated := [name for name, count in collections.Counter(names).items() if count > 1]:
            raise InputError(f"The class name {repeated[0]!r} is used twice. Rename one.")
        if labels.shape != (len(images),) or labels.dtype.kind not in "iu":
            raise InputError(
                f"labels must be {len(images)} integers, one for each image; got {labels.dtype} "
                f"of shape {list(labels.shape)}."
            )
        if labels.min() < 0 or labels.max() >= len(names):
            raise InputError(
                f"labels index class_names, so must be from 0 to {len(names) - 1}; got "
                f"{labels.min()} to {labels.max()}."
            )
        if empty := sorted(set(range(len(names))) - set(labels.tolist())):
            raise InputError(
                f"The class {names[empty[0]]!r} has no image. Remove it from class_names."
            )
        object.__setattr__(self, "class_names", tuple(map(str, names)))
        object.__setattr__(self, "images", images)
        object.__setattr__(self, "labels", labels.astype(np.int32))

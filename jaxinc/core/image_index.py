"""The index of the images that each class was learned from: their count, hashes and shape."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

from jaxinc.data.images.hashes import HASH_DIGITS
from jaxinc.utils.config import stored_as


class Fingerprint(NamedTuple):
    """Two hashes of an image.

    Attributes:
        file_hash: Needs no decoding. For an image without a file, it equals `pixel_hash`.
        pixel_hash: Independent of the file's metadata.
    """

    file_hash: str
    pixel_hash: str


@dataclasses.dataclass(frozen=True)
class ClassImages:
    """One class's entry in the index.

    Attributes:
        image_count: None for a class from a checkpoint of format 1 or 2.
        hashes: All fingerprints in one string, which keeps a manifest quick to parse.
        image_shape: The largest (height, width) at which the class was learned.
        legacy: Whether it has images from format 3 or older, which need the legacy decoder.
    """

    image_count: Annotated[int | None, stored_as("images")]
    hashes: str = ""
    image_shape: tuple[int, int] | None = None
    legacy: bool = False

    @property
    def has_all_hashes(self) -> bool:
        """Whether every image has a fingerprint. Up to format 3, only `Classifier` stored them."""
        return self.image_count == len(self.hashes) // (2 * HASH_DIGITS)

    def list_fingerprints(self) -> list[Fingerprint]:
        """Parse `hashes`."""
        parts = [self.hashes[i : i + HASH_DIGITS] for i in range(0, len(self.hashes), HASH_DIGITS)]
        return list(map(Fingerprint, parts[::2], parts[1::2]))

    def count_shared_images(self, other: "ClassImages") -> int:
        """Count the images that match an image of `other` by either hash."""
        other_hashes = {part for fingerprint in other.list_fingerprints() for part in fingerprint}
        return sum(not other_hashes.isdisjoint(hashes) for hashes in self.list_fingerprints())


type ImageIndex = Mapping[str, ClassImages]  # by class name


def create_class_images(
    fingerprints: Iterable[Fingerprint], image_shape: tuple[int, int]
) -> ClassImages:
    """Return the entry for images that were learned at `image_shape`."""
    hashes = [file_hash + pixel_hash for file_hash, pixel_hash in fingerprints]
    return ClassImages(len(hashes), "".join(hashes), image_shape)


def get_largest_shape(entries: Iterable[ClassImages]) -> tuple[int, int] | None:
    """Return the image shape with the most pixels, or None if any entry's is unknown."""
    shapes = [entry.image_shape for entry in entries]
    if None in shapes:
        return None
    return max(filter(None, shapes), key=lambda shape: (math.prod(shape), shape), default=None)


def merge_indexes(first: ImageIndex, second: ImageIndex) -> dict[str, ClassImages]:
    """Return an index of the images of both. Images that are in both are listed twice."""
    merged = dict(first)
    for name, new in second.items():
        if old := merged.get(name):
            old_count, new_count = old.image_count, new.image_count
            new = ClassImages(
                None if old_count is None or new_count is None else old_count + new_count,
                old.hashes + new.hashes,
                get_largest_shape([old, new]),
                old.legacy or new.legacy,
            )
        merged[name] = new
    return merged

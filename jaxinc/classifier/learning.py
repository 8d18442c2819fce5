"""Learning from labelled images, without the images that their class already contains."""

import collections
import dataclasses
import tempfile
from typing import NamedTuple

import numpy as np

from jaxinc.classifier.recognition import ModelImageReader, hash_source_file
from jaxinc.classifier.spool import ImageSpool
from jaxinc.classifier.store import Model
from jaxinc.core import image_index
from jaxinc.core.image_index import Fingerprint
from jaxinc.core.learning import learn
from jaxinc.core.state import State
from jaxinc.data import streams
from jaxinc.data.images import hashes, sources
from jaxinc.data.images.decoding import DecodedImage
from jaxinc.data.images.reader import UnreadableImage
from jaxinc.data.images.sources import ImageSource
from jaxinc.data.labels import grouping
from jaxinc.data.labels.grouping import LabeledImages, SourcesByClass
from jaxinc.data.task import Task
from jaxinc.utils import parallel, progress, text
from jaxinc.utils.errors import InputError


@dataclasses.dataclass(frozen=True)
class LearnResult:
    """The changes that `Classifier.learn` made.

    Attributes:
        added: The number of new images, by class name. It is empty if nothing changed.
        new_classes: The classes that the model did not contain before.
        repeated: The number of images that their class already contained.
        skipped: The unreadable images, each with a `path` and a `reason`.
        warnings: Messages about the input, such as an image with two labels.
        rejected: The number of ignored rows in a table from `predict`: those with `known=false`
            and an unchanged label.
    """

    added: dict[str, int]
    new_classes: tuple[str, ...]
    repeated: int
    skipped: tuple[UnreadableImage, ...]
    warnings: tuple[str, ...]
    rejected: int = 0


class _HashedImage(NamedTuple):
    pixels: DecodedImage
    fingerprint: Fingerprint
    learned_by: list[str]  # the model's classes that contain this image


class _DeduplicatedImages(NamedTuple):
    fingerprints: dict[str, list[Fingerprint]]  # of the new images, by class, in spool order
    unreadable: list[UnreadableImage]
    warnings: list[str]


def learn_images(
    model: Model, labeled: LabeledImages, skip_unreadable: bool, bit_depth: int | None
) -> tuple[State, LearnResult]:
    """Learn the images that are new to their class, as one task.

    Args:
        model: The model to extend, which is not modified.
        labeled: The image sources by class name.
        skip_unreadable: Whether to continue without the images that cannot be decoded.
        bit_depth: The bit depth to decode with. It is stored if the model has none.

    Returns:
        The new state, which is `model.state` itself if nothing changed, and the changes.

    Raises:
        InputError: If `bit_depth` conflicts with the model's, or the images are unusable.
    """
    state = model.state
    if bit_depth and state.bit_depth not in (None, bit_depth):
        raise InputError(
            f"The model has bit_depth {state.bit_depth}, not {bit_depth}, which cannot change. "
            "Omit --bit_depth and save these files with 8 bits, or use a new model directory."
        )
    reader = ModelImageReader(*model, bit_depth)
    sources_by_class = grouping.match_learned_names(state.class_names, labeled.classes)
    source_count = sum(map(len, sources_by_class.values()))
    with tempfile.TemporaryFile() as file:
        spool = ImageSpool(file, reader.shape)
        fingerprints, unreadable, warnings = _deduplicate_images(sources_by_class, reader, spool)
        if not skip_unreadable:
            sources.require_readable(unreadable)
        if unreadable and len(unreadable) == source_count:
            raise InputError(f"None of the images can be read. The first is {unreadable[0]}")
        if fingerprints:
            state = _learn_task(model, spool.create_stream(), fingerprints)
    if not state.tasks:
        raise InputError(
            "Every row has known=false and its predicted label, so there is nothing to learn. "
            "Correct the labels, or clear the known column."
        )
    if bit_depth and not state.bit_depth:
        state = dataclasses.replace(state, bit_depth=bit_depth)

    for name in sorted(sources_by_class.keys() - state.image_index.keys()):
        warnings.append(f"{name!r} has no readable image, so it was not learned.")
    added = {name: len(values) for name, values in fingerprints.items()}
    old_index = model.state.image_index
    if unhashed := [n for n in added if n in old_index and not old_index[n].has_all_hashes]:
        warnings.append(
            f"{unhashed[0]!r} has images that were stored without hashes, so any of them that are "
            "in this input count twice."
        )
    return state, LearnResult(
        added,
        new_classes=state.class_names[len(model.state.class_names) :],
        repeated=source_count - len(unreadable) - sum(added.values()),
        skipped=tuple(unreadable),
        warnings=(*labeled.warnings, *warnings),
        rejected=labeled.rejected_count,
    )


def describe_label_conflict(
    name: str, other_name: str, image_count: int, example_path: str | None = None
) -> str:
    """Return the warning for `image_count` images that two classes both contain."""
    example = f", such as {example_path}" if example_path else ""
    return (
        f"{name!r} shares {text.format_count(image_count, 'image')} with {other_name!r}{example}. "
        "If a label is wrong, that class must be learned again."
    )


def _learn_task(
    model: Model, stream: streams.ImageStream, fingerprints: dict[str, list[Fingerprint]]
) -> State:
    method, state = model
    # A memory of all images does not copy a stream, and the spool's file is temporary.
    stores_all_images = method.memory and method.memory.guarantees_capacity(None)
    images = streams.load_images(stream) if stores_all_images else stream
    labels = np.repeat(np.arange(len(fingerprints)), list(map(len, fingerprints.values())))
    new_state = learn(method, state, Task(list(fingerprints), images, labels), len(state.tasks))
    # `learn` records only pixel hashes. These entries have the file hashes too.
    entries = {
        name: image_index.create_class_images(values, stream.size)
        for name, values in fingerprints.items()
    }
    return dataclasses.replace(
        new_state, image_index=image_index.merge_indexes(state.image_index, entries)
    )


def _deduplicate_images(
    sources_by_class: SourcesByClass, reader: ModelImageReader, spool: ImageSpool
) -> _DeduplicatedImages:
    """Read every image, and append those that are new to their class to `spool`."""

    def read_image(example: tuple[str, ImageSource]) -> _HashedImage | UnreadableImage | None:
        """Return None, without decoding, if the image's class has learned the same file."""
        name, source = example
        learned_by = reader.find_classes_by_file(file_hash := hash_source_file(source))
        if name in learned_by and not reader.may_rescale_legacy_images:
            return None
        if isinstance(pixels := reader.read(source), UnreadableImage):
            return pixels
        pixel_hash = hashes.hash_pixels(pixels)
        return _HashedImage(
            pixels,
            Fingerprint(file_hash or pixel_hash, pixel_hash),
            learned_by + reader.find_classes_by_pixels(source, pixel_hash),
        )

    examples = [(name, source) for name, group in sources_by_class.items() for source in group]
    images = progress.create_progress_bar(
        "reading", len(examples), "image", parallel.map_in_threads(read_image, examples)
    )
    result = _DeduplicatedImages({}, [], [])
    conflicting_paths = collections.defaultdict(list)
    new_classes_by_hash = collections.defaultdict[str, list[str]](list)
    for (name, source), image in zip(examples, images, strict=True):
        if isinstance(image, UnreadableImage):
            result.unreadable.append(image)
        elif image is not None:
            pixel_hash = image.fingerprint.pixel_hash
            class_names = image.learned_by + new_classes_by_hash[pixel_hash]
            if name in class_names:
                continue
            if class_names:
                conflicting_paths[name, class_names[0]].append(sources.get_source_path(source))
            new_classes_by_hash[pixel_hash].append(name)
            result.fingerprints.setdefault(name, []).append(image.fingerprint)
            spool.append(image.pixels, pixel_hash)
    for (name, other_name), paths in conflicting_paths.items():
        result.warnings.append(describe_label_conflict(name, other_name, len(paths), paths[0]))
    return result

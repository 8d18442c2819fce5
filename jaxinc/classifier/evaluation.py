"""Measuring a model's accuracy on labelled images."""

import collections
import dataclasses
import heapq

from jaxinc.classifier.prediction import Prediction, predict_images
from jaxinc.classifier.recognition import ModelImageReader, hash_source_file
from jaxinc.classifier.store import Model
from jaxinc.data.images.hashes import hash_pixels
from jaxinc.data.images.reader import UnreadableImage
from jaxinc.data.images.sources import ImageSource, require_readable
from jaxinc.data.labels import grouping
from jaxinc.data.labels.grouping import LabeledImages
from jaxinc.utils import text
from jaxinc.utils.errors import InputError


@dataclasses.dataclass(frozen=True)
class ClassResult:
    """The results on the images of one class.

    Attributes:
        images: The number of readable images.
        accuracy: The percentage classified correctly, or None if the class is not learned.
        known: The percentage with `Prediction.known`, or None if the readout has no novelty score.
    """

    images: int
    accuracy: float | None
    known: float | None


@dataclasses.dataclass(frozen=True)
class Mistake:
    """A misclassified image.

    Attributes:
        path: The image's path, or None for an image in memory.
        truth: The true class.
        label: The predicted class.
        probability: The probability of `label`.
    """

    path: str | None
    truth: str
    label: str
    probability: float


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The result of `Classifier.evaluate`.

    Attributes:
        accuracy: The percentage classified correctly, of the readable images of learned classes.
        images: The number of those images.
        classes: The results by class name, including classes that are not learned.
        confusion: Image counts by true class, and then by predicted class.
        mistakes: The misclassified images with the highest probabilities, in descending order.
        skipped: The unreadable images, each with a `path` and a `reason`.
        warnings: Messages about the input, such as an overlap with the training images.
        left_out: The number of images that `accuracy` excludes: those of classes that are not
            learned, the `skipped` and the `rejected`.
        rejected: The number of ignored rows in a table from `predict`: those with `known=false`
            and an unchanged label.
    """

    accuracy: float
    images: int
    classes: dict[str, ClassResult]
    confusion: dict[str, dict[str, int]]
    mistakes: tuple[Mistake, ...]
    skipped: tuple[UnreadableImage, ...]
    warnings: tuple[str, ...]
    left_out: int = 0
    rejected: int = 0


def evaluate(
    model: Model,
    reader: ModelImageReader,
    labeled: LabeledImages,
    max_mistake_count: int,
    readout: str | None,
    skip_unreadable: bool,
) -> tuple[Evaluation, list[ImageSource]]:
    """Classify labelled images, and compare the predictions with the labels.

    Args:
        model: The model to evaluate.
        reader: The model's reader.
        labeled: The image sources by true class.
        max_mistake_count: The maximum length of `Evaluation.mistakes`.
        readout: A readout's name, or None for the method's default.
        skip_unreadable: Whether to continue without the images that cannot be decoded.

    Returns:
        The evaluation, and the image source of each of its `mistakes`.

    Raises:
        InputError: If no readable image is of a learned class, or an image is unreadable and
            `skip_unreadable` is False.
    """
    learned_names = model.state.image_index.keys()
    sources_by_class = grouping.match_learned_names(learned_names, labeled.classes)
    if not sources_by_class:
        raise InputError(
            "Every row has known=false and its predicted label, so there is nothing to evaluate. "
            "Correct the labels, or clear the known column."
        )
    if learned_names and learned_names.isdisjoint(sources_by_class):
        raise InputError(
            f"None of these classes is learned: the first is {min(sources_by_class)!r}, and the "
            f"model's first is {min(learned_names)!r}. Check the names, or use predict."
        )
    sources = [source for group in sources_by_class.values() for source in group]
    true_labels = (name for name, group in sources_by_class.items() for _ in group)
    predictions_by_class: dict[str, list[Prediction]] = {}
    unreadable, mistakes, leaked_count = [], [], 0
    results = predict_images(model, reader, sources, 1, readout)
    for source, true_label, (prediction, pixels) in zip(sources, true_labels, results, strict=True):
        if pixels is None:
            unreadable.append(UnreadableImage(prediction.path, str(prediction.error)))
            continue
        predictions_by_class.setdefault(true_label, []).append(prediction)
        leaked_count += bool(
            reader.find_classes_by_pixels(source, hash_pixels(pixels))
            or reader.find_classes_by_file(hash_source_file(source))
        )
        if true_label in learned_names and (best := prediction.top[0]).label != true_label:
            mistake = Mistake(prediction.path, true_label, best.label, best.probability)
            mistakes.append((mistake, source))
    if not skip_unreadable:
        require_readable(unreadable)

    scored_count = sum(len(predictions_by_class.get(name, ())) for name in learned_names)
    if not scored_count:
        raise InputError(f"No image of a learned class can be read. The first is {unreadable[0]}")
    most_confident = heapq.nlargest(max_mistake_count, mistakes, key=lambda x: x[0].probability)
    leakage_warning = (
        f"The model learned from {text.format_count(leaked_count, 'image')} of these, so the "
        "accuracy is an overestimate."
    )
    result = Evaluation(
        accuracy=100 * (scored_count - len(mistakes)) / scored_count,
        images=scored_count,
        classes={
            name: _summarize_class(name, predictions, name in learned_names)
            for name, predictions in predictions_by_class.items()
        },
        confusion={
            name: dict(collections.Counter(p.top[0].label for p in predictions).most_common())
            for name, predictions in predictions_by_class.items()
        },
        mistakes=tuple(mistake for mistake, _ in most_confident),
        skipped=tuple(unreadable),
        warnings=(*labeled.warnings, *([leakage_warning] if leaked_count else [])),
        left_out=len(sources) - scored_count + labeled.rejected_count,
        rejected=labeled.rejected_count,
    )
    return result, [source for _, source in most_confident]


def _summarize_class(name: str, predictions: list[Prediction], is_learned: bool) -> ClassResult:
    correct_count = sum(prediction.label == name for prediction in predictions)
    known_count = sum(bool(prediction.known) for prediction in predictions)
    return ClassResult(
        images=len(predictions),
        accuracy=100 * correct_count / len(predictions) if is_learned else None,
        known=None if predictions[0].known is None else 100 * known_count / len(predictions),
    )

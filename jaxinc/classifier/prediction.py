"""Classifying image files and in-memory images, a batch at a time."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from jaxinc.classifier.recognition import ModelImageReader
from jaxinc.classifier.store import Model
from jaxinc.core.inference import Assessment
from jaxinc.core.predictor import Predictor, build_predictor
from jaxinc.data.images.decoding import DecodedImage
from jaxinc.data.images.reader import UnreadableImage
from jaxinc.data.images.sources import ImageSource, get_source_path
from jaxinc.utils import parallel, progress
from jaxinc.utils.errors import require_integer

_BATCH_SIZE = 128
_PROBABILITY_DECIMALS = 6


@dataclasses.dataclass(frozen=True)
class ClassProbability:
    """A class name and its probability, from 0 to 1."""

    label: str
    probability: float


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The result for one image. For an unreadable image, only `path` and `error` are set.

    Attributes:
        path: The image's path, or None for an image in memory.
        label: The most probable class, even if `known` is False.
        probability: The probability of `label`, given that the image is of a learned class.
        top: The most probable classes, in descending order of probability.
        known: False if the image is unlike every learned class. None if the readout has no
            novelty score.
        error: The reason why the image is unreadable.
    """

    path: str | None
    label: str | None = None
    probability: float | None = None
    top: tuple[ClassProbability, ...] = ()
    known: bool | None = None
    error: str | None = None


def predict_images(
    model: Model,
    reader: ModelImageReader,
    sources: Sequence[ImageSource],
    top: int,
    readout: str | None,
) -> Iterator[tuple[Prediction, DecodedImage | None]]:
    """Yield each image's prediction and decoded pixels, in order.

    Args:
        model: A model with at least one class.
        reader: The model's reader.
        sources: The images. For an unreadable image, the pixels are None.
        top: The maximum length of `Prediction.top`.
        readout: A readout's name, or None for the method's default.

    Raises:
        InputError: If `top` or `readout` is invalid, or the model has no class.
    """
    require_integer("top", top, 1)
    predictor = build_predictor(model.method, model.state, readout)
    decoded = zip(sources, parallel.map_in_threads(reader.read, sources), strict=True)
    with progress.create_progress_bar("classifying", len(sources), "image") as progress_bar:
        for batch in itertools.batched(decoded, _BATCH_SIZE):
            readable = [(source, x) for source, x in batch if not isinstance(x, UnreadableImage)]
            with progress.enable_progress_bars(False):
                predictions = iter(
                    _predict_batch(predictor, model.state.class_names, readable, top)
                )
            progress_bar.clear()  # The caller may print.
            for _, pixels in batch:
                if isinstance(pixels, UnreadableImage):
                    yield Prediction(pixels.path, error=pixels.reason), None
                else:
                    yield next(predictions), pixels
            progress_bar.update(len(batch))


def _predict_batch(
    predictor: Predictor,
    class_names: Sequence[str],
    batch: Sequence[tuple[ImageSource, DecodedImage]],
    top: int,
) -> list[Prediction]:
    if not batch:
        return []
    outputs = predictor.predict(np.stack([pixels for _, pixels in batch]))
    assessment = Assessment(outputs["probabilities"], outputs.get("novelty"))
    known = [None] * len(batch) if assessment.known is None else assessment.known.tolist()
    predictions = []
    for (source, _), row, is_known in zip(batch, assessment.probabilities, known, strict=True):
        ranking = tuple(
            ClassProbability(class_names[index], round(float(row[index]), _PROBABILITY_DECIMALS))
            for index in np.argsort(-row, kind="stable")[:top]
        )
        best = ranking[0]
        predictions.append(
            Prediction(get_source_path(source), best.label, best.probability, ranking, is_known)
        )
    return predictions

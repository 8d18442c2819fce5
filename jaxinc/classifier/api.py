"""`Classifier`: a model directory, with a method for each `jaxinc` command."""

import dataclasses
import difflib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from jaxinc.classifier import copying, evaluation, learning, merging
from jaxinc.classifier.evaluation import Evaluation
from jaxinc.classifier.learning import LearnResult
from jaxinc.classifier.options import ModelOptions
from jaxinc.classifier.prediction import Prediction, predict_images
from jaxinc.classifier.recognition import ModelImageReader
from jaxinc.classifier.store import Model, ModelStore
from jaxinc.classifier.thumbnails import create_thumbnail
from jaxinc.core import forgetting
from jaxinc.core.method import Method
from jaxinc.core.state import State
from jaxinc.data.images.bit_depth import require_bit_depth
from jaxinc.data.images.sources import ImageSource, list_image_sources
from jaxinc.data.labels import grouping
from jaxinc.data.labels.grouping import LabelScanOptions
from jaxinc.data.labels.table_options import TableOptions
from jaxinc.exporters import jax_export
from jaxinc.nn.backbones.loading import CustomBackbone
from jaxinc.report.files import resolve_page_path
from jaxinc.storage import model_info
from jaxinc.storage.model_info import Info
from jaxinc.storage.paths import resolve_path
from jaxinc.utils import text
from jaxinc.utils.errors import InputError, require_integer


class Classifier:
    """An image classifier that is stored in a directory, and learns classes incrementally.

    Every change is saved immediately, and every call sees what other processes have saved.

    `method`, `backbone`, `image_size`, `exemplars_per_class`, `memory` and `options` configure a
    new model. For an existing model they may be omitted, and must otherwise match it.

    Args:
        folder: The model directory. The first `learn` or `merge` creates it.
        method: A name from `jaxinc methods`, by default "frozen"; or a `Method`.
        backbone: A name from `jaxinc methods`, or a `CustomBackbone`. The default for a frozen
            backbone is "dinov2_small".
        image_size: The side length of the backbone's input, in pixels.
        exemplars_per_class: The number of images to store per class, or "all".
        memory: The total number of images to store, for a method with a fixed budget.
        options: Any other options of the method, such as `{"recipe.epochs": 5}`.
            `jaxinc methods NAME` lists them.
        weights_dir: A directory with the backbone's `model.safetensors`, which replaces the
            download. The model stores this path.
        bit_depth: The number of significant bits in 16-bit images that declare none. The first
            `learn` with a value stores it as the model's default.

    Attributes:
        folder: The absolute path of the model directory.

    Raises:
        InputError: If `bit_depth` is invalid, or an option has two values. The other arguments are
            validated when the model is first created or loaded.

    Example:
        >>> pets = Classifier("pets")
        >>> pets.learn({"cat": ["1.jpg", "2.jpg"], "dog": "dogs/"}).added  # doctest: +SKIP
        {'cat': 2, 'dog': 20}
        >>> pets.predict("holiday.jpg")[0].label  # doctest: +SKIP
        'dog'
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        method: str | Method | None = None,
        backbone: str | CustomBackbone | None = None,
        image_size: int | None = None,
        exemplars_per_class: int | Literal["all"] | None = None,
        memory: int | None = None,
        options: Mapping[str, Any] | None = None,
        weights_dir: str | os.PathLike[str] | None = None,
        bit_depth: int | None = None,
    ) -> None:
        require_bit_depth(bit_depth)
        self.folder, self._bit_depth = resolve_path(folder), bit_depth and int(bit_depth)
        model_options = ModelOptions.from_arguments(
            method,
            backbone,
            weights_dir,
            options,
            image_size=image_size,
            exemplars_per_class=exemplars_per_class,
            memory=memory,
        )
        self._store = ModelStore(self.folder, model_options)

    def __repr__(self) -> str:
        return f"Classifier({str(self.folder)!r})"

    def learn(
        self,
        images: Any,
        labels: Any = None,
        *,
        skip_unreadable: bool = False,
        class_level: Literal["top", "leaf"] | None = None,
        distinct_labels: bool = False,
        encoding: str | None = None,
        path_column: str | int | None = None,
        label_column: str | int | None = None,
        image_directory: str | os.PathLike[str] | None = None,
    ) -> LearnResult:
        """Add classes, or add images to classes. Images that their class already has are skipped.

        Args:
            images: With `labels`: paths, directories, PIL images, arrays, or lists of those.
                Without: a directory of class directories, a label table (CSV, JSON, JSON Lines or
                a plain list), or a dict from class name to images.
            labels: One class name for all the images, or one for each.
            skip_unreadable: Whether to continue without the images that cannot be decoded.
            class_level: In nested directories, whether the top or the leaf level names the class.
            distinct_labels: Whether labels such as "Cat" and "cat", or "1" and "01", differ.
            encoding: The text encoding of a table, such as "cp1250".
            path_column: The name of a table's column of image paths or ids, or its number from 1.
            label_column: The same for its labels. Several, separated by commas, are one-hot.
            image_directory: The directory that contains a table's images.

        Returns:
            The number of images added to each class, and what was skipped.

        Raises:
            InputError: If an image, a label or an option is invalid, or the method cannot add
                images to a learned class. The model is then unchanged.
            CheckpointError: If the directory is damaged, is not writable, or is not a model.
        """
        model_info.reject_run_directory(self.folder)
        learned_classes = self.info().classes if model_info.contains_model(self.folder) else {}
        table_options = TableOptions(path_column, label_column, image_directory, encoding)
        scan_options = LabelScanOptions(
            self.folder, learned_classes, False, class_level, distinct_labels, table_options
        )
        labeled = grouping.group_by_class(images, labels, scan_options)

        def learn_images(model: Model) -> tuple[State, LearnResult]:
            if not distinct_labels:  # Another writer may have added a class since the scan.
                grouping.require_distinct_spellings(model.state.class_names, labeled.classes)
            return learning.learn_images(model, labeled, skip_unreadable, self._bit_depth)

        return self._store.update_model(learn_images, self._store.create_empty_model)

    def predict(self, *images: Any, top: int = 3, readout: str | None = None) -> list[Prediction]:
        """Classify images.

        Args:
            *images: Paths, directories, PIL images, arrays, or lists of those.
            top: The maximum number of classes in each `Prediction.top`.
            readout: One of `info().readouts`, by default the first.

        Returns:
            A prediction for each image, in order. That of an unreadable image has an `error`.

        Raises:
            InputError: If an argument is invalid, or the model has no class.
            CheckpointError: If the model is missing or damaged.
        """
        return list(self.predict_each(*images, top=top, readout=readout))

    def predict_each(
        self, *images: Any, top: int = 3, readout: str | None = None
    ) -> Iterator[Prediction]:
        """Yield the results of `predict`, which has the same arguments, as they become ready."""
        model, sources = self._store.load_model(), list(list_image_sources(images))
        results = predict_images(
            model, ModelImageReader(*model, self._bit_depth), sources, top, readout
        )
        return (prediction for prediction, _ in results)

    def evaluate(
        self,
        images: Any,
        labels: Any = None,
        *,
        mistakes: int = 10,
        readout: str | None = None,
        skip_unreadable: bool = False,
        report: str | os.PathLike[str] | None = None,
        class_level: Literal["top", "leaf"] | None = None,
        distinct_labels: bool = False,
        encoding: str | None = None,
        path_column: str | int | None = None,
        label_column: str | int | None = None,
        image_directory: str | os.PathLike[str] | None = None,
    ) -> Evaluation:
        """Measure the accuracy on labelled images.

        Args:
            images: As for `learn`.
            labels: As for `learn`.
            mistakes: The maximum number of mistakes to return.
            readout: One of `info().readouts`, by default the first.
            skip_unreadable: As for `learn`.
            report: An HTML file to write, outside the model directory, with the results and
                thumbnails of the mistakes.
            class_level: As for `learn`.
            distinct_labels: As for `learn`.
            encoding: As for `learn`.
            path_column: As for `learn`.
            label_column: As for `learn`.
            image_directory: As for `learn`.

        Returns:
            The accuracy overall and per class, the confusion counts, and the most confident
            mistakes.

        Raises:
            InputError: If an argument is invalid, or no image is of a learned class.
            CheckpointError: If the model is missing or damaged.
        """
        require_integer("mistakes", mistakes, 0)
        if report is not None:  # An invalid path is reported before any image is classified.
            self._require_outside_model("report", report)
            resolve_page_path(report)
        table_options = TableOptions(path_column, label_column, image_directory, encoding)
        scan_options = LabelScanOptions(
            self.folder, self.info().classes, True, class_level, distinct_labels, table_options
        )
        labeled = grouping.group_by_class(images, labels, scan_options)
        model = self._store.load_model()
        reader = ModelImageReader(*model, self._bit_depth)
        result, mistake_sources = evaluation.evaluate(
            model, reader, labeled, mistakes, readout, skip_unreadable
        )
        if report is not None:
            self._write_report(result, mistake_sources, readout, report)
        return result

    def info(self) -> Info:
        """Return the model's method, backbone and classes, without loading its arrays.

        Raises:
            CheckpointError: If the model is missing or damaged.
        """
        return model_info.read_info(self.folder)

    def forget(self, *classes: str | Iterable[str]) -> None:
        """Delete classes, all data derived from them, and any earlier states in the directory.

        Args:
            *classes: Class names, or lists of them.

        Raises:
            InputError: If a class is not learned, or the method cannot forget exactly.
            CheckpointError: If the model is missing, damaged or not writable.
        """
        names = _flatten_arguments(classes)

        def forget_classes(model: Model) -> tuple[State, None]:
            stored_names = [_resolve_class_name(str(n), model.state.class_names) for n in names]
            return forgetting.forget(*model, stored_names), None

        model_info.reject_run_directory(self.folder)
        self.info()  # It raises before a lock file is created in a directory that is not a model.
        # This comes first, so that repeating a call that crashed completes its deletion.
        self._store.delete_orphaned_parts()
        self._store.update_model(forget_classes)

    def merge(
        self, *others: Any, distinct_labels: bool = False, assume_disjoint: bool = False
    ) -> tuple[str, ...]:
        """Add the classes of other models to this model, which need not exist yet.

        Args:
            *others: Classifiers, model directories, or lists of those. They are not modified.
            distinct_labels: Whether labels such as "Cat" and "cat", or "1" and "01", differ.
            assume_disjoint: Whether to assume that no image is in two of the models, where their
                hashes cannot show it.

        Returns:
            Any warnings.

        Raises:
            InputError: If the methods differ or cannot merge exactly, or images would count twice.
            CheckpointError: If a model is missing or damaged, or this one is not writable.
        """
        model_info.reject_run_directory(self.folder)
        stores = (
            other._store
            if isinstance(other, Classifier)
            else ModelStore(resolve_path(other), self._store.options)
            for other in _flatten_arguments(others)
        )
        models = [store.load_model() for store in stores]
        if not any(model.state.tasks for model in models):
            raise InputError("merge requires at least one model that has a class.")
        return self._store.update_model(
            lambda model: merging.merge_models([model, *models], distinct_labels, assume_disjoint),
            models[0].create_empty_copy,
        )

    def copy(self, destination: str | os.PathLike[str]) -> tuple[str, ...]:
        """Create an independent model from this model, or from an experiment's newest state.

        Args:
            destination: A new or empty directory outside this model's directory.

        Returns:
            Any warnings.

        Raises:
            InputError: If `destination` is inside this model's directory.
            CheckpointError: If this model is missing or damaged, or `destination` is not empty.
        """
        return copying.copy_model(self.folder, resolve_path(destination))

    def export(self, file: str | os.PathLike[str], *, readout: str | None = None) -> None:
        """Write the model, with its backbone, as one `jax.export` file that runs without jaxinc.

        Args:
            file: A new file or an earlier export, outside the model directory.
            readout: One of `info().readouts`, by default the first.

        Raises:
            InputError: If `file` is invalid, or the readout cannot be exported.
            CheckpointError: If the model is missing or damaged.
        """
        self._require_outside_model("file", file)
        jax_export.export(file, *self._store.load_model(), readout)

    def load(self) -> tuple[Method, State]:
        """Return the method and its current state, for the functional API.

        Raises:
            CheckpointError: If the model is missing or damaged.
        """
        return self._store.load_model()

    def _write_report(
        self,
        result: Evaluation,
        mistake_sources: Sequence[ImageSource],
        readout: str | None,
        file: str | os.PathLike[str],
    ) -> None:
        from jaxinc.report import evaluation_page  # It imports matplotlib, which is slow.

        info = self.info()
        bit_depth = self._bit_depth or info.bit_depth
        thumbnails = [create_thumbnail(source, bit_depth) for source in mistake_sources]
        evaluation_page.write_evaluation_page(
            dataclasses.asdict(result), thumbnails, self.folder.name, info, readout, file
        )

    def _require_outside_model(self, parameter: str, file: str | os.PathLike[str]) -> None:
        if Path(os.path.realpath(resolve_path(file))).is_relative_to(os.path.realpath(self.folder)):
            raise InputError(
                f"{parameter} must be outside the model directory, where forget would not delete "
                f"its data; got {os.fspath(file)!r}."
            )


def _flatten_arguments(arguments: Iterable[Any]) -> list[Any]:
    """Expand the lists among variadic arguments. A string counts as one item."""
    groups = ([a] if isinstance(a, str) or not isinstance(a, Iterable) else a for a in arguments)
    return [item for group in groups for item in group]


def _resolve_class_name(name: str, class_names: tuple[str, ...]) -> str:
    """Return the entry of `class_names` that equals `name` after Unicode normalization."""
    if name in class_names:
        return name
    if match := text.index_by_normalized_name(class_names).get(text.normalize_class_name(name)):
        return match
    similar = difflib.get_close_matches(name, class_names, n=1)
    hint = f"Did you mean {similar[0]!r}?" if similar else "`jaxinc info` lists the classes."
    raise InputError(f"The class {name!r} is not learned, so nothing was forgotten. {hint}")

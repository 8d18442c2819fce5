"""Measure the `gaussian` readout's calibration and unknown-class detection on CIFAR-100.

    python -m scripts.checks.gaussian resnet34

The classes that a row does not learn are its unknown classes.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import roc_auc_score
from tabulate import tabulate

import jaxinc
from jaxinc.core.inference import Assessment
from jaxinc.data import cifar100, splits
from jaxinc.utils.types import Labels, Scores
from scripts.checks.arguments import create_parser

# The number of learned classes, and the training image counts, which repeat across those classes.
_TRAINING_SETS = [
    (100, [500]),
    (50, [500]),
    (50, [20]),
    (50, [5]),
    (50, [1]),
    (50, [1, 2, 5, 20, 500]),
]
_COLUMNS = ("classes", "images", "accuracy", "ECE", "known accepted", "unknown rejected", "AUROC")


def compute_calibration_error(probabilities: Scores, labels: Labels, bin_count: int = 15) -> float:
    """Return the expected calibration error (Guo et al., 2017), from 0 to 1."""
    confidence, is_correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bin_indices = np.minimum(confidence * bin_count, bin_count - 1).astype(int)
    return float(np.abs(np.bincount(bin_indices, confidence - is_correct)).sum() / len(labels))


def _compute_metrics(assessment: Assessment, labels: Labels) -> list[float | None]:
    """Return the last five `_COLUMNS`. The last two are None if every class was learned."""
    is_learned = labels < assessment.probabilities.shape[1]
    probabilities, learned_labels = assessment.probabilities[is_learned], labels[is_learned]
    metrics = [
        100 * np.mean(probabilities.argmax(axis=1) == learned_labels),
        compute_calibration_error(probabilities, learned_labels),
        100 * assessment.known[is_learned].mean(),
    ]
    if is_learned.all():
        return [*metrics, None, None]
    auroc = roc_auc_score(~is_learned, assessment.novelty)
    return [*metrics, 100 * np.mean(~assessment.known[~is_learned]), 100 * auroc]


def main() -> None:
    """Print a row for each training set, and one for learning every class in two updates."""
    parser = create_parser(__doc__)
    parser.add_argument("backbone")
    flags = parser.parse_args()
    method, cache = jaxinc.recipes.frozen(flags.backbone), jaxinc.FeatureCache()
    data, empty_state = cifar100.load(flags.data_dir), jaxinc.init(method)
    class_names = [data.train.class_names[label] for label in splits.generate_class_order(100)]
    train_images = [splits.select_classes(data.train, [name]).images for name in class_names]
    test = splits.select_classes(data.test, class_names)

    def learn_classes(state: jaxinc.State, class_images: Sequence[np.ndarray]) -> jaxinc.State:
        labels = np.repeat(np.arange(len(class_images)), list(map(len, class_images)))
        task = jaxinc.Task(class_names[: len(class_images)], np.concatenate(class_images), labels)
        return jaxinc.learn(method, state, task, cache=cache)

    def evaluate_state(state: jaxinc.State) -> list[float | None]:
        return _compute_metrics(jaxinc.assess(method, state, test.images, cache=cache), test.labels)

    rows = []
    for class_count, image_counts in _TRAINING_SETS:
        counts = np.resize(image_counts, class_count)
        state = learn_classes(empty_state, [train_images[i][:n] for i, n in enumerate(counts)])
        rows.append([class_count, ", ".join(map(str, image_counts)), *evaluate_state(state)])
    state = learn_classes(empty_state, [images[:250] for images in train_images])
    state = learn_classes(state, [images[250:] for images in train_images])
    rows.append([100, "250 + 250", *evaluate_state(state)])
    print(tabulate(rows, _COLUMNS, floatfmt=("", "", ".2f", ".3f", ".1f", ".1f", ".1f")))


if __name__ == "__main__":
    main()

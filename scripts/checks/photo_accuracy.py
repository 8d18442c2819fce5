"""Measure the `jaxinc` command's default model on small and imbalanced training sets.

    python -m scripts.checks.photo_accuracy cifar100

Each cell is the mean and standard deviation over random samples of classes and training images.
The classes that a trial does not learn are its unknown classes.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from tabulate import tabulate

import jaxinc
from jaxinc.classifier.method_options import DEFAULT_BACKBONE
from jaxinc.core.inference import Assessment
from jaxinc.core.method import get_input_spec
from jaxinc.core.readout import ReadoutInputs
from jaxinc.core.state import LearnedTask
from jaxinc.data import splits
from jaxinc.data.images.reader import ImageReader
from jaxinc.nn.features import extract_features
from jaxinc.runtime.execution import resolve_execution_config
from scripts.checks.arguments import DATASET_LOADERS, create_parser
from scripts.checks.readout_evaluation import evaluate_readouts

type _ClassFeatures = Float[np.ndarray, "classes images width"]

_MAX_CLASS_COUNT, _TRAIN_COUNT, _TEST_COUNT, _TRIAL_COUNT = 20, 50, 40, 30
# The training image count of each learned class.
_TRAINING_SETS = {
    "10 classes of 5 to 50": range(5, 51, 5),
    "10 classes of 5": [5] * 10,
    "10 classes of 20": [20] * 10,
    "5 classes of 20": [20] * 5,
    "2 classes of 20": [20] * 2,
    "1 class of 20": [20],
}
_COLUMNS = ("training images", "accuracy", "known accepted", "unknown rejected")


def _extract_class_features(state: jaxinc.State, split: jaxinc.Task, count: int) -> _ClassFeatures:
    """Return the features of `count` images per class, resized as a `Classifier` resizes them."""
    class_order = splits.generate_class_order(len(split.class_names))[:_MAX_CLASS_COUNT]
    spec = get_input_spec(state.method, state)
    reader = ImageReader(spec.shape, spec.uses_lanczos)
    images = np.concatenate([split.images[split.labels == label][:count] for label in class_order])
    features = extract_features(
        state.pretrained,
        np.stack([reader.read(image) for image in images]),
        resolve_execution_config(),
        jaxinc.FeatureCache(),
        include_maps=False,
    )
    return features.pooled.reshape(len(class_order), count, -1)


def _run_trial(
    empty_state: jaxinc.State,
    train: _ClassFeatures,
    test: _ClassFeatures,
    image_counts: Sequence[int],
    rng: np.random.Generator,
) -> list[float]:
    """Return the last three `_COLUMNS` as fractions. The last is NaN if no class is unknown."""
    class_order, class_indices = rng.permutation(len(train)), np.arange(len(image_counts))
    samples = [rng.permutation(train[class_order[i]])[:n] for i, n in enumerate(image_counts)]
    train_outputs = {"pooled": np.concatenate(samples)}
    inputs = ReadoutInputs(class_indices.repeat(image_counts), class_indices, train_outputs)
    test_outputs = {"pooled": np.concatenate(test[class_order])}
    task = LearnedTask(tuple(map(str, class_indices)), {}, {})
    state = dataclasses.replace(empty_state, tasks=(task,))
    (predictions,) = evaluate_readouts(state, [state.method.get_readout()], inputs, test_outputs)
    assessment = Assessment(predictions["probabilities"], predictions["novelty"])

    labels = np.arange(len(test)).repeat(_TEST_COUNT)
    is_learned = labels < len(image_counts)
    is_correct = assessment.probabilities.argmax(axis=1) == labels
    rejected = np.nan if is_learned.all() else 1 - assessment.known[~is_learned].mean()
    return [is_correct[is_learned].mean(), assessment.known[is_learned].mean(), rejected]


def main() -> None:
    """Print a Markdown table with a row for each training set."""
    parser = create_parser(__doc__)
    parser.add_argument("dataset", choices=list(DATASET_LOADERS))
    flags = parser.parse_args()
    data = DATASET_LOADERS[flags.dataset](flags.data_dir, 224)
    state = jaxinc.init(jaxinc.recipes.frozen(DEFAULT_BACKBONE))
    train = _extract_class_features(state, data.train, _TRAIN_COUNT)
    test = _extract_class_features(state, data.test, _TEST_COUNT)

    rng, rows = np.random.default_rng(0), []
    for title, image_counts in _TRAINING_SETS.items():
        trials = [_run_trial(state, train, test, image_counts, rng) for _ in range(_TRIAL_COUNT)]
        columns = 100 * np.array(trials).T
        cells = ("" if np.isnan(x).any() else f"{x.mean():.1f} ± {x.std():.1f}" for x in columns)
        rows.append([title, *cells])
    print(tabulate(rows, _COLUMNS, "github"))


if __name__ == "__main__":
    main()

"""Compare the `gaussian` readout's CIFAR-100 accuracy in float32 and in bfloat16.

    python -m scripts.checks.precision dinov2_small 20 20

It learns in each precision, and scores each model in both.
"""

import jax
import numpy as np

import jaxinc
from jaxinc.data import cifar100, splits
from scripts.checks.arguments import create_parser

_DTYPES = ("float32", "bfloat16")


def main() -> None:
    """Print each combination's accuracy, and how many predictions differ from float32's."""
    parser = create_parser(__doc__)
    parser.add_argument("backbone")
    parser.add_argument("train_per_class", type=int)
    parser.add_argument("test_per_class", type=int)
    flags = parser.parse_args()
    jaxinc.keep_freed_memory()
    method, cache = jaxinc.recipes.frozen(flags.backbone), jaxinc.FeatureCache()
    data = cifar100.load(flags.data_dir, method.learner.backbone.image_size)
    train = splits.select_classes(data.train, data.train.class_names, flags.train_per_class)
    test = splits.select_classes(data.test, data.train.class_names, flags.test_per_class)

    baseline = None
    for learning_dtype in _DTYPES:
        # Unlike `ExecutionConfig.matmul_dtype`, this context also disables a GPU's TF32.
        with jax.default_matmul_precision(learning_dtype):
            state = jaxinc.learn(method, jaxinc.init(method), train, cache=cache)
        for scoring_dtype in _DTYPES:
            with jax.default_matmul_precision(scoring_dtype):
                predicted = jaxinc.scores(method, state, test.images, cache=cache).argmax(axis=1)
            baseline = predicted if baseline is None else baseline
            print(
                f"learned in {learning_dtype}, scored in {scoring_dtype}: "
                f"{100 * np.mean(predicted == test.labels):.2f}%, "
                f"{np.sum(predicted != baseline)} of {len(predicted)} predictions changed",
                flush=True,
            )


if __name__ == "__main__":
    main()

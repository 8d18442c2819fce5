"""Compare the `gaussian`, `fc` and `gaussian_fc` readouts of columns at each exemplar budget.

    python -m scripts.checks.column_readouts cifar100 10
    python -m scripts.checks.column_readouts fashion_mnist 5

Accuracy is on 100 held-out training images per class, after training on 400 others. Columns do not
train on exemplars, and a smaller herded set is a prefix of a larger one, so one training run
serves every budget.
"""

import numpy as np

import jaxinc
from jaxinc.core import forward
from jaxinc.core.herding import select_first_per_class
from jaxinc.core.learner import EncodedImages
from jaxinc.core.readout import ExemplarOutputs, ReadoutInputs
from jaxinc.data import splits
from jaxinc.readouts import GaussianFC
from jaxinc.runtime import compilation_cache, devices
from jaxinc.runtime.execution import resolve_execution_config
from scripts.checks.arguments import DATASET_LOADERS, create_parser
from scripts.checks.readout_evaluation import evaluate_readouts

_BUDGETS = (1, 2, 5, 10, 20, 40, 100)
_TRAIN_COUNT, _VALIDATION_COUNT = 400, 100
# Each output that the readouts are fitted on, and the key of its exemplar values in `State.shared`.
_EXEMPLAR_KEYS = {"logits": "exemplar_logits", "column_features": "exemplar_pooled"}


def _train_columns(train: jaxinc.Task, task_count: int) -> tuple[jaxinc.State, np.ndarray]:
    """Return the trained state, and the validation images in class order."""
    method = jaxinc.recipes.columns(exemplars_per_class=max(_BUDGETS))
    state, validation_images = jaxinc.init(method), []
    task_sizes = splits.compute_task_sizes(len(train.class_names), task_count)
    per_class = _TRAIN_COUNT + _VALIDATION_COUNT
    for index, task in enumerate(splits.split_tasks(train, task_sizes, per_class=per_class)):
        is_train = np.arange(len(task.labels)) % per_class < _TRAIN_COUNT
        train_task = jaxinc.Task(task.class_names, task.images[is_train], task.labels[is_train])
        state = jaxinc.learn(method, state, train_task, index)
        validation_images.append(task.images[~is_train])
    return state, np.concatenate(validation_images)


def main() -> None:
    """Print each readout's validation accuracy, with one line per budget."""
    parser = create_parser(__doc__)
    parser.add_argument("dataset", choices=list(DATASET_LOADERS))
    parser.add_argument("task_count", type=int)
    flags = parser.parse_args()
    compilation_cache.enable_compilation_cache()
    jaxinc.keep_freed_memory()
    devices.configure_cpu_for_small_networks()
    execution = resolve_execution_config()

    data = DATASET_LOADERS[flags.dataset](flags.data_dir)
    state, validation_images = _train_columns(data.train, flags.task_count)
    validation_outputs = forward.compute_outputs(state, EncodedImages(validation_images), execution)
    class_indices = np.arange(len(state.class_names))
    validation_labels = class_indices.repeat(_VALIDATION_COUNT)
    exemplar_labels = class_indices.repeat(max(_BUDGETS))
    print("exemplars_per_class gaussian fc gaussian_fc")
    for budget in _BUDGETS:
        rows = select_first_per_class(exemplar_labels, budget)
        exemplar_outputs = {
            name: ExemplarOutputs(state.shared[key][rows], exemplar_labels[rows])
            for name, key in _EXEMPLAR_KEYS.items()
        }
        inputs = ReadoutInputs(
            exemplar_labels[rows], class_indices, {}, exemplar_outputs, execution
        )
        combined = GaussianFC(budget)
        results = evaluate_readouts(
            state, [*combined.components, combined], inputs, validation_outputs
        )
        accuracies = (np.mean(r["scores"].argmax(axis=1) == validation_labels) for r in results)
        print(budget, *(f"{100 * accuracy:.1f}" for accuracy in accuracies), flush=True)


if __name__ == "__main__":
    main()

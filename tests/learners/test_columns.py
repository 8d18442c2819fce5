import dataclasses

import jax
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.metrics import roc_auc_score

import jaxinc
from jaxinc import InputError, Recipe, Shift, Task, recipes
from jaxinc.core import forward
from jaxinc.core.learner import EncodedImages, TrainingInputs
from jaxinc.data import splits
from jaxinc.data.images.loading import resize_images
from jaxinc.learners import column_stacks
from jaxinc.nn.backbones.column import ARCHITECTURES, ArchitectureSpec, Column
from jaxinc.runtime.execution import resolve_execution_config
from jaxinc.utils import hashing
from tests.helpers import learn_tasks

ARCHITECTURES.register("three_levels", ArchitectureSpec((1, 1, 1), 4, 32))
OPTIONS = {"recipe": Recipe(1, 16, 0.1, min_steps=50), "stages": [Shift(flip=0)]}
TASK_SIZES = (3, 1, 2, 2, 2)


@pytest.fixture(scope="module")
def data(data):
    return splits.Dataset(
        *(Task(s.class_names, resize_images(list(s.images), (32, 32)), s.labels) for s in data)
    )


@pytest.fixture(scope="module")
def tasks(data):
    return splits.split_tasks(data.train, TASK_SIZES, per_class=30)


@pytest.fixture(scope="module")
def lateral_run(tasks):
    method = recipes.columns("three_levels", exemplars_per_class=10, **OPTIONS)
    return method, learn_tasks(method, None, tasks)


@pytest.fixture(scope="module")
def independent_run(tasks):
    method = recipes.columns_no_lateral("three_levels", **OPTIONS)
    return method, learn_tasks(method, None, tasks[:3])


def compute_outputs(state, images, first_task=0):
    execution = resolve_execution_config()
    return forward.compute_outputs(state, EncodedImages(images), execution, first_task)


def train_column(learner, state, task):
    inputs = TrainingInputs(task, [], resolve_execution_config())
    return learner.train(state, inputs, jax.random.key(0)).task


def apply_conv(x, kernel, stride=1):
    margin = len(kernel) // 2
    padded = np.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    windows = sliding_window_view(padded, kernel.shape[:2], axis=(1, 2))[:, ::stride, ::stride]
    return np.einsum("nhwcij,ijco->nhwo", windows, kernel)


def apply_conv_norm(x, params, batch_stats, conv_name, norm_name, stride=1):
    x = apply_conv(x, params[conv_name]["kernel"], stride)
    x = (x - batch_stats[norm_name]["mean"]) / np.sqrt(batch_stats[norm_name]["var"] + 1e-5)
    return x * params[norm_name]["scale"] + params[norm_name]["bias"]


def apply_residual_block(x, params, batch_stats, stride):
    residual = apply_conv_norm(x, params, batch_stats, "conv1", "bn1", stride).clip(min=0)
    residual = apply_conv_norm(residual, params, batch_stats, "conv2", "bn2")
    if stride > 1:
        x = apply_conv_norm(x, params, batch_stats, "downsample.0", "downsample.1", stride)
    return (x + residual).clip(min=0)


def compute_reference_logits(columns, images):
    """Run the paper's network in NumPy, one complete column at a time."""
    images = (images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    logits, previous_maps = [], None
    for column in columns:
        params, batch_stats = column["params"], column["batch_stats"]
        if "stem" in params:
            stem_map = apply_conv_norm(images, params["stem"], batch_stats["stem"], "conv", "norm")
        x, maps = stem_map.clip(min=0), []
        for index in range(3):
            level, level_stats = params[f"level_{index}"], batch_stats[f"level_{index}"]
            if "merge" in level:
                concatenated = np.concatenate([x, previous_maps[index - 1]], axis=-1)
                x = apply_conv(concatenated, np.concatenate(level["merge"])[None, None])
            x = apply_residual_block(x, level["block0"], level_stats["block0"], 2 if index else 1)
            maps.append(x)
        classifier, previous_maps = params["classifier"], maps
        logits.append(x.mean(axis=(1, 2)) @ classifier["kernel"] + classifier["bias"])
    return np.hstack(logits)


@pytest.mark.parametrize(
    ("stack_size", "run_name"), [(1, "lateral_run"), (2, "lateral_run"), (3, "independent_run")]
)
def test_stacked_columns_match_numpy_reference(stack_size, run_name, data, request, monkeypatch):
    method, (*_, state) = request.getfixturevalue(run_name)
    monkeypatch.setattr(column_stacks, "get_stack_size", lambda _: stack_size)
    uncached_state, images = dataclasses.replace(state), data.test.images[:9]
    expected = compute_reference_logits([task.variables for task in state.tasks], images)
    with jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "highest"):
        actual = jaxinc.scores(method, uncached_state, images, "max_logit")
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_forward_from_first_task_matches_full_forward(lateral_run, data):
    state, images = lateral_run[1][-1], data.test.images[:9]
    all_logits = compute_outputs(state, images)["logits"]
    for first_task in range(1, len(TASK_SIZES)):
        actual = compute_outputs(state, images, first_task)["logits"]
        np.testing.assert_allclose(actual, all_logits[:, sum(TASK_SIZES[:first_task]) :], atol=1e-5)


def test_old_columns_stay_bit_identical(lateral_run, tasks, data):
    (method, states), images = lateral_run, data.test.images[:9]
    digests = [hashing.hash_tree(task.arrays) for task in states[3].tasks]
    old_logits = jaxinc.scores(method, states[3], images, "max_logit")
    state = jaxinc.learn(method, states[3], tasks[4], 7)
    assert [hashing.hash_tree(task.arrays) for task in state.tasks[:3]] == digests
    logits = jaxinc.scores(method, state, images, "max_logit")
    np.testing.assert_array_equal(logits[:, : old_logits.shape[1]], old_logits)


def test_only_first_lateral_column_has_stem(lateral_run):
    has_stem = ["stem" in task.variables["params"] for task in lateral_run[1][-1].tasks]
    assert has_stem == [True, False, False, False, False]


def test_training_updates_both_halves_of_every_merge_kernel(lateral_run, tasks):
    method, states = lateral_run
    zero_rate_learner = dataclasses.replace(method.learner, recipe=Recipe(1, 16, 0.0))
    initial, trained = (
        train_column(learner, states[3], tasks[3])["params"]
        for learner in (zero_rate_learner, method.learner)
    )
    assert "merge" not in trained["level_0"]
    for level in ("level_1", "level_2"):
        update = trained[level]["merge"] - initial[level]["merge"]
        assert np.abs(update).max(axis=(1, 2)).min() > 1e-3


def test_context_size_is_constant_from_third_column(lateral_run):
    method, (*_, state) = lateral_run
    columns = [task.variables for task in state.tasks]
    third, tenth = (
        jax.tree.map(
            np.shape, column_stacks.select_stem_and_predecessors(method.learner.backbone, earlier)
        )
        for earlier in (columns[:2], columns + columns[1:])
    )
    assert third == tenth


def test_later_column_compiles_nothing(lateral_run, data, compiled_names):
    method, (*_, state) = lateral_run
    task = Task(list("abcdefg"), data.train.images[:40], np.arange(40) % 7)
    train_column(method.learner, dataclasses.replace(state, tasks=state.tasks * 2), task)
    assert not compiled_names


def test_default_readout_is_weighted_sum_of_gaussian_and_fc(lateral_run, data):
    method, (*_, state) = lateral_run
    default, gaussian, fc = (
        jaxinc.scores(method, state, data.test.images[:8], name)
        for name in (None, "gaussian", "fc")
    )
    fc_weight = (20 / method.memory.herded_per_class) ** 0.5
    np.testing.assert_allclose(default, gaussian + fc_weight * fc, rtol=1e-5, atol=1e-5)


def test_exemplar_readouts_exceed_max_logit(lateral_run, data):
    method, (*_, state) = lateral_run
    accuracy = {name: x.overall for name, x in jaxinc.evaluate(method, state, data.test).items()}
    assert accuracy["task_given"] > 75  # Chance is 50.
    assert accuracy["gaussian_fc"] > max(accuracy["fc"], 85)
    assert accuracy["gaussian"] > 85
    assert accuracy["gaussian"] > accuracy["fc"] > accuracy["max_logit"] > 20


def test_single_class_column_separates_its_class(lateral_run, data):
    method, (*_, state) = lateral_run
    test = splits.select_classes(data.test, state.class_names[:4])
    logits = jaxinc.scores(method, state, test.images, "max_logit")
    assert roc_auc_score(test.labels == 3, logits[:, 3]) > 0.9


def test_stored_exemplar_outputs_match_recomputed_outputs(lateral_run):
    state = lateral_run[1][-1]
    images = np.concatenate([task.exemplars["images"] for task in state.tasks])
    assert len(images) == 10 * 10
    expected = compute_outputs(state, images)
    np.testing.assert_allclose(state.shared["exemplar_logits"], expected["logits"], atol=1e-4)
    np.testing.assert_allclose(
        state.shared["exemplar_pooled"], expected["column_features"], atol=2e-3, rtol=2e-3
    )


def test_storing_all_images_only_adds_fc_all(lateral_run, tasks, data):
    method, states = lateral_run
    unlimited = recipes.columns("three_levels", exemplars_per_class="all", **OPTIONS)
    unlimited = dataclasses.replace(
        unlimited,
        readouts=(*method.readouts, unlimited.get_readout("fc_all")),
        memory=dataclasses.replace(unlimited.memory, herding_count=10),
    )
    accuracy = jaxinc.evaluate(unlimited, learn_tasks(unlimited, None, tasks[:3])[-1], data.test)
    assert accuracy.pop("fc_all") != accuracy["fc"]
    assert accuracy == jaxinc.evaluate(method, states[3], data.test)


def test_independent_columns_forget_and_merge_exactly(independent_run, tasks, data):
    (method, states), images = independent_run, data.test.images[:9]
    last_task_state = jaxinc.learn(method, states[0], tasks[2], jax.random.key(2))
    forgotten = jaxinc.forget(method, states[3], tasks[1].class_names)
    merged = jaxinc.merge(method, states[1], last_task_state)
    np.testing.assert_array_equal(*(jaxinc.scores(method, s, images) for s in (forgotten, merged)))


def test_merging_lateral_columns_error():
    method = recipes.columns()
    with pytest.raises(InputError, match="reads the columns before it"):
        jaxinc.merge(method, jaxinc.init(method), jaxinc.init(method))


def test_each_augmentation_runs_one_phase(tasks, monkeypatch):
    augmentations = []

    def run_phase(inputs, phase, variables, *_):
        augmentations.append(phase.transform.arguments[0])
        return variables

    monkeypatch.setattr(TrainingInputs, "run_phase", run_phase)
    method = recipes.columns("three_levels", stages=recipes.PAPER_STAGES)
    train_column(method.learner, jaxinc.init(method), tasks[0])
    settings = [(augmentation.min_area, augmentation.flip) for augmentation in augmentations]
    assert settings == [(0.16, 0.25), (0.08, 0.25), (0.04, 0.25)]


@pytest.mark.parametrize(
    ("name", "class_count", "parameter_count"),
    # With projection shortcuts, as in torchvision's ResNet-18.
    [("resnet20", 10, 272_474), ("resnet110", 10, 1_730_714), ("resnet18", 1000, 11_689_512)],
)
def test_architecture_has_published_parameter_count(name, class_count, parameter_count):
    architecture = recipes.columns(name).learner.backbone
    images = np.zeros((1, architecture.image_size, architecture.image_size, 3), np.float32)
    shapes = jax.eval_shape(Column(architecture, class_count).init, jax.random.key(0), images)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == parameter_count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "resnet34"}, "resnet34.*resnet20"),
        ({"width": 0}, "width should be greater than 0"),
        ({"stages": []}, "at least 1 item"),
    ],
)
def test_invalid_option_error(options, message):
    with pytest.raises(InputError, match=message):
        recipes.columns(**options)


def test_weights_dir_error():
    with pytest.raises(InputError, match="from scratch"):
        jaxinc.init(recipes.columns(), weights_dir="weights")


def test_assess_error(lateral_run, data):
    method, states = lateral_run
    with pytest.raises(InputError, match="pretrained backbone"):
        jaxinc.assess(method, states[1], data.test.images[:1])

"""Inference with frozen columns, which are stacked and run under `vmap`, level by level.

Level i of a column reads only level i - 1 of itself and of its predecessor. So a column with n
levels depends on n - 1 predecessors at most, and on one level fewer of each earlier one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxinc.core.outputs import Outputs, normalize_rows
from jaxinc.data.batching import split_batches
from jaxinc.learners.end_to_end import select_batch_size
from jaxinc.nn.backbones.column import Architecture, Column, pool_column_features
from jaxinc.nn.encoder import Preprocessing
from jaxinc.nn.layers.common import PRECOMPUTED
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.training.linear import apply_linear
from jaxinc.utils.functional import bind
from jaxinc.utils.types import Tree


def get_stack_size(execution: ExecutionConfig) -> int:
    """Return the columns per stack. A CPU runs a `vmap` over kernels more slowly than a loop."""
    return 1 if execution.optimize_for_cpu else 5


def select_stem_and_predecessors(
    architecture: Architecture, earlier_columns: Sequence[Tree]
) -> Tree:
    """Return the "stem" and the "predecessors" that the column after `earlier_columns` reads."""
    level_count = architecture.level_count
    nearest = earlier_columns[-(level_count - 1) :]
    depths = range(level_count - len(nearest), level_count)
    return {
        "stem": _select_layers(earlier_columns[0], ["stem"]) if earlier_columns else {},
        "predecessors": [
            _stack_columns([variables], _list_levels(depth))
            for variables, depth in zip(nearest, depths, strict=True)
        ],
    }


def run_shared_stem(column: Column, stem: Tree, images: UInt8[Array, "batch h w 3"]) -> FeatureMap:
    """Preprocess `images`, and apply `stem` unless it is empty."""
    x = Preprocessing().apply(images, column.architecture.image_size)
    return column.apply(stem, x, method="run_stem") if stem else x  # type: ignore[return-value]


def run_stack(
    column: Column, stack: Tree, x: FeatureMap, laterals: Sequence[FeatureMap]
) -> tuple[list[FeatureMap], Tree]:
    """Run the levels that `stack` contains.

    Args:
        column: The module.
        stack: The stacked variables of consecutive columns.
        x: The result of `run_shared_stem`.
        laterals: The feature maps of the column before the stack's first, or none.

    Returns:
        The `laterals` for the next stack; and each column's pooled features, or None if the
        stack lacks the last level.
    """
    level_count, column_count = column.architecture.level_count, len(jax.tree.leaves(stack)[0])
    x = jnp.broadcast_to(x, (column_count, *x.shape))
    if "stem" in stack["params"]:
        x = _map_columns(functools.partial(column.apply, method="run_stem"), stack, x)
    maps = []
    for index in range(sum(name in stack["params"] for name in _list_levels(level_count))):
        has_lateral = laterals and index
        lateral = jnp.concatenate([laterals[index - 1][None], x[:-1]]) if has_lateral else None
        run_level = functools.partial(column.apply, index=index, method="run_level")
        maps.append(x := _map_columns(run_level, stack, x, lateral))
    next_laterals = [level[-1] for level in maps[: level_count - 1]]
    if len(maps) < level_count:
        return next_laterals, None
    return next_laterals, jax.vmap(pool_column_features, out_axes=1)(maps)


def build_program(
    column: Column, columns: Sequence[Tree], first_task: int, lateral: bool
) -> Program:
    """Return the forward pass of `columns[first_task:]`.

    Args:
        column: The module, with the execution configuration.
        columns: The variables of every column.
        first_task: The index of the first column whose outputs are required.
        lateral: Whether the columns have lateral connections.
    """
    architecture, execution, columns = column.architecture, column.execution, list(columns)
    for index in {0, *range(max(first_task - architecture.level_count + 1, 0), len(columns))}:
        columns[index] = _precompute_column(column, columns[index], columns[0])
    params = _arrange_stacks(column, columns, first_task, lateral)
    # Each stack is a separate call, so that adding a column does not recompile the others.
    run_stem = execution.compile(bind(run_shared_stem, column))
    run_columns = execution.compile(bind(run_stack, column))
    join_stacks = execution.compile(_join_stacks)

    def apply(params: Tree, images: UInt8[Array, "batch h w 3"]) -> Outputs:
        x, results = run_stem(params["stem"], images), []
        laterals: list[FeatureMap] = []
        for stack in (*params["predecessors"], *params["stacks"]):
            laterals, result = run_columns(stack, x, laterals if lateral else [])
            results.append(result)
        return join_stacks(params["classifiers"], results[len(params["predecessors"]) :])

    batch_size = select_batch_size(architecture.image_size, execution)
    return Program(execution.device_group.replicate(params), apply, batch_size)


def _arrange_stacks(
    column: Column, columns: Sequence[Tree], first_task: int, lateral: bool
) -> Tree:
    layer_names, required = _list_levels(column.architecture.level_count), columns[first_task:]
    params = select_stem_and_predecessors(
        column.architecture, columns[:first_task] if lateral else []
    )
    groups = []
    if not lateral:
        layer_names.append("stem")
    elif first_task == 0:
        # The first column has no lateral weights, so it cannot be stacked with the others.
        params["stem"], groups = _select_layers(required[0], ["stem"]), [required[:1]]
    groups += split_batches(required[len(groups) :], get_stack_size(column.execution))
    return {
        **params,
        "stacks": [_stack_columns(group, layer_names) for group in groups],
        "classifiers": [variables["params"]["classifier"] for variables in required],
    }


def _join_stacks(classifiers: list[Tree], results: list[Tree]) -> Outputs:
    features, pooled = (jnp.concatenate(parts, axis=1) for parts in zip(*results, strict=True))
    with jax.default_matmul_precision("highest"):
        logits = [apply_linear(layer, features[:, i]) for i, layer in enumerate(classifiers)]
    return {
        "logits": jnp.concatenate(logits, axis=1),
        "task_features": normalize_rows(features),
        "column_features": pooled.reshape(pooled.shape[0], -1),
    }


def _precompute_column(column: Column, variables: Tree, first_variables: Tree) -> Tree:
    # With a stem and without lateral weights, all columns share one compilation.
    completed = {name: {**first_variables[name], **variables[name]} for name in variables}
    layers = _select_layers(completed, ["stem", *_list_levels(column.architecture.level_count)])
    layers["params"] = {
        name: {key: value for key, value in layer.items() if key != "merge"}
        for name, layer in layers["params"].items()
    }
    precompute = column.execution.single_device.compile(bind(_compute_precomputed, column))
    return {**variables, **precompute(layers)}


def _compute_precomputed(column: Column, variables: Tree) -> Tree:
    def run_levels(module: Column, x: FeatureMap) -> FeatureMap:
        return functools.reduce(lambda x, level: level(x, None), module.level, module.stem(x))

    size = column.architecture.image_size
    dummy_input = jnp.zeros((1, size, size, 3))
    return column.apply(variables, dummy_input, method=run_levels, mutable=[PRECOMPUTED])[1]


def _map_columns(function: Callable[..., Any], *stacked: Tree) -> Float[Array, "columns ..."]:
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return jax.vmap(function)(*stacked)
    return function(*jax.tree.map(lambda leaf: leaf[0], stacked))[None]


def _list_levels(depth: int) -> list[str]:
    return [f"level_{index}" for index in range(depth)]


def _select_layers(variables: Tree, names: Sequence[str]) -> Tree:
    return {key: {name: layers[name] for name in names} for key, layers in variables.items()}


def _stack_columns(columns: Sequence[Tree], layer_names: Sequence[str]) -> Tree:
    selected = (_select_layers(variables, layer_names) for variables in columns)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *selected)

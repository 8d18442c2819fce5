"""Inference with frozen heads, which are stacked and run under `vmap`."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxinc.core.outputs import Outputs, normalize_rows
from jaxinc.data.batching import split_batches
from jaxinc.nn.layers.common import PRECOMPUTED
from jaxinc.nn.layers.head import Head
from jaxinc.nn.types import FeatureMap
from jaxinc.runtime.execution import Program
from jaxinc.training.linear import resize_linear
from jaxinc.utils.functional import bind
from jaxinc.utils.types import Tree

_HEADS_PER_STACK = 5
# Stacked just before their output axis, the kernels form one wide matrix without a copy.
_STACK_AXIS = -2


def build_program(
    head: Head, heads: Sequence[Tree], task_sizes: tuple[int, ...], map_shape: tuple[int, ...]
) -> Program:
    """Return the forward pass of several heads.

    Args:
        head: The module, with the largest class count and the execution configuration.
        heads: Each head's variables.
        task_sizes: Each head's class count.
        map_shape: The shape of one image's feature map.
    """
    execution = head.execution
    precompute = execution.single_device.compile(bind(_precompute_stack, head, map_shape))
    stacks = [
        precompute(_stack_heads(group, head.class_count))
        for group in split_batches(heads, _HEADS_PER_STACK)
    ]
    # Each stack is a separate call, so that adding a head does not recompile the others.
    run_stack = execution.compile(bind(_run_stack, head))
    join_stacks = execution.compile(bind(_join_stacks, task_sizes))

    def apply(stacks: list[Tree], maps: FeatureMap) -> Outputs:
        return join_stacks([run_stack(stack, maps) for stack in stacks])

    batch_size = 32 if execution.optimize_for_cpu else 256
    return Program(execution.device_group.replicate(stacks), apply, batch_size)


def _stack_heads(heads: Sequence[Tree], class_count: int) -> Tree:
    def pad_classifier(variables: Tree) -> Tree:
        classifier = resize_linear(variables["params"]["classifier"], class_count)
        return {**variables, "params": {**variables["params"], "classifier": classifier}}

    return jax.tree.map(lambda *x: np.stack(x, _STACK_AXIS), *map(pad_classifier, heads))


def _precompute_stack(head: Head, map_shape: tuple[int, ...], stack: Tree) -> Tree:
    def precompute(variables: Tree) -> Tree:
        _, precomputed = head.apply(variables, jnp.zeros((1, *map_shape)), mutable=[PRECOMPUTED])
        # The precomputed kernel replaces the original, which is most of a head's size.
        params = {name: layer for name, layer in variables["params"].items() if name != "conv"}
        return {**variables, **precomputed, "params": params}

    return jax.vmap(precompute, _STACK_AXIS, _STACK_AXIS)(stack)


def _run_stack(head: Head, stack: Tree, maps: FeatureMap) -> Tree:
    return jax.vmap(head.apply, in_axes=(_STACK_AXIS, None), out_axes=1)(stack, maps)


def _join_stacks(task_sizes: tuple[int, ...], results: list[Tree]) -> Outputs:
    logits, features, confidence = (jnp.concatenate(x, axis=1) for x in zip(*results, strict=True))
    real_logits = [logits[:, index, :size] for index, size in enumerate(task_sizes)]
    return {
        "logits": jnp.concatenate(real_logits, axis=1),
        "task_features": normalize_rows(features),
        "confidence": confidence,
    }

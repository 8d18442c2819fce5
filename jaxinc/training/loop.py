"""The training loop, which is the only code that takes gradients."""

import functools
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int, Key, UInt32

from jaxinc.data import batching, streams
from jaxinc.runtime import devices, processes
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.training.optimizers import build_optimizer
from jaxinc.training.phase import BatchTransform, LossFunction, TrainingPhase
from jaxinc.training.snapshots import Snapshots
from jaxinc.utils import hashing, progress
from jaxinc.utils.errors import InputError, JaxincError
from jaxinc.utils.types import Tree

_MAX_STEPS_PER_CALL, _MAX_EXAMPLES_PER_CALL = 16, 512
# Epochs are grouped until at most this fraction of their steps is padding.
_MAX_PADDING_FRACTION = 0.02
_MAX_CACHED_STEPS = 64
# The parts of a function's `repr` that may differ when a run resumes: addresses and devices.
_VOLATILE_REPR_PATTERN = re.compile(r" at 0x[0-9a-fA-F]+|ExecutionConfig\(.*?\)")


class _Steps(NamedTuple):
    indices: Int[np.ndarray, "steps batch"]
    seeds: UInt32[np.ndarray, "steps batch 2"]
    learning_rates: Float[np.ndarray, " steps"]  # negative for a padding step


def fit(
    phase: TrainingPhase,
    variables: Tree,
    frozen: Tree,
    examples: Tree,
    key: Key[Array, ""],
    execution: ExecutionConfig,
    snapshots: Snapshots | None = None,
) -> Tree:
    """Run one training phase.

    Args:
        phase: The loss, optimizer and sampler.
        variables: A dict of collections, of which the optimizer updates "params".
        frozen: Arrays that the loss function and the transform only read.
        examples: A tree of arrays or image streams with equally many rows.
        key: Determines the batches and every example's random key.
        execution: The execution configuration.
        snapshots: Where to save progress, so that the same call resumes after a crash.

    Returns:
        The trained variables, as host arrays.

    Raises:
        InputError: If the phase's sampler does not fit `examples`, or its `learning_rate_scales`
            has a name that is not in `variables["params"]`.
        JaxincError: If a variable becomes NaN or infinite.
    """
    if not isinstance(variables, Mapping) or "params" not in variables:
        names = list(variables) if isinstance(variables, Mapping) else type(variables).__name__
        raise InputError(f'variables must be a dict with a "params" entry; got {names}.')
    recipe, example_count = phase.recipe, len(jax.tree.leaves(examples)[0])
    group = devices.select_device_group(recipe.batch_size, execution.device_count)
    scales = tuple(sorted(phase.learning_rate_scales.items()))
    optimizer_settings = recipe.optimizer, recipe.momentum, recipe.weight_decay, scales
    init_optimizer, run_steps = _compile_steps(
        phase.loss_fn, phase.transform, optimizer_settings, group
    )
    # A copy, since `run_steps` donates its input.
    carry = jax.tree.map(np.array, (variables, init_optimizer(variables["params"])))
    saved_epoch = 0
    if snapshots:
        phase_id = _compute_phase_id(phase, variables, frozen, examples, key, execution)
        saved_epoch, carry = snapshots.load_latest(phase_id, carry)
    carry, frozen = group.replicate((carry, frozen))

    examples = batching.move_to_accelerator(examples, execution)
    is_on_device = isinstance(jax.tree.leaves(examples)[0], jax.Array)
    step_count = phase.count_steps(example_count)
    steps_per_epoch = phase.count_steps_per_epoch(example_count)
    shard_size = recipe.batch_size // (group.device_count * group.process_count)
    steps_per_call = _select_steps_per_call(shard_size, execution)
    plan = _plan_calls(phase, example_count, key, steps_per_epoch, steps_per_call, saved_epoch)
    saved_time, loss = time.monotonic(), None
    with progress.create_progress_bar("training", step_count, "step") as bar:
        bar.update(min(saved_epoch * steps_per_epoch, step_count))
        for epoch, calls in plan:
            indices = [group.select_local_rows(steps.indices) for steps in calls]
            for steps, batch in zip(calls, streams.load_batches(examples, indices), strict=True):
                # The host loads the next batch during a call, and then waits.
                if not is_on_device:
                    jax.block_until_ready(loss)
                batch = group.shard((batch, group.select_local_rows(steps.seeds)))
                carry, loss = run_steps(carry, frozen, batch, group.replicate(steps.learning_rates))
                bar.update(int((steps.learning_rates >= 0).sum()))
            # A long phase also saves its result, from which the next phase's snapshot ID follows.
            ends_long_phase = saved_epoch and epoch * steps_per_epoch >= step_count
            if snapshots and (
                ends_long_phase or time.monotonic() - saved_time >= snapshots.interval_seconds
            ):
                snapshots.save(phase_id, epoch, group.unreplicate(carry))
                saved_epoch, saved_time = epoch, time.monotonic()

    # Processes that each trained on the whole batch may differ by rounding.
    trained = processes.broadcast_from_primary(group.unreplicate(carry[0]))
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trained)):
        raise JaxincError(f"Training diverged. Use a learning_rate below {recipe.learning_rate}.")
    return trained


def create_host_generator(key: Key[Array, ""]) -> np.random.Generator:
    """Return a NumPy generator seeded from a JAX key."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def _compute_phase_id(
    phase: TrainingPhase,
    variables: Tree,
    frozen: Tree,
    examples: Tree,
    key: Key[Array, ""],
    execution: ExecutionConfig,
) -> str:
    """Hash the inputs of `fit`, so that a snapshot resumes only the phase that wrote it."""
    settings = _VOLATILE_REPR_PATTERN.sub("", repr(phase)), execution.matmul_dtype
    # A sampler's `repr` abbreviates long arrays, so its first epoch is hashed too.
    example_count = len(jax.tree.leaves(examples)[0])
    step_count = phase.count_steps_per_epoch(example_count)
    indices = phase.sample_epoch(create_host_generator(key), example_count, step_count)
    samples = streams.replace_streams_with_samples(examples)
    return hashing.hash_tree(
        [settings, indices, variables, frozen, samples, jax.random.key_data(key)]
    )


def _select_steps_per_call(shard_size: int, execution: ExecutionConfig) -> int:
    """A scan hides an accelerator's dispatch latency. On a CPU, it slows gradients down."""
    if execution.optimize_for_cpu:
        return 1
    return min(max(_MAX_EXAMPLES_PER_CALL // shard_size, 1), _MAX_STEPS_PER_CALL)


def _plan_calls(
    phase: TrainingPhase,
    example_count: int,
    key: Key[Array, ""],
    steps_per_epoch: int,
    steps_per_call: int,
    skipped_epochs: int,
) -> Iterator[tuple[int, list[_Steps]]]:
    """Yield each group of epochs as its last epoch's number, and the steps of each call."""
    generator, pending = create_host_generator(key), []
    epochs = batching.split_batches(phase.compute_learning_rates(example_count), steps_per_epoch)
    for epoch, rates in enumerate(epochs, 1):
        indices = phase.sample_epoch(generator, example_count, len(rates))
        seeds = generator.integers(2**32, size=(*indices.shape, 2), dtype=np.uint32)
        if epoch <= skipped_epochs:
            continue
        pending.append(_Steps(indices, seeds, rates))
        pending_count = sum(len(steps.learning_rates) for steps in pending)
        padding = np.zeros(-pending_count % steps_per_call, int)
        if len(padding) > _MAX_PADDING_FRACTION * pending_count and epoch < len(epochs):
            continue
        pending.append(_Steps(indices[padding], seeds[padding], (padding - 1).astype(np.float32)))
        fields = batching.concatenate_rows(pending)
        by_call = (batching.split_batches(field, steps_per_call) for field in fields)
        yield epoch, list(map(_Steps, *by_call))
        pending = []


@functools.lru_cache(_MAX_CACHED_STEPS)
def _compile_steps(
    loss_fn: LossFunction,
    transform: BatchTransform | None,
    optimizer_settings: tuple[Any, ...],
    group: devices.DeviceGroup,
) -> tuple[Any, Any]:
    # Learning rates are arguments, so tasks of any length share one compilation.
    optimizer = build_optimizer(*optimizer_settings)

    def run_step(
        frozen: Tree, carry: Tree, inputs: tuple[Tree, Key[Array, " batch"], Float[Array, ""]]
    ) -> tuple[Tree, Float[Array, ""]]:
        (variables, optimizer_state), (batch, keys, learning_rate) = carry, inputs

        def compute_loss(params: Tree) -> tuple[Float[Array, ""], Tree]:
            result = loss_fn({**variables, "params": params}, frozen, batch, keys, group.axis_name)
            if not isinstance(result, tuple):
                raise InputError("loss_fn must return (loss, updated collections), or (loss, {}).")
            return result

        params = variables["params"]
        (loss, collections), gradients = jax.value_and_grad(compute_loss, has_aux=True)(params)
        gradients = devices.average_across_devices(gradients, group.axis_name)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
        params = optax.apply_updates(params, optax.tree.scale(learning_rate, updates))
        return ({**variables, **collections, "params": params}, optimizer_state), loss

    def run_steps(
        carry: Tree,
        frozen: Tree,
        examples_and_seeds: tuple[Tree, UInt32[Array, "examples 2"]],
        learning_rates: Float[Array, " steps"],
    ) -> tuple[Tree, Float[Array, "..."]]:
        examples, seeds = examples_and_seeds
        keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
        if transform:
            examples = jax.lax.stop_gradient(transform(frozen, examples, keys))
        if (step_count := len(learning_rates)) == 1:
            return run_step(frozen, carry, (examples, keys, learning_rates[0]))

        def run_unless_padding(carry: Tree, inputs: Tree) -> tuple[Tree, Float[Array, ""]]:
            updated, loss = run_step(frozen, carry, inputs)
            return optax.tree.where(inputs[-1] >= 0, updated, carry), loss

        by_step = jax.tree.map(lambda x: x.reshape(step_count, -1, *x.shape[1:]), (examples, keys))
        return jax.lax.scan(run_unless_padding, carry, (*by_step, learning_rates))

    return jax.jit(optimizer.init), group.compile(run_steps, donate_argnums=(0,))

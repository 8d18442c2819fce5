"""Saving and restoring states. docs/checkpoints.md describes the format."""

import contextlib
import dataclasses
import itertools
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import filelock

from jaxinc.checkpoint import manifest
from jaxinc.checkpoint.manifest import Manifest, Step
from jaxinc.core.method import Method, require_matching_state, require_registered
from jaxinc.core.state import State
from jaxinc.nn.backbones.loading import CustomBackbone
from jaxinc.runtime import processes
from jaxinc.storage import json_io, orbax_io, paths
from jaxinc.storage.paths import MANIFEST_FILE
from jaxinc.utils import hashing
from jaxinc.utils.errors import CheckpointError
from jaxinc.utils.types import Tree


def save(
    folder: str | os.PathLike[str], method: Method, state: State, *, replace: bool = False
) -> None:
    """Add `state` to a checkpoint atomically. A failed save leaves the saved states unchanged.

    Args:
        folder: The checkpoint directory: new, empty, or with other states of the same model.
        method: The method of `state`. Its learner and readouts must be registered.
        state: The state to save.
        replace: Whether to delete all previously saved states, as is required after `forget`.

    Raises:
        CheckpointError: If `folder` contains unrelated files or another model, or a write fails.
        InputError: If `state` belongs to another method, or a part of `method` is unregistered.

    Example:
        >>> import tempfile, jaxinc
        >>> method = jaxinc.recipes.finetune("resnet20")
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     jaxinc.save(directory, method, jaxinc.init(method))
        ...     restored_method, state = jaxinc.restore(directory)
        >>> restored_method == method, restored_method.name
        (True, 'finetune')
    """
    directory = Path(folder).expanduser().absolute()
    processes.run_on_primary(lambda: write_state(directory, method, state, replace=replace))


def restore(
    folder: str | os.PathLike[str],
    task: int | None = None,
    *,
    weights_dir: str | os.PathLike[str] | None = None,
    backbone: CustomBackbone | None = None,
) -> tuple[Method, State]:
    """Load a saved state, and verify its hashes. No module that the checkpoint names is imported.

    Args:
        folder: The checkpoint directory.
        task: The task count of the state to load. The default is the largest.
        weights_dir: The directory of the backbone's weights. The default is the stored directory
            if it exists. Otherwise, the weights are downloaded.
        backbone: The module and weights, if the method's backbone is "custom".

    Returns:
        The method and the state.

    Raises:
        CheckpointError: If the checkpoint is missing or damaged, has no state for `task`, requires
            a plugin that is not loaded or a newer version, or was trained on other weights.
        InputError: If the backbone's weights cannot be loaded.
    """
    directory = Path(folder).expanduser().absolute()
    if not (directory / MANIFEST_FILE).is_file():
        raise CheckpointError(
            f"{directory} has no {MANIFEST_FILE}, so it is not a complete checkpoint. An "
            "experiment stores its checkpoint in WORKDIR/checkpoint."
        )
    while True:  # A concurrent writer may replace the manifest.
        stored = manifest.read_manifest(directory)
        step = _select_step(directory, stored, task)
        initial_state = _load_initial_state(directory, stored, weights_dir, backbone)
        if (parts := read_parts(directory, stored, step)) is not None:
            return stored.method, manifest.assemble_state(initial_state, step, parts)


@contextlib.contextmanager
def lock_for_writing(directory: Path) -> Iterator[None]:
    """Acquire the reentrant write lock of a checkpoint, and delete orphaned parts on release.

    Raises:
        CheckpointError: If `directory` contains files but no manifest.
    """
    if not (directory / MANIFEST_FILE).exists() and json_io.contains_visible_files(directory):
        raise CheckpointError(
            f"{directory} contains files but no {MANIFEST_FILE}. Choose a new or empty directory."
        )
    directory.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(directory / ".lock", is_singleton=True):
        try:
            yield
        except BaseException:
            # A cleanup error must not replace the original error.
            with contextlib.suppress(OSError, CheckpointError):
                _delete_orphaned_parts(directory)
            raise
        _delete_orphaned_parts(directory)


def write_state(
    directory: Path, method: Method, state: State, *, replace: bool, keeps_history: bool = True
) -> None:
    """Do the work of `save` in the calling process, and store `keeps_history` in the manifest."""
    require_matching_state(method, state)
    require_registered(method)
    parts = manifest.split_state(state)
    task_digests = {f"tasks/{number}": task.digest for number, task in enumerate(state.tasks, 1)}
    digests = {
        name: task_digests.get(name) or hashing.hash_tree(part) for name, part in parts.items()
    }
    class_names = tuple(task.class_names for task in state.tasks)
    step = Step(class_names, digests, state.lineage, dict(state.image_index), state.bit_depth)
    header = manifest.create_manifest(method, state, keeps_history)
    write_step(directory, header, step, parts, replace=replace)


def write_step(
    directory: Path, header: Manifest, step: Step, parts: Mapping[str, Tree], *, replace: bool
) -> None:
    """Write and verify the parts of a step, then commit them by replacing the manifest.

    Args:
        directory: The checkpoint directory.
        header: The manifest's fields, of which the steps and their parts are ignored.
        step: The step to add.
        parts: The arrays of each of `step.parts`, by name.
        replace: Whether to delete all other steps.

    Raises:
        CheckpointError: If `directory` contains unrelated files or another model, or a write fails.
    """
    with lock_for_writing(directory):
        old = manifest.read_manifest(directory) if (directory / MANIFEST_FILE).exists() else None
        if old is None or not old.steps:
            # Written before any part, so parts without a manifest mean damage, never a crash.
            old = dataclasses.replace(header, steps={}, part_paths={}, part_bytes={})
            manifest.write_manifest(directory, old)
        _require_same_model(directory, old, header, step, replace)
        steps = {**({} if replace else old.steps), len(step.tasks): step}
        part_paths, part_bytes = dict(old.part_paths), dict(old.part_bytes)
        for name, digest in step.parts.items():
            # With `replace`, no earlier step remains as a fallback, so reused parts are verified.
            if digest not in part_paths or (
                replace and not orbax_io.is_intact(directory / part_paths[digest], digest)
            ):
                part_paths[digest] = _choose_part_path(name, len(step.tasks), part_paths.values())
                # The manifest does not list this path, so anything there is from a crash.
                orbax_io.write_tree(directory / part_paths[digest], parts[name])
                part_bytes[digest] = paths.measure_array_bytes(directory / part_paths[digest])
        digests = [digest for saved_step in steps.values() for digest in saved_step.parts.values()]
        new = dataclasses.replace(
            header,
            method_name=header.method.name or old.method_name,
            steps=steps,
            part_paths={digest: part_paths[digest] for digest in digests},
            part_bytes={digest: part_bytes[digest] for digest in digests if digest in part_bytes},
        )
        if new != old:
            manifest.write_manifest(directory, new)


def read_parts(directory: Path, stored: Manifest, step: Step) -> dict[str, Tree] | None:
    """Return the parts of `step` by name, or None if a concurrent writer has replaced `stored`.

    Readers acquire no lock, since `directory` may be read-only.

    Raises:
        CheckpointError: If a part is damaged or missing.
    """
    try:
        return {
            name: orbax_io.read_tree(directory / stored.part_paths[digest], digest)
            for name, digest in step.parts.items()
        }
    except CheckpointError:
        if manifest.read_manifest(directory) == stored:
            raise
        return None


def _select_step(directory: Path, stored: Manifest, task_count: int | None) -> Step:
    if task_count is None:
        return stored.steps[max(stored.steps)] if stored.steps else Step((), {}, ())
    if task_count not in stored.steps:
        saved_counts = ", ".join(str(count) for count in sorted(stored.steps) if count) or "none"
        raise CheckpointError(
            f"{directory} has no checkpoint after task {task_count}. Saved tasks: {saved_counts}."
        )
    return stored.steps[task_count]


def _load_initial_state(
    directory: Path,
    stored: Manifest,
    weights_dir: str | os.PathLike[str] | None,
    custom_backbone: CustomBackbone | None,
) -> State:
    weights_dir = weights_dir or paths.get_existing_path(stored.weights_dir)
    backbone = stored.method.learner.load_backbone(weights_dir, custom_backbone)
    # A model that stores no normalization was trained with the default, regardless of any config.
    if backbone and stored.normalization:
        backbone = backbone.load_normalization(stored.normalization)
    state = State(stored.method, backbone)
    if state.backbone_digest != stored.backbone_digest:
        fix = (
            "Pass the original variables and preprocessing."
            if custom_backbone
            else "Pass their directory as weights_dir (--weights_dir), or omit that if they were "
            "downloaded."
        )
        raise CheckpointError(
            f"{directory} was trained on other {stored.backbone_name} weights than those loaded, "
            f"or with another mean and std. {fix}"
        )
    return state


def _require_same_model(
    directory: Path, old: Manifest, new: Manifest, step: Step, replace: bool
) -> None:
    if (old.method, old.backbone_digest) != (new.method, new.backbone_digest):
        raise CheckpointError(
            f"{directory} contains another model, with a different method or backbone weights. "
            "Save to a new directory."
        )
    if not replace and not all(map(step.has_same_lineage, old.steps.values())):
        raise CheckpointError(
            f"{directory} contains another model, or classes that this state has forgotten. Save "
            "to a new directory, or pass replace=True to delete the saved states."
        )


def _choose_part_path(part_name: str, task_count: int, used_paths: Collection[str]) -> str:
    """Return an unused relative path, such as tasks/3, shared/3 or shared/3-1."""
    stem = (
        part_name if part_name.startswith("tasks/") else f"{part_name.split('/')[0]}/{task_count}"
    )
    candidates = (f"{stem}-{number}" if number else stem for number in itertools.count())
    excluded_paths = set(used_paths)
    return next(path for path in candidates if path not in excluded_paths)


def _delete_orphaned_parts(directory: Path) -> None:
    """Delete replaced parts, and the remains of interrupted writes."""
    if not (directory / MANIFEST_FILE).exists():
        return
    # Validated before any deletion: a newer version may list its parts under other keys.
    listed_paths = set(manifest.read_manifest(directory).part_paths.values())
    json_io.get_temporary_path(directory / MANIFEST_FILE).unlink(missing_ok=True)
    for relative_path in set(paths.list_part_paths(directory)) - listed_paths:
        if (part_directory := directory / relative_path).is_symlink():
            part_directory.unlink()  # Its target may belong to another checkpoint.
        else:
            shutil.rmtree(part_directory)

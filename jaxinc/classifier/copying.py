"""Copying a model, or the newest state of a run, into an independent model."""

import dataclasses
import os
from pathlib import Path

from jaxinc.checkpoint import manifest, saving
from jaxinc.storage import model_info
from jaxinc.utils.errors import CheckpointError, InputError


def copy_model(source: Path, destination: Path) -> tuple[str, ...]:
    """Copy the newest state's arrays, and verify their hashes. No backbone is loaded.

    Args:
        source: A model directory, or an experiment's work directory.
        destination: A new or empty directory outside `source`.

    Returns:
        Any warnings.

    Raises:
        CheckpointError: If `source` is missing or damaged, or `destination` is not empty.
        InputError: If `destination` is inside `source`.
    """
    model_info.require_model(source)
    if Path(os.path.realpath(destination)).is_relative_to(os.path.realpath(source)):
        raise InputError(f"{destination} is inside {source}. Choose a directory outside it.")
    _require_no_model(destination)
    checkpoint_directory, parts = model_info.get_checkpoint_directory(source), None
    while parts is None:  # A concurrent writer may replace the manifest.
        stored = manifest.read_manifest(checkpoint_directory)
        step = stored.steps[max(stored.steps)]
        parts = saving.read_parts(checkpoint_directory, stored, step)
    with saving.lock_for_writing(destination):
        _require_no_model(destination)
        header = dataclasses.replace(stored, keeps_history=False)
        saving.write_step(destination, header, step, parts, replace=True)
    if all(entry.has_all_hashes for entry in step.image_index.values()):
        return ()
    return (
        f"{source} was stored without image hashes, so learn and evaluate cannot recognise its "
        "training images. Do not learn those again.",
    )


def _require_no_model(destination: Path) -> None:
    if model_info.contains_model(destination):
        raise CheckpointError(f"{destination} is a model already. Choose a new or empty directory.")

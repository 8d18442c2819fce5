"""Detecting and describing a model from its manifest, without JAX, pydantic or its plugins."""

import dataclasses
import json
import shlex
from pathlib import Path
from typing import Any

from jaxinc.storage import json_io, migrations, paths
from jaxinc.storage.paths import CHECKPOINT_DIRECTORY, MANIFEST_FILE, RUN_FILE
from jaxinc.utils.errors import CheckpointError


@dataclasses.dataclass(frozen=True)
class Info:
    """A summary of a stored model.

    Attributes:
        method: The name of the recipe, or the learner's kind for a method built without one.
        backbone: The name of the backbone.
        image_size: The side of the backbone's square input, in pixels.
        readouts: The names of the readouts. The first is the default.
        exemplars_per_class: A count, or "all". It is 0 with no memory or with a total budget.
        stored_bytes: The size of the checkpoint directory.
        classes: The image count of each class, by name. None if it was not recorded.
        memory: The total exemplar budget, or 0 if there is none.
        bit_depth: The significant bits of 16-bit image files that declare none, if specified.
    """

    method: str
    backbone: str
    image_size: int
    readouts: tuple[str, ...]
    exemplars_per_class: int | str
    stored_bytes: int
    classes: dict[str, int | None]
    memory: int = 0
    bit_depth: int | None = None


def get_checkpoint_directory(directory: Path) -> Path:
    """Return the checkpoint in an experiment's work directory, or otherwise `directory` itself."""
    is_run = (directory / RUN_FILE).is_file() and not (directory / MANIFEST_FILE).exists()
    return directory / CHECKPOINT_DIRECTORY if is_run else directory


def contains_model(directory: Path) -> bool:
    """Return True if `directory` contains a model, and False if a model can be created there.

    Raises:
        CheckpointError: If neither is the case: it has unrelated files, or parts but no manifest.
    """
    checkpoint_directory = get_checkpoint_directory(directory)
    is_run = checkpoint_directory != directory
    if (manifest_file := checkpoint_directory / MANIFEST_FILE).is_file():
        try:
            content = dict(json.loads(manifest_file.read_bytes()))
        except (ValueError, TypeError, RecursionError):
            return True  # `json_io.read_json` then reports the damage.
        # Other programs also write a manifest.json. A model has no steps if its first save failed.
        if "backbone_digest" in content and (content.get("steps") or not is_run):
            return content.get("steps") != {}
    if not manifest_file.exists() and paths.list_part_paths(checkpoint_directory):
        raise CheckpointError(
            f"{manifest_file} is missing, although {checkpoint_directory} contains a model's "
            "arrays. Restore that file from a backup, or start again in a new directory."
        )
    if directory.is_file() or is_run or json_io.contains_visible_files(directory):
        raise CheckpointError(
            f"{directory} is not a jaxinc model, and was not modified. The model directory is a "
            "command's first argument; for a new model, specify a new or empty directory."
        )
    return False


def require_model(directory: Path) -> None:
    """Raise `CheckpointError` unless `directory` contains a model."""
    if not contains_model(directory):
        raise CheckpointError(
            f"There is no model at {directory}. Check the path, or create the model with learn."
        )


def reject_run_directory(directory: Path) -> None:
    """Raise `CheckpointError` if `directory` is an experiment's work directory or checkpoint."""
    checkpoint_directory = get_checkpoint_directory(directory)
    # `contains_model` rejects a directory with another program's run.json.
    if paths.is_run_checkpoint(checkpoint_directory) and (
        checkpoint_directory == directory or contains_model(directory)
    ):
        raise CheckpointError(
            f"{directory} belongs to an experiment, which could not resume after a change. Create "
            f"an independent model first: jaxinc copy {shlex.quote(str(directory))} MODEL"
        )


def read_info(directory: Path) -> Info:
    """Describe the newest state of a model.

    Args:
        directory: A model directory, or an experiment's work directory.

    Raises:
        CheckpointError: If there is no model, its manifest is damaged or too new, or any array
            files are missing. The arrays' hashes are not verified.
    """
    require_model(directory)
    checkpoint_directory = get_checkpoint_directory(directory)
    with json_io.translate_schema_errors(checkpoint_directory / MANIFEST_FILE):
        manifest = _read_manifest_of_complete_model(checkpoint_directory)
        step, memory = _get_newest_step(manifest), manifest["method"]["memory"] or {}
        per_class = memory.get("per_class", 0)
        return Info(
            method=manifest["method_name"],
            backbone=manifest["backbone_name"],
            image_size=manifest["image_size"],
            readouts=tuple(manifest["readout_names"]),
            exemplars_per_class="all" if per_class is None else per_class,
            stored_bytes=paths.measure_directory_bytes(checkpoint_directory),
            classes={name: step["ledger"][name]["images"] for name in sorted(step["ledger"])},
            memory=memory.get("total", 0),
            bit_depth=step.get("bit_depth"),
        )


def _get_newest_step(manifest: dict[str, Any]) -> dict[str, Any]:
    return manifest["steps"][max(manifest["steps"], key=int)]


def _read_manifest_of_complete_model(checkpoint_directory: Path) -> dict[str, Any]:
    """Return the upgraded manifest, after checking that the newest state's files exist."""
    file = checkpoint_directory / MANIFEST_FILE
    while True:
        manifest = migrations.upgrade_manifest(stored := json_io.read_json(file))
        part_directories = {
            digest: checkpoint_directory / manifest["folders"][digest]
            for digest in _get_newest_step(manifest)["parts"].values()
        }
        incomplete_parts = [
            part_directory
            for digest, part_directory in part_directories.items()
            if not _is_complete(part_directory, manifest.get("part_bytes", {}).get(digest))
        ]
        if not incomplete_parts:
            return manifest
        if json_io.read_json(file) == stored:  # Otherwise, a concurrent writer replaced the part.
            raise CheckpointError(
                f"{incomplete_parts[0]} is damaged or missing. Restore it from a backup, or start "
                "again in a new directory."
            )


def _is_complete(part_directory: Path, expected_bytes: int | None) -> bool:
    if expected_bytes is None:  # Formats 1 to 3 record no size, and store their arrays in OCDBT.
        has_arrays = paths.measure_directory_bytes(part_directory / "ocdbt.process_0" / "d") > 0
    else:
        has_arrays = paths.measure_array_bytes(part_directory) >= expected_bytes
    return has_arrays and (part_directory / "_METADATA").is_file()

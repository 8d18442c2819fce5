"""A checkpoint's manifest, and the split of a state into the parts that the manifest lists."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from flax import traverse_util

from jaxinc.core.image_index import ClassImages
from jaxinc.core.method import Method
from jaxinc.core.state import BLOCKS_KEY, LearnedTask, State
from jaxinc.nn.backbones.weights import Normalization
from jaxinc.storage import json_io, migrations, paths
from jaxinc.utils.config import stored_as
from jaxinc.utils.types import Tree


@dataclasses.dataclass(frozen=True)
class Step:
    """One saved state.

    Attributes:
        tasks: The class names of each task.
        parts: The digest of each part, by part name.
        lineage: `State.lineage`.
        image_index: `State.image_index`.
        bit_depth: `State.bit_depth`.
    """

    tasks: tuple[tuple[str, ...], ...]
    parts: dict[str, str]
    lineage: tuple[str, ...]
    image_index: Annotated[dict[str, ClassImages], stored_as("ledger")] = dataclasses.field(
        default_factory=dict
    )
    bit_depth: int | None = None

    def has_same_lineage(self, other: "Step") -> bool:
        """Return whether the steps are equal, or further learning led from either to the other."""
        if len(self.tasks) == len(other.tasks) and self.parts != other.parts:
            return False
        pairs = [
            *zip(self.tasks, other.tasks, strict=False),
            *zip(self.lineage, other.lineage, strict=False),
        ]
        return all(first == second for first, second in pairs)


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of manifest.json.

    The names and `image_size` duplicate `method`, so that they can be read without its plugin.

    Attributes:
        method: The method of all steps.
        method_name: `Method.name`, or the learner's kind if that is None.
        readout_names: The name of each readout.
        backbone_name: The name of the learner's backbone.
        image_size: The side of the backbone's input, in pixels.
        backbone_digest: `State.backbone_digest`.
        steps: The saved states, by task count.
        part_paths: The relative path of each part, by digest. Steps share identical parts.
        weights_dir: The most recent directory of the weights, unless they were downloaded.
        normalization: `LoadedBackbone.normalization`.
        part_bytes: The size of each part when it was saved, by digest. Empty in formats 1 to 3.
        keeps_history: False if a `Classifier` replaces the state at each update.
    """

    method: Method
    method_name: str
    readout_names: tuple[str, ...]
    backbone_name: str
    image_size: int
    backbone_digest: str
    steps: dict[int, Step] = dataclasses.field(default_factory=dict)
    part_paths: Annotated[dict[str, str], stored_as("folders")] = dataclasses.field(
        default_factory=dict
    )
    weights_dir: str | None = None
    normalization: Normalization | None = None
    part_bytes: dict[str, int] = dataclasses.field(default_factory=dict)
    keeps_history: bool = True


def create_manifest(method: Method, state: State, keeps_history: bool = True) -> Manifest:
    """Return a manifest with no steps that describes `method` and the backbone of `state`."""
    return Manifest(
        method,
        method_name=method.name or method.learner.kind,
        readout_names=tuple(readout.name for readout in method.readouts),
        backbone_name=method.learner.backbone.name,
        image_size=method.learner.backbone.image_size,
        backbone_digest=state.backbone_digest,
        weights_dir=state.backbone.weights_dir if state.backbone else None,
        normalization=state.backbone.normalization if state.backbone else None,
        keeps_history=keeps_history,
    )


def read_manifest(directory: Path) -> Manifest:
    """Read a manifest of any format, and set `Method.name` from it.

    Raises:
        CheckpointError: If it is damaged, requires a plugin that is not loaded, or was written by
            a newer version.
    """

    def upgrade_content(content: dict[str, Any]) -> dict[str, Any]:
        if content["format_version"] < 3 and paths.is_run_checkpoint(directory):
            # Formats 1 and 2 record the image shape and weights_dir only in run.json.
            run = json_io.read_json(directory.resolve().parent / paths.RUN_FILE)
            content = {"weights_dir": run.get("weights_dir"), **content}
            return migrations.upgrade_manifest(content, run["data"]["image_shape"])
        return migrations.upgrade_manifest(content)

    manifest = json_io.read_record(directory / paths.MANIFEST_FILE, Manifest, upgrade_content)
    method = dataclasses.replace(manifest.method, name=manifest.method_name)
    return dataclasses.replace(manifest, method=method)


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Replace the manifest atomically. A step stores only the image index entries that changed."""
    steps: dict[int, Step] = {}
    previous_index: dict[str, ClassImages] = {}
    for task_count, step in sorted(manifest.steps.items()):
        changed_entries = {
            name: entry
            for name, entry in step.image_index.items()
            if previous_index.get(name) != entry
        }
        steps[task_count] = dataclasses.replace(step, image_index=changed_entries)
        previous_index = step.image_index
    file = directory / paths.MANIFEST_FILE
    json_io.write_record(file, dataclasses.replace(manifest, steps=steps))


def split_state(state: State) -> dict[str, Tree]:
    """Split the arrays of `state` into named parts, most of which later tasks do not change."""
    tree = {
        "adapter": state.adapter,
        "shared": state.shared,
        "tasks": {str(number): task.arrays for number, task in enumerate(state.tasks, 1)},
    }
    parts: dict[str, Tree] = {}
    # Flattening drops empty subtrees, which Orbax rejects.
    for path, array in traverse_util.flatten_dict(tree).items():
        depth = path.index(BLOCKS_KEY) + 2 if BLOCKS_KEY in path else 2 if path[0] == "tasks" else 1
        parts.setdefault("/".join(path[:depth]), {})[path[depth:]] = array
    return {name: traverse_util.unflatten_dict(part) for name, part in parts.items()}


def assemble_state(initial_state: State, step: Step, parts: Mapping[str, Tree]) -> State:
    """Invert `split_state`. `initial_state` supplies the method and the pretrained weights."""
    tree = traverse_util.unflatten_dict(
        {
            (*name.split("/"), *path): array
            for name, part in parts.items()
            for path, array in traverse_util.flatten_dict(part).items()
        }
    )
    tasks = []
    for number, class_names in enumerate(step.tasks, 1):
        arrays = tree.get("tasks", {}).get(str(number), {})
        variables, exemplars = arrays.get("variables", {}), arrays.get("exemplars", {})
        tasks.append(LearnedTask(class_names, variables, exemplars))
    backbone = initial_state.backbone
    return dataclasses.replace(
        initial_state,
        backbone=backbone and dataclasses.replace(backbone, adapter=tree.get("adapter", {})),
        tasks=tuple(tasks),
        shared=tree.get("shared", {}),
        lineage=step.lineage,
        image_index=step.image_index,
        bit_depth=step.bit_depth,
    )

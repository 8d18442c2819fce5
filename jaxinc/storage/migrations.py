"""Upgrades of older manifests to the current format, on plain JSON: no JAX and no pydantic."""

from typing import Any

from jaxinc.utils import hashing

type _Json = dict[str, Any]


def upgrade_manifest(content: _Json, image_shape: list[int] | None = None) -> _Json:
    """Convert a manifest of any format to the current keys.

    Args:
        content: The stored JSON, which is not modified.
        image_shape: The (height, width) for steps that record none, as in formats 1 and 2.

    Returns:
        The content without "format_version". Each step's image index lists all its classes.
        Unknown keys are preserved, so that validation can reject them.
    """
    content = dict(content)
    version = content.pop("format_version")
    if version == 1:
        content = _upgrade_format_1(content)
    if version < 4:
        content = _upgrade_formats_2_and_3(content, image_shape)
    if "method_name" not in content:
        content |= _infer_method_summary(content["method"])
    return {**content, "steps": _expand_image_indexes(content["steps"])}


def _upgrade_format_1(content: _Json) -> _Json:
    """Convert the single task list and the per-step digests of format 1. No part is moved."""
    steps: _Json = {}
    part_paths: dict[str, str] = {}
    for task_count, shared_digest in content["steps"].items():
        tasks = content["tasks"][: int(task_count)]
        parts = {f"tasks/{number}": task["digest"] for number, task in enumerate(tasks, 1)}
        lineage = list(parts.values())
        part_paths |= {digest: name for name, digest in parts.items()}
        if shared_digest != hashing.hash_leaves([]):
            parts["shared"], part_paths[shared_digest] = shared_digest, f"shared/{task_count}"
        class_names = [task["class_names"] for task in tasks]
        steps[task_count] = {"tasks": class_names, "parts": parts, "lineage": lineage}
    return {**_drop_key(content, "tasks"), "steps": steps, "folders": part_paths}


def _upgrade_formats_2_and_3(content: _Json, image_shape: list[int] | None) -> _Json:
    """Move each step's image shape into its image index, and add "keeps_history"."""
    steps: _Json = {}
    image_index: _Json = {}
    for task_count in sorted(content["steps"], key=int):
        step = content["steps"][task_count]
        added_fields = {"image_shape": step.get("image_shape") or image_shape, "legacy": True}
        image_index = {
            name: step.get("ledger", {}).get(name, {"images": None}) | added_fields
            for name in _list_class_names(step)
        }
        steps[task_count] = {**_drop_key(step, "image_shape"), "ledger": image_index}
    # Only a `Classifier` recorded image hashes, and it stored a single state.
    has_hashes = all(entry.get("hashes") for entry in image_index.values())
    return {**content, "steps": steps, "keeps_history": not has_hashes}


def _expand_image_indexes(stored_steps: _Json) -> _Json:
    """Complete each step's index, which stores only the entries that differ from the previous."""
    steps: _Json = {}
    image_index: _Json = {}
    for task_count in sorted(stored_steps, key=int):
        step = stored_steps[task_count]
        entries = image_index | step.get("ledger", {})
        image_index = {name: entries[name] for name in _list_class_names(step)}
        steps[task_count] = {**step, "ledger": image_index}
    return steps


def _infer_method_summary(method: _Json) -> _Json:
    """Return the names that older manifests lack. Those predate plugins, so the set is closed."""
    backbone = method["network"]["backbone"]
    return {
        "method_name": _infer_method_name(method),
        "readout_names": list(map(_infer_readout_name, method["readouts"])),
        "backbone_name": backbone["name"],
        "image_size": backbone["image_size"],
    }


def _infer_method_name(method: _Json) -> str:
    learner, default_readout = method["network"], method["readouts"][0]["kind"]
    if learner["kind"] == "frozen" and default_readout != "gaussian":
        return default_readout
    if learner["kind"] == "finetune" and method["memory"]:
        return "replay"
    if learner.get("confidence"):
        return "heads_confidence"
    return "columns_no_lateral" if learner.get("lateral") is False else learner["kind"]


def _infer_readout_name(readout: _Json) -> str:
    if readout.get("per_class", 0) is None:
        return "fc_all"
    return readout["kind"].removeprefix("refitted_")


def _list_class_names(step: _Json) -> list[str]:
    return [name for task in step["tasks"] for name in task]


def _drop_key(content: _Json, obsolete_key: str) -> _Json:
    return {key: value for key, value in content.items() if key != obsolete_key}

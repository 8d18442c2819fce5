"""Snapshots of an unfinished training phase, so that a crash does not lose a long task."""

import contextlib
import dataclasses
import os
import re
import shutil
from pathlib import Path

import jax

from jaxinc.runtime import processes
from jaxinc.storage import orbax_io
from jaxinc.utils import hashing
from jaxinc.utils.errors import CheckpointError
from jaxinc.utils.types import Tree

_NAME_PATTERN = re.compile(
    r"[0-9a-f]{32}-(?P<epoch>\d+)-(?P<digest>[0-9a-f]{32})(?P<partial>\.orbax-checkpoint-tmp.*)?"
)


@dataclasses.dataclass(frozen=True)
class Snapshots:
    """A directory in which `learn` saves its progress between epochs.

    Attributes:
        folder: The directory, which is created when needed.
        interval_seconds: The minimum time between two snapshots.
        namespace: Separates the snapshots of different methods. `learn` sets it.
    """

    folder: str | os.PathLike[str]
    interval_seconds: float = 60
    namespace: str = ""

    def load_latest(self, phase_id: str, initial: Tree) -> tuple[int, Tree]:
        """Return the last intact snapshot's epoch and tree, or 0 and `initial` if there is none."""
        epoch, tree = 0, initial
        for path, name in self._list_snapshots(self._get_prefix(phase_id)):
            if int(name["epoch"]) > epoch and not name["partial"]:
                with contextlib.suppress(CheckpointError):
                    leaves = orbax_io.read_tree(path, name["digest"])["leaves"]
                    tree = jax.tree.unflatten(jax.tree.structure(initial), leaves)
                    epoch = int(name["epoch"])
        processes.require_equal_across_processes(epoch, "unfinished task")
        return epoch, tree

    def save(self, phase_id: str, epoch: int, tree: Tree) -> None:
        """Write `tree` as the state after `epoch`, then delete the phase's older snapshots."""
        if not processes.is_primary():
            return
        content, prefix = {"leaves": jax.tree.leaves(tree)}, self._get_prefix(phase_id)
        path = self._directory / f"{prefix}-{epoch}-{hashing.hash_tree(content)}"
        orbax_io.write_tree(path, content)
        for other_path, _ in self._list_snapshots(prefix):
            if other_path != path:
                shutil.rmtree(other_path)

    def clear(self) -> None:
        """Delete all snapshots. Call it once the task's state is saved."""
        if processes.is_primary():
            for path, _ in self._list_snapshots():
                shutil.rmtree(path)
            with contextlib.suppress(OSError):  # It may hold other files, or not exist.
                self._directory.rmdir()

    @property
    def _directory(self) -> Path:
        return Path(self.folder).expanduser().absolute()

    def _get_prefix(self, phase_id: str) -> str:
        return hashing.hash_tree([self.namespace, phase_id])

    def _list_snapshots(self, prefix: str = "") -> list[tuple[Path, re.Match[str]]]:
        paths = self._directory.glob(f"{prefix}*/")
        return [(path, name) for path in paths if (name := _NAME_PATTERN.fullmatch(path.name))]

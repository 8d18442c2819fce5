"""Writing per-task scalars as TensorBoard event files."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path


def write_scalars(directory: Path, scalars_by_task: Sequence[Mapping[str, float]]) -> None:
    """Write an event file for each task that `directory` does not have yet.

    Each file is written atomically, so a resumed run neither duplicates nor omits a task.

    Args:
        directory: The log directory.
        scalars_by_task: For each task, the values by tag. The step is the task number, from 1.
    """
    from tensorboardX import SummaryWriter

    directory.mkdir(exist_ok=True)
    for step, scalars in enumerate(scalars_by_task, 1):
        # TensorBoard reads files in the order of their names.
        if (file := directory / f"events.out.tfevents.{step:06}.jaxinc").exists():
            continue
        with tempfile.TemporaryDirectory(prefix=".scalars-", dir=directory.parent) as staging_path:
            with SummaryWriter(staging_path) as writer:
                for tag, value in scalars.items():
                    writer.add_scalar(tag, value, step)
            next(Path(staging_path).iterdir()).replace(file)

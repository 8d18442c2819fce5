"""A run's work directory: its file names, its default location and its lock."""

import contextlib
import glob
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxinc.runner import run_record
from jaxinc.runner.run_record import Run
from jaxinc.runtime import processes
from jaxinc.storage.paths import CHECKPOINT_DIRECTORY, RESULTS_FILE, RUN_FILE
from jaxinc.utils.errors import CheckpointError, InputError

DEFAULT_ROOT = Path("runs")
REPORT_FILE = "report.html"
FIGURES_DIRECTORY = "figures"
SNAPSHOT_DIRECTORY = "unfinished"
TENSORBOARD_DIRECTORY = "tensorboard"


def select_directory(
    run: Run, directory: Path | None = None, sweep_directory: Path | None = None
) -> Path:
    """Return the directory in which `run` is stored, or will be.

    Args:
        run: The requested run.
        directory: The work directory. If None, the result is unique to the run, under `runs`.
        sweep_directory: If `run` belongs to a sweep, the parent of `directory`. Another of its
            subdirectories that contains the run takes precedence.
    """
    if directory and not sweep_directory:
        return directory
    # Runs are matched by content, since a name depends on the sweep's lists or on a hash.
    candidates = find_stored_runs(run.experiment, str(run.settings.method), sweep_directory)
    if matches := {
        path: stored for path, stored in candidates if run_record.is_same_run(stored, run)
    }:
        return max(
            matches, key=lambda path: (len(matches[path].method.readouts), path == directory)
        )
    default_name = f"{run.experiment}-{run.settings.method}-{run_record.hash_run(run)[:8]}"
    return directory or DEFAULT_ROOT / default_name


def find_stored_runs(
    experiment_name: str, method_name: str, sweep_directory: Path | None = None
) -> Iterator[tuple[Path, Run]]:
    """Yield each readable run of `sweep_directory`, or else the method's runs without --workdir."""
    pattern = f"{glob.escape(f'{experiment_name}-{method_name}')}-{'[0-9a-f]' * 8}/{RUN_FILE}"
    files = sweep_directory.glob(f"*/{RUN_FILE}") if sweep_directory else DEFAULT_ROOT.glob(pattern)
    for file in sorted(files):
        try:
            run = run_record.read_run(file)
        except CheckpointError:
            continue
        yield file.parent, run


def read_stored_run(directory: Path) -> Run | None:
    """Return the run in `directory`, or None if a new run may start there.

    Raises:
        InputError: If `directory` is a file, or has files that a new run would overwrite.
    """
    if (directory / RUN_FILE).exists():
        return run_record.read_run(directory / RUN_FILE)
    if directory.is_file():
        raise InputError(f"--workdir must be a directory; got the file {directory}.")
    for name in (CHECKPOINT_DIRECTORY, RESULTS_FILE, REPORT_FILE, FIGURES_DIRECTORY):
        if (directory / name).exists():
            raise InputError(f"{directory} has a {name} but no {RUN_FILE}. Choose a new --workdir.")
    return None


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its lock, in the primary process only.

    Raises:
        InputError: If another run holds the lock.
    """
    if not processes.is_primary():
        yield
        return
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(directory / ".lock", blocking=False):
            yield
    except filelock.Timeout:
        raise InputError(
            f"{directory} is in use by another run. Wait, or change --workdir."
        ) from None

"""Reproduce the figures in the docs, and store the results in docs/data.

    python -m scripts.reproduce --list
    python -m scripts.reproduce table --data_dir=cifar-100-binary.tar.gz
    python -m scripts.reproduce table/icarl short    # one run, or a set of runs
    python -m scripts.reproduce --docs               # the table and the plot, from docs/data

An interrupted experiment resumes. To repeat a finished experiment, delete it from runs/reproduce.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

from scripts.reproduction import commands, table

_RUNS_DIRECTORY = Path("runs/reproduce")


def _run_command(name: str, command: str, data_dir: str | None) -> None:
    """Store an experiment's results as NAME.json, or a script's output as NAME.txt."""
    arguments = [sys.executable, "-m", *shlex.split(command)]
    if data_dir and commands.is_cifar100_command(command):
        arguments.append(f"--data_dir={data_dir}")
    output_path = table.DATA_DIRECTORY / name
    output_path.parent.mkdir(parents=True, exist_ok=True)
    print(f"{name}: python -m {command}", flush=True)
    if command.startswith("experiments."):
        workdir = _RUNS_DIRECTORY / name
        subprocess.run([*arguments, f"--workdir={workdir}"], check=True)
        results = json.loads((workdir / "results.json").read_bytes())
        compact_json = json.dumps(results, separators=(",", ":"))
        output_path.with_suffix(".json").write_text(compact_json + "\n")
    else:
        output = subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout
        output_path.with_suffix(".txt").write_bytes(output)


def _is_stored(name: str) -> bool:
    path = table.DATA_DIRECTORY / name
    return any(path.with_suffix(suffix).exists() for suffix in (".json", ".txt"))


def main() -> None:
    """List or run the selected commands, and then regenerate the docs if requested."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="a set, or one run as SET/RUN")
    parser.add_argument("--data_dir", help="CIFAR-100's path; by default it is downloaded")
    parser.add_argument("--list", action="store_true", help="print the commands, and run none")
    parser.add_argument("--docs", action="store_true", help="then regenerate the table and plot")
    flags = parser.parse_args()
    if not (flags.names or flags.list or flags.docs):
        parser.error("pass a NAME, --list or --docs")

    selected = commands.COMMANDS if flags.list and not flags.names else {}
    for name in flags.names:
        if not (matches := commands.select_commands(name)):
            parser.error(f"NAME must be a run or a set that --list shows; got {name!r}")
        selected |= matches
    for name, command in selected.items():
        if flags.list:
            print(f"{name:36}{'stored' if _is_stored(name) else '':8}python -m {command}")
        else:
            _run_command(name, command, flags.data_dir)
    if flags.docs:
        table.write_docs()


if __name__ == "__main__":
    main()

"""The entry point of the `jaxinc` command. Only the commands that need JAX import it."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from jaxinc.cli import output
from jaxinc.cli.arguments import parse_arguments
from jaxinc.storage import model_info
from jaxinc.storage.paths import resolve_path
from jaxinc.utils.errors import JaxincError, UnregisteredNameError

# By shell convention, 128 plus the signal number.
_SIGINT_STATUS, _SIGPIPE_STATUS = 130, 141


def main(argv: Sequence[str] | None = None) -> None:
    """Run the `jaxinc` command.

    Args:
        argv: The arguments after the program name, by default `sys.argv[1:]`.

    Raises:
        SystemExit: With status 1 for an error that the user can fix, which is printed without a
            traceback; 2 for a usage error; 130 after Ctrl+C; or 141 for a closed pipe.
    """
    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = "utf-8" if getattr(arguments, "format", None) == "csv" else None
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        _COMMANDS.get(arguments.command, _run_model_command)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has exited, as with `| head`. Python's flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_SIGPIPE_STATUS)
    except (JaxincError, OSError) as error:
        output.print_message(f"Error: {_describe_error(error, arguments)}")
        sys.exit(1)
    except KeyboardInterrupt:
        suffix = " The model is intact." if hasattr(arguments, "model") else ""
        output.print_message(f"Interrupted.{suffix}")
        sys.exit(_SIGINT_STATUS)


def _describe_error(error: Exception, arguments: argparse.Namespace) -> str:
    if isinstance(error, UnregisteredNameError):
        return output.format_unregistered_name(error, bool(getattr(arguments, "plugins", ())))
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def _run_info(arguments: argparse.Namespace) -> None:
    info = model_info.read_info(resolve_path(arguments.model))
    (output.print_json if arguments.format == "json" else output.print_info)(info)


def _run_report(arguments: argparse.Namespace) -> None:
    from jaxinc.report import page, runs, tables

    loaded_runs = runs.load(arguments.paths)
    page_file, *table_files = page.write(loaded_runs, arguments.output)
    print(tables.as_text(loaded_runs))
    table_names = ", ".join(file.name for file in table_files)
    output.print_message(f"Wrote {page_file}, and beside it {table_names}.")


def _run_methods(arguments: argparse.Namespace) -> None:
    from jaxinc.cli import methods

    methods.run_command(arguments)


def _run_model_command(arguments: argparse.Namespace) -> None:
    # The path is checked first, since importing JAX takes seconds.
    directory = resolve_path(arguments.model)
    if arguments.command in ("learn", "forget", "merge"):
        model_info.reject_run_directory(directory)
    if arguments.command in ("learn", "merge"):
        model_info.contains_model(directory)  # It raises if the directory has unrelated files.
    else:
        model_info.require_model(directory)

    from jaxinc.cli import model_commands

    model_commands.run_command(directory, arguments)


_COMMANDS = {"info": _run_info, "report": _run_report, "methods": _run_methods}

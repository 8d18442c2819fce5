"""The command that all experiments share."""

import contextlib
import io
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from absl import flags

from jaxinc.cli import experiment_flags, output
from jaxinc.cli.experiment_flags import Arguments
from jaxinc.core.method import Method
from jaxinc.runner import inputs, restore, run, sweep, workdir
from jaxinc.runner.definition import Experiment
from jaxinc.runner.inputs import RunEnvironment
from jaxinc.runner.overrides import merge_overrides
from jaxinc.runner.settings import Settings
from jaxinc.runtime import allocator, compilation_cache, devices, processes
from jaxinc.runtime.execution import ExecutionConfig, resolve_execution_config
from jaxinc.storage import orbax_io
from jaxinc.utils import progress
from jaxinc.utils.errors import InputError, JaxincError, UnregisteredNameError, require_at_least

_INTERRUPTED_STATUS = 130


def main(experiment: Experiment, arguments: Sequence[str] | None = None) -> None:
    """Run an experiment's command.

    Args:
        experiment: The data set and its defaults.
        arguments: The command line, without the program name. By default, `sys.argv[1:]`.

    Raises:
        SystemExit: With a message and status 1, for an error that the user can fix.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        _run_command(experiment, arguments)
    except flags.Error as error:
        _exit_process(f"Error: {str(error).rstrip('.')}. See --help.")
    except UnregisteredNameError as error:
        has_plugin = any(argument.startswith(("--plugin", "-plugin")) for argument in arguments)
        _exit_process(f"Error: {output.format_unregistered_name(error, has_plugin)}")
    except (JaxincError, OSError) as error:
        _exit_process(f"Error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        _exit_process(_INTERRUPTED_STATUS)
    except Exception:
        if processes.get_process_count() > 1:
            _exit_process(traceback.format_exc())
        raise


def _exit_process(message_or_status: str | int) -> NoReturn:
    if processes.get_process_count() == 1:
        sys.exit(message_or_status)
    # A normal exit would deadlock: it waits for the other processes, which wait for this one.
    if isinstance(message_or_status, str):
        print(message_or_status, file=sys.stderr, flush=True)
    os._exit(message_or_status if isinstance(message_or_status, int) else 1)


def _run_command(experiment: Experiment, command_line: Sequence[str]) -> None:
    arguments = experiment_flags.parse_arguments(experiment, command_line)
    if arguments.flags.help:
        print(experiment_flags.format_help(experiment))
        return
    if arguments.image_paths and arguments.flags.restore_task is None:
        raise InputError(
            f"{arguments.image_paths[0]!r} is not a flag. To classify images, add --restore_task=N."
        )
    if arguments.flags.readout and not arguments.image_paths:
        raise InputError("--readout requires images to classify. A run evaluates every readout.")
    environment = _create_run_environment(arguments.flags)
    if arguments.flags.restore_task is None:
        _train_runs(experiment, arguments, environment)
    else:
        _restore_run(experiment, arguments, environment)


def _train_runs(experiment: Experiment, arguments: Arguments, environment: RunEnvironment) -> None:
    runs = sweep.expand_sweep(experiment, arguments.values, environment, arguments.config_values)
    methods = [
        inputs.validate_settings(experiment, settings, environment) for settings in runs.values()
    ]
    with _start_runtime(arguments.flags, methods) as execution:
        if len(runs) > 1:
            sweep.run_sweep(experiment, runs, environment, execution)
        else:
            run.run_experiment(experiment, next(iter(runs.values())), environment, execution)


def _restore_run(experiment: Experiment, arguments: Arguments, environment: RunEnvironment) -> None:
    task_number, readout = arguments.flags.restore_task, arguments.flags.readout
    require_at_least("restore_task", task_number, 1)
    values = arguments.config_values | arguments.values
    if any(value != choices[0] for choices in values.values() for value in choices[1:]):
        raise InputError("--restore_task takes one run. Pass that run's directory as --workdir.")
    stored = workdir.read_stored_run(environment.workdir) if environment.workdir else None
    overrides = merge_overrides(
        experiment,
        {key: choices[0] for key, choices in values.items()},
        arguments.values.keys(),
        environment,
        stored.settings if stored else None,
    ).values
    if environment.workdir:
        methods = [stored.method] if stored else []
    else:
        settings = Settings().apply_overrides(overrides)
        methods = [inputs.validate_settings(experiment, settings, environment)]
    with _start_runtime(arguments.flags, methods) as execution:
        restore.restore_task(
            experiment,
            overrides,
            environment,
            task_number,
            arguments.image_paths,
            readout,
            execution,
        )


def _create_run_environment(flag_values: flags.FlagValues) -> RunEnvironment:
    environment = RunEnvironment(
        workdir=Path(flag_values.workdir).expanduser() if flag_values.workdir else None,
        data_dir=_make_absolute(flag_values.data_dir),
        weights_dir=_make_absolute(flag_values.weights_dir),
        tensorboard=bool(flag_values.tensorboard),
        allow_code_change=bool(flag_values.allow_code_change),
    )
    if flag_values.max_test_overlap is None:
        return environment
    require_at_least("max_test_overlap", flag_values.max_test_overlap, 0)
    return environment._replace(max_test_overlap=flag_values.max_test_overlap)


def _make_absolute(path: str | None) -> str | None:
    return None if path is None else str(Path(path).expanduser().absolute())


@contextlib.contextmanager
def _start_runtime(
    flag_values: flags.FlagValues, methods: Iterable[Method]
) -> Iterator[ExecutionConfig]:
    """Configure and start JAX, and suppress the output of all processes but the primary."""
    compilation_cache.enable_compilation_cache()
    allocator.keep_freed_memory()
    orbax_io.hide_duplicate_errors()
    if not all(method.learner.has_frozen_encoder for method in methods):
        devices.configure_cpu_for_small_networks()
    _join_processes(flag_values)
    suppress_output = contextlib.redirect_stdout(io.StringIO())
    with progress.enable_progress_bars() if processes.is_primary() else suppress_output:
        yield resolve_execution_config()


def _join_processes(flag_values: flags.FlagValues) -> None:
    cluster = flag_values.coordinator, flag_values.processes, flag_values.process_id
    if cluster == ("auto", None, None):
        processes.join_processes()
    elif None not in cluster and 0 <= flag_values.process_id < flag_values.processes:
        processes.join_processes(*cluster)
    elif cluster != (None, None, None):
        raise InputError(
            "Several processes need --coordinator=HOST:PORT, --processes=N and a --process_id from "
            "0 to N - 1. On a cluster that JAX detects, --coordinator=auto is sufficient."
        )

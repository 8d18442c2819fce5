"""The flags of the experiments' command, and their combination with --set and --config."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from absl import flags

from jaxinc.nn.backbones.catalog import BACKBONES
from jaxinc.nn.backbones.column import ARCHITECTURES
from jaxinc.recipes import RECIPES, parsing
from jaxinc.runner.definition import Experiment
from jaxinc.runner.method_flags import FLAG_PREFIX
from jaxinc.runner.provenance import DEFAULT_MAX_OVERLAP_PERCENT
from jaxinc.runner.settings import FLAG_DEFAULTS
from jaxinc.utils import plugins
from jaxinc.utils.errors import InputError

_COMMAND_LINE_ONLY_FLAGS = ("plugin", "config", "set", "help", "h")
_INTEGER_LIST_FLAGS = ("task_sizes", "seed", "class_order_seed")


class Arguments(NamedTuple):
    """A parsed command line.

    Attributes:
        flags: The flags. Those that are not `Settings` include the config file's values.
        values: The settings on the command line, as lists by "--flag" or option name.
        config_values: The settings in the config file, in the same form.
        image_paths: The positional arguments.
    """

    flags: flags.FlagValues
    values: dict[str, list[Any]]
    config_values: dict[str, list[Any]]
    image_paths: list[str]


def parse_arguments(experiment: Experiment, arguments: Sequence[str]) -> Arguments:
    """Parse the command line, import its plugins, and read its config file.

    Raises:
        flags.Error: If a flag is unknown, or its value has the wrong type.
        InputError: If a plugin, an assignment or the config file is invalid.
    """
    flag_values = _define_flags(experiment)
    image_paths = flag_values([experiment.name, *arguments])[1:]
    for source in flag_values.plugin or ():
        plugins.load_plugin(source)
    if flag_values.help:
        return Arguments(flag_values, {}, {}, image_paths)
    values = _read_setting_flags(flag_values)
    assignments = _prefix_flag_names(parsing.parse_assignments(flag_values.set or ()))
    if repeated := sorted(values.keys() & assignments.keys()):
        name = repeated[0].removeprefix(FLAG_PREFIX)
        raise InputError(f"--{name} and --set {name} both set {name}. Pass only one.")
    config = {} if flag_values.config is None else parsing.read_config(flag_values.config)
    config_values = _prefix_flag_names(_apply_config_flags(config, flag_values))
    return Arguments(flag_values, values | assignments, config_values, image_paths)


def format_help(experiment: Experiment) -> str:
    """Return the text of --help, with the methods and backbones that are registered now."""
    usage = f"python -m experiments.{experiment.name} [FLAGS] [--restore_task=N [IMAGE...]]"
    flag_help = _define_flags(experiment).module_help(__name__).partition(":\n")[2]
    return f"{experiment.description}\nUsage: {usage}\n\nFlags:\n{flag_help}"


def _read_setting_flags(flag_values: flags.FlagValues) -> dict[str, list[Any]]:
    values = {}
    for name in FLAG_DEFAULTS:
        if not flag_values[name].present:
            continue
        value: Any = flag_values[name].value
        if name in _INTEGER_LIST_FLAGS:
            value = _parse_integers(name, value)
        is_sweep = isinstance(value, list) and name != "task_sizes"
        values[FLAG_PREFIX + name] = value if is_sweep else [value]
    if values.get("--method") == []:
        raise InputError(f"--method is empty. Choose from {', '.join(RECIPES)}.")
    return values


def _parse_integers(name: str, items: Sequence[str]) -> list[int]:
    try:
        return [int(item) for item in items or [""]]
    except ValueError:
        raise InputError(
            f"--{name} must be integers, such as 4,1,3,2; got {','.join(items)!r}."
        ) from None


def _prefix_flag_names(values: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """Mark the names that are `Settings` flags, so that both spellings give the same run."""
    flag_names = set(FLAG_DEFAULTS)
    if not all(isinstance(value, bool) for value in values.get("adapter", ())):
        flag_names.remove("adapter")  # Only the option takes a recipe.
    result = {FLAG_PREFIX * (name in flag_names) + name: value for name, value in values.items()}
    if (sizes := result.get("--task_sizes")) and all(isinstance(size, int) for size in sizes):
        result["--task_sizes"] = [sizes]  # As for the flag, 4,1,3 is one value.
    return result


def _apply_config_flags(
    config: Mapping[str, list[Any]], flag_values: flags.FlagValues
) -> dict[str, list[Any]]:
    """Set the absent flags that are not `Settings` from `config`, and return its other entries."""
    settings = {}
    for name, values in config.items():
        if name in _COMMAND_LINE_ONLY_FLAGS:
            raise InputError(
                f"{flag_values.config} must not contain {name}. Pass --{name} on the command line."
            )
        if name in FLAG_DEFAULTS or name not in flag_values:
            settings[name] = values
        elif len(values) > 1 or isinstance(values[0], list | dict):
            raise InputError(f"{name} in {flag_values.config} must be one value; got {values}.")
        elif not flag_values[name].present and values[0] is not None:
            flag_values[name].parse(str(values[0]))
    return settings


def _define_flags(experiment: Experiment) -> flags.FlagValues:
    flag_values = flags.FlagValues()
    for define_flag, name, description in _list_flag_definitions(experiment):
        default = None if FLAG_DEFAULTS.get(name) is None else str(FLAG_DEFAULTS[name])
        define_flag(name, default, description, flag_values=flag_values, module_name=__name__)
    flags.DEFINE_alias("h", "help", flag_values=flag_values, module_name="aliases")
    return flag_values


def _list_flag_definitions(experiment: Experiment) -> list[tuple[Any, str, str]]:
    integer, number, string = flags.DEFINE_integer, flags.DEFINE_float, flags.DEFINE_string
    boolean, comma_list = flags.DEFINE_boolean, flags.DEFINE_list
    repeated, preset = flags.DEFINE_multi_string, experiment.presets["default"]
    backbone_description = (
        f"One of {', '.join(BACKBONES)}; {preset.backbone} by default. From scratch, one of "
        f"{', '.join(ARCHITECTURES)}; {preset.columns.backbone} for columns, and "
        f"{preset.baselines.backbone} for baselines."
    )
    set_description = (
        "NAME=VALUE: override an option or a setting. NAME=A,B runs both values, and NAME=[A,B] is "
        "one list. `jaxinc methods METHOD` lists the options."
    )
    overlap_description = (
        "The maximum percentage of test images that are also training images. "
        f"{DEFAULT_MAX_OVERLAP_PERCENT:g} by default."
    )
    return [
        (integer, "increments", f"The number of tasks. {experiment.increments} by default."),
        (integer, "initial_classes", "The class count of the first task."),
        (comma_list, "task_sizes", "The class count of each task, such as 4,1,3,2."),
        (comma_list, "method", f"Any of {', '.join(RECIPES)}. {experiment.method} by default."),
        (string, "preset", f"One of {', '.join(experiment.presets)}."),
        (repeated, "set", set_description),
        (string, "config", "A TOML file of flags and options. The command line takes precedence."),
        (repeated, "plugin", "A .py file or a module that registers methods or backbones."),
        (string, "backbone", backbone_description),
        (boolean, "pretrained", "Whether a baseline starts from pretrained weights."),
        (integer, "image_size", "The network's input size in pixels. Overrides the preset."),
        (integer, "width", "From scratch: the channels of the first level."),
        (integer, "epochs", "The epochs per task. Overrides the preset."),
        (integer, "batch_size", "The images per step, over all devices. Overrides the preset."),
        (number, "learning_rate", "The peak learning rate. Overrides the preset."),
        (string, "optimizer", "sgd, adam or muon. Overrides the preset."),
        (boolean, "mirror", "Pool over each image and its mirror image, at twice the cost."),
        (boolean, "adapter", "With ranpac and a ViT: train an adapter on the first task."),
        (string, "exemplars_per_class", "The stored images per class: an integer, or all."),
        (integer, "memory", f"A baseline's total stored images. {experiment.memory} by default."),
        (integer, "train_per_class", "The maximum number of training images per class."),
        (integer, "test_per_class", "The maximum number of test images per class."),
        (comma_list, "seed", "Seeds of weights, batches, dropout and augmentation. One run each."),
        (comma_list, "class_order_seed", "Seeds of the class order. One run each."),
        (string, "data_dir", "The data set's original files, its directory, or its label table."),
        (string, "dataset", "A TFDS image data set, stored in --data_dir or TFDS's directory."),
        (string, "class_level", "In nested image directories, the class level: top or leaf."),
        (string, "path_column", "A table's column of image paths or ids: a name, or a number."),
        (string, "label_column", "A table's column of labels, or its one-hot columns: A,B,C."),
        (string, "image_directory", "The directory that contains a table's images."),
        (integer, "bit_depth", "The significant bits, 8 to 16, of 16-bit files that declare none."),
        (number, "max_test_overlap", overlap_description),
        (boolean, "allow_code_change", "Use a stored run although the method's code has changed."),
        (string, "weights_dir", "A directory with the backbone's model.safetensors."),
        (string, "workdir", "The directory for checkpoints and results. By default, under runs/."),
        (boolean, "tensorboard", "Also write each stage's metrics for TensorBoard."),
        (integer, "restore_task", "Evaluate the model after this task, or classify IMAGEs."),
        (string, "readout", "The readout that classifies IMAGEs. By default, the run's first."),
        (string, "coordinator", "With several processes: HOST:PORT of process 0, or auto."),
        (integer, "processes", "The number of processes."),
        (integer, "process_id", "The index of this process, from 0."),
        (boolean, "help", "Show this text."),
    ]

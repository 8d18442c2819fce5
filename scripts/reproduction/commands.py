"""The command that produces each figure in the docs, by set and run name."""

_CIFAR = "experiments.cifar100"
_TEN_TASKS = f"{_CIFAR} --increments=10"
_CLOSED_FORM = ("frozen", "ranpac", "slda", "simplecil")
_BASELINES = ("finetune", "lwf", "replay", "icarl", "eeil", "bic", "packnet")
_COLUMNS = ("columns", "columns_no_lateral")
_CIFAR_SUBSET = f"{_CIFAR} --backbone=resnet110 --train_per_class=100 --test_per_class=50"
_FASHION = "experiments.fashion_mnist"
_LARGER_FASHION = (
    f"{_FASHION} --train_per_class=1000 --test_per_class=200 --exemplars_per_class=100"
)

_CIFAR_COMMAND_PREFIXES = (
    _CIFAR,
    "scripts.benchmark cold",
    "scripts.benchmarks.versus_avalanche",
    "scripts.checks.column_readouts cifar100",
    "scripts.checks.gaussian",
    "scripts.checks.photo_accuracy cifar100",
    "scripts.checks.precision",
)

_SETS: dict[str, dict[str, str]] = {
    # results.md
    "table": {
        **{
            f"heads-{backbone}": f"{_TEN_TASKS} --backbone={backbone}"
            for backbone in ("resnet18", "resnet34", "densenet201")
        },
        "heads_confidence": f"{_TEN_TASKS} --method=heads_confidence",
        **{method: f"{_TEN_TASKS} --method={method}" for method in _CLOSED_FORM},
        **{
            method: f"{_TEN_TASKS} --method={method} --epochs=3 --exemplars_per_class=20"
            for method in _COLUMNS
        },
        **{method: f"{_TEN_TASKS} --method={method} --epochs=3" for method in _BASELINES},
        "joint": f"{_CIFAR} --increments=1 --method=joint --epochs=3",
    },
    "backbones": {
        f"{method}-{backbone}": f"{_CIFAR} --method={method} --backbone={backbone}"
        for backbone, method_count in {"resnet34": 4, "dinov2_small": 4, "dinov2_base": 2}.items()
        for method in _CLOSED_FORM[:method_count]
    },
    "probabilities": {
        name: f"scripts.checks.gaussian {name}" for name in ("resnet34", "dinov2_small")
    },
    "heads": {
        "5": f"{_CIFAR} --increments=5 --exemplars_per_class=20",
        "10": f"{_TEN_TASKS} --exemplars_per_class=20",
        "20": _CIFAR,
        "confidence": f"{_CIFAR} --exemplars_per_class=20 --method=heads_confidence",
    },
    "short": {"digits": "experiments.digits", "quick": f"{_CIFAR} --preset=quick"},
    "columns": {
        **{
            method: f"{_TEN_TASKS} --method={method} --exemplars_per_class=all"
            for method in _COLUMNS
        },
        "joint": f"{_CIFAR} --increments=1 --method=joint --backbone=resnet20",
        **{
            f"subset-{method}": f"{_CIFAR_SUBSET} --task_sizes=5,5 --method={method} "
            "--exemplars_per_class=all"
            for method in _COLUMNS
        },
        "subset-joint": f"{_CIFAR_SUBSET} --task_sizes=10 --method=joint",
        "readouts-cifar100": "scripts.checks.column_readouts cifar100 10",
        "readouts-fashion_mnist": "scripts.checks.column_readouts fashion_mnist 5",
    },
    "fashion": {
        **{
            f"{method}-{budget}-{seed}": f"{_FASHION} --preset=quick --method={method} "
            f"--exemplars_per_class={budget} --seed={seed}"
            for method in _COLUMNS
            for budget in (0, "all")
            for seed in range(3)
        },
        **{
            f"joint-{seed}": f"{_FASHION} --preset=quick --method=joint --backbone=resnet20 "
            f"--epochs=2 --increments=1 --seed={seed}"
            for seed in range(3)
        },
        "larger": _LARGER_FASHION,
        "untrained": f"{_LARGER_FASHION} --learning_rate=0 --epochs=1",
    },
    "photos": {
        "cifar100": "scripts.checks.photo_accuracy cifar100",
        "fashion_mnist": "scripts.checks.photo_accuracy fashion_mnist",
    },
    # performance.md
    "speed": {
        "avalanche": "scripts.benchmarks.versus_avalanche",
        "main": "scripts.benchmark cold --flags=--preset=fast --flags=",
        "equal_work": "scripts.benchmark",
        "precision": "scripts.checks.precision dinov2_small 20 20",
        "commands": "scripts.benchmarks.command_costs",
    },
}
# The arguments of `python -m`, by "SET/RUN".
COMMANDS = {
    f"{set_name}/{run_name}": command
    for set_name, commands in _SETS.items()
    for run_name, command in commands.items()
}


def select_commands(name: str) -> dict[str, str]:
    """Return the entries of `COMMANDS` for a "SET" or a "SET/RUN". An unknown `name` has none."""
    return {key: command for key, command in COMMANDS.items() if name in (key, key.split("/")[0])}


def is_cifar100_command(command: str) -> bool:
    """Return whether `command` reads CIFAR-100, and so accepts its path as `--data_dir`."""
    return command.startswith(_CIFAR_COMMAND_PREFIXES)

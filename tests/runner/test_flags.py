"""Parsing and validation of the experiments' command line."""

import dataclasses

import pytest

import jaxinc
from experiments import cifar100, digits
from jaxinc.cli.experiment import main
from jaxinc.runner import run, sweep
from jaxinc.runner.settings import resolve_settings


@pytest.fixture
def parse_runs(monkeypatch, tmp_path):
    """Return a function from a command line to its runs: (settings, method, paths) by name."""
    monkeypatch.chdir(tmp_path)
    runs = {}

    def record_sweep(experiment, settings_by_name, paths, _execution):
        for name, settings in settings_by_name.items():
            runs[name] = (*resolve_settings(experiment, settings, 10), paths)

    def record_run(experiment, settings, paths, execution):
        record_sweep(experiment, {"single": settings}, paths, execution)

    def parse(command_line, config=None):
        if config:
            (tmp_path / "run.toml").write_text(config)
        runs.clear()
        main(digits.EXPERIMENT, [*command_line.split(), *["--config=run.toml"] * bool(config)])
        return dict(runs)

    monkeypatch.setattr(sweep, "run_sweep", record_sweep)
    monkeypatch.setattr(run, "run_experiment", record_run)
    return parse


@pytest.mark.parametrize(
    ("flags", "assignments"),
    [
        ("--epochs=1", "--set epochs=1"),
        ("--epochs=1", "--set=recipe.epochs=1"),
        ("--task_sizes=4,1", "--set task_sizes=4,1"),
        ("--task_sizes=4,1", "--set task_sizes=[4,1]"),
        ("--seed=1,2", "--set seed=1,2"),
        ("--method=bic --memory=50", "--set method=bic --set memory.total=50"),
        ("--method=columns --width=8", "--method=columns --set width=8"),
        ("--backbone=vit_small", "--set backbone.name=vit_small"),
        (
            "--method=ranpac --backbone=vit_small --adapter --epochs=3",
            "--method=ranpac --backbone=vit_small --set adapter=true --set adapter.epochs=3",
        ),
        (
            "--backbone=resnet34 --image_size=48",
            "--set learner.backbone={name=resnet34,image_size=48}",
        ),
        ("--preset=quick", "--preset=quick --set image_size=32,none"),
        ("--method=lwf", "--method=lwf --nomirror --noadapter --exemplars_per_class=0"),
        ("--method=heads,columns --width=8", "--method=heads,columns --set width=8"),
        ("--method=lwf", "--method=lwf --set temperature=2"),
        ("--set start=torch", "--set learner.initialization=torch"),
    ],
)
def test_equivalent_spellings_give_equal_runs(parse_runs, flags, assignments):
    assert parse_runs(flags) == parse_runs(assignments)


def test_sweep_passes_override_only_to_methods_that_have_it(parse_runs):
    runs = parse_runs(
        "--method=frozen,lwf,bic --seed=3,3 --memory=50 --epochs=1 --set temperature=1,4"
    )
    assert {name: (s.memory, s.epochs, s.options) for name, (s, _, _) in runs.items()} == {
        "frozen-seed3-order1993": (None, None, {}),
        "lwf-seed3-order1993-learner.temperature=1": (None, 1, {"learner.temperature": 1}),
        "lwf-seed3-order1993-learner.temperature=4": (None, 1, {"learner.temperature": 4}),
        "bic-seed3-order1993-learner.temperature=1": (50, 1, {"learner.temperature": 1}),
        "bic-seed3-order1993-learner.temperature=4": (50, 1, {"learner.temperature": 4}),
    }


def test_width_flag_applies_only_to_networks_trained_from_scratch(parse_runs):
    heads, columns = (m for _, m, _ in parse_runs("--method=heads,columns --width=8").values())
    assert (heads.learner.width, columns.learner.backbone.width) == (512, 8)


def test_sweep_directory_names_are_portable_and_distinct(parse_runs):
    names = parse_runs("--set decay_boundaries=[0.5,0.8],[0.5],[] --set epochs=1,2")
    assert len(names) == 6
    assert all(set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789_.=-") for name in names)


def test_command_line_takes_precedence_over_config(parse_runs):
    config = """
        method = "lwf"
        task_sizes = [4, 1]
        workdir = "from_config"
        tensorboard = true
        temperature = 3
        [recipe]
        epochs = 7
        decay_boundaries = [0.5, 0.8]
    """
    ((settings, method, paths),) = parse_runs("", config).values()
    assert (settings.task_sizes, settings.epochs, method.learner.temperature) == ((4, 1), 7, 3)
    assert method.learner.recipe.decay_boundaries == (0.5, 0.8)
    assert (paths.workdir.name, paths.tensorboard) == ("from_config", True)
    flags = "--epochs=2 --set learner.temperature=5 --workdir=other --notensorboard"
    ((settings, method, paths),) = parse_runs(flags, config).values()
    assert (settings.epochs, method.learner.temperature) == (2, 5)
    assert (paths.workdir.name, paths.tensorboard) == ("other", False)


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        ("backbone.mirror = true", "--nomirror"),
        ("backbone.image_size = 48", "--set image_size=none"),
        ("recipe.epochs = 7", "--set epochs=none"),
        ("learner.adapter = true", "--method=ranpac --backbone=vit_small --noadapter"),
        ("adapter = true\nmirror = false", "--method=ranpac --set adapter=none"),
        ("adapter.epochs = 3", "--method=ranpac --backbone=vit_small --noadapter"),
        ("epochs = 7", "--set recipe={epochs=1,batch_size=8,learning_rate=0.1}"),
        ("augmentations.0.flip = 0.9", "--method=lwf --set augmentations.flip=0"),
        ("memory.per_class = 50", "--exemplars_per_class=20"),
    ],
)
def test_command_line_shadows_config_field_that_it_sets(parse_runs, config, flags):
    assert parse_runs(flags, config) == parse_runs(flags)


def test_config_field_applies_to_part_that_command_line_enables(parse_runs):
    flags = "--method=ranpac --backbone=vit_small --adapter"
    assert parse_runs(flags, "adapter.epochs = 3") == parse_runs(f"{flags} --epochs=3")


def test_disabling_flags_override_defaults_of_plugin(parse_runs, request):
    class Options(jaxinc.recipes.HeadsOptions):
        mirror: bool = True
        exemplars_per_class: int = 20

    jaxinc.register_recipe("mirrored", Options)(jaxinc.recipes.heads.build)
    request.addfinalizer(lambda: jaxinc.recipes.RECIPES.unregister("mirrored"))
    runs = parse_runs("--method=mirrored --set mirror=false,true --set exemplars_per_class=0,none")
    assert [(m.learner.backbone.mirror, m.memory) for _, m, _ in runs.values()] == [
        (mirror, memory) for mirror in (False, True) for memory in (None, jaxinc.Memory(20))
    ]
    for settings, method, _ in runs.values():
        assert resolve_settings(digits.EXPERIMENT, settings, 10) == (settings, method)


def test_override_can_rename_readout(parse_runs):
    flags = "--exemplars_per_class=20 --set memory.per_class=none --set fc.per_class=none,10"
    assert [m.readouts[1].name for _, m, _ in parse_runs(flags).values()] == ["fc_all", "fc"]


def test_adapter_accepts_recipe_table(parse_runs):
    table = "{epochs=1,batch_size=8,learning_rate=0.1}"
    runs = parse_runs(f"--method=ranpac --backbone=vit_small --set adapter=false,{table}")
    assert [(s.adapter, m.learner.adapter) for s, m, _ in runs.values()] == [
        (False, None),
        (True, jaxinc.Recipe(1, 8, 0.1)),
    ]


def test_config_cannot_load_plugin(parse_runs, tmp_path):
    (tmp_path / "plugin.py").write_text("raise AssertionError")
    with pytest.raises(SystemExit, match="must not contain plugin"):
        parse_runs("", 'plugin = "plugin.py"')


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--increments=0", "increments must be"),
        ("--increments=101", "100 classes .*increments=101"),
        ("--increments=many", "increments=many"),
        ("--initial_classes=90", "initial_classes=90"),
        ("--initial_classes=50 --increments=1", "initial_classes=50"),
        ("--task_sizes=4,0", "task_sizes must each be at least 1"),
        ("--task_sizes=", "such as 4,1,3,2"),
        ("--task_sizes=60,60", "at most the 100 classes"),
        ("--task_sizes=4;1", "such as 4,1,3,2"),
        ("--task_sizes=4,1 --increments=3", "implies --increments=2"),
        ("--method=best", "Choose from heads"),
        ("--method=frozen --epochs=3", "Omit --epochs"),
        ("--method=slda --exemplars_per_class=5", "stores no images"),
        ("--adapter", "has no adapter"),
        ("--method=", "Choose from heads"),
        ("--method=icarl,best", "Choose from heads"),
        ("--method=frozen,icarl --memory=99", "100 classes"),
        ("--method=lwf,joint --memory=500", "Omit --memory"),
        ("--method=bic --exemplars_per_class=5", "by --memory"),
        ("--method=lwf --backbone=resnet32 --pretrained", "Choose from resnet18"),
        ("--method=lwf --pretrained --width=8", "Omit --width"),
        ("--nopretrained", "Omit --pretrained"),
        ("--optimizer=lion", "optimizer should be"),
        ("--seed=0,one", "--seed must be integers"),
        ("--seed=0,1 --restore_task=1", "takes one run"),
        ("--method=ranpac --adapter", "requires a ViT"),
        ("--backbone=custom", "Choose from resnet18"),
        ("--backbone=resnet20", "Choose from resnet18"),
        ("--method=columns --backbone=resnet34", "Choose from resnet20"),
        ("--method=columns --mirror", "Omit --mirror"),
        ("--method=columns --width=0", "width should be greater than 0"),
        ("--width=8", "Omit --width"),
        ("--method=joint --exemplars_per_class=5", "stores all images"),
        ("--method=frozen --learning_rate=0", "Omit --learning_rate"),
        ("--batch_size=0", "batch_size should be greater than 0"),
        ("--coordinator=127.0.0.1 --processes=2 --process_id=0", "must be HOST:PORT"),
        ("--processes=2", "need --coordinator"),
        ("--coordinator=127.0.0.1:1 --processes=2 --process_id=2", "from 0 to N - 1"),
        ("--preset=slow", "Choose from default"),
        ("--backbone=vgg", "Choose from resnet18"),
        ("--image_size=8", "image_size .* 32; got 8"),
        ("--epochs=0", "epochs should be greater than 0"),
        ("--exemplars_per_class=-1", "exemplars_per_class should be greater than or equal to 0"),
        ("--exemplars_per_class=some", "exemplars_per_class should be a valid integer.*'all'"),
        ("--train_per_class=0", "train_per_class should be greater than 0"),
        ("--test_per_class=-2", "test_per_class should be greater than 0"),
        ("--seed=-1", "seed should be greater than or equal to 0"),
        ("--class_order_seed=4294967296", "class_order_seed should be less than 4294967296"),
        ("--restore_task=0", "restore_task must be at least 1"),
        ("--restore_task=1 --workdir=none", "contains no run"),
        ("--set=temprature=1 --method=lwf", "Did you mean 'temperature'"),
        ("--set=temperature=1 --method=frozen,heads", "None of the methods frozen, heads"),
        ("--set=temperature=1,0 --method=frozen,lwf", "temperature should be greater than 0"),
        ("--set=epochs=1 --epochs=2", "both set epochs"),
        ("--set=recipe.epochs=1 --epochs=2", "both set recipe.epochs"),
        ("--set=width=8 --method=lwf --pretrained", "Omit --width"),
        ("--set=width=8 --method=ranpac", "Omit --width, or use --set with ranpac.width"),
        ("--preset=quick --set=train_per_class=none", "cannot remove the preset's limit"),
        ("--preset=quick --set=test_per_class=none", "cannot remove the preset's limit"),
        ("--method=best", "--plugin=FILE_OR_MODULE loads"),
        ("--method=best --plugin=json", "@jaxinc.register_recipe"),
        ("--set=epochs", "name=value"),
        ("--config=missing.toml", "Cannot read the config file missing.toml"),
        ("--plugin=missing.py", "plugin must be an existing .py file"),
        ("--incremnets=5", "Did you mean: increments"),
        ("image.png", "add --restore_task"),
    ],
)
def test_invalid_flag_is_rejected_before_loading_data(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    experiment = dataclasses.replace(cifar100.EXPERIMENT, load=lambda *_: pytest.fail("loaded"))
    with pytest.raises(SystemExit, match=message):
        main(experiment, flags.split())
    assert not any(tmp_path.iterdir())

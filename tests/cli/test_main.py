import re
import subprocess
from pathlib import Path

import pytest

from tests.cli.helpers import TINY_MODEL_FLAGS, run_python
from tests.generated_images import read_directory_contents, write_classes


def list_imported_modules(import_time_log):
    return set(re.findall(r"\| +(\S+)$", import_time_log, re.MULTILINE))


@pytest.mark.parametrize(
    ("command_line", "status", "message"),
    [
        ("teach model images", 2, "invalid choice"),
        ("learn model", 2, "DIRECTORY"),
        ("learn images model", 1, "first argument"),
        ("learn '' images", 1, "empty"),
        ("learn model missing", 1, "does not exist"),
        ("learn model images/cat/0.jpg", 1, "--label"),
        ("learn images/cat/0.jpg/model images", 1, "is a file"),
        ("learn model images --method=best", 1, "Unknown method 'best'. Choose from"),
        ("learn model images --exemplars_per_class=5", 1, "is for heads"),
        ("learn model images --exemplars-per-class=some", 2, "integer or all; got 'some'"),
        ("learn model images --memory=10", 1, "--memory is for"),
        ("learn model images --set rank", 1, "name=value"),
        ("learn model images --set rank=2,4", 1, "rank must have one value; got [2, 4]"),
        ("learn model images --set rnak=2", 1, "Did you mean 'rank'"),
        ("learn model images --set method=slda --method=heads", 1, "Pass only one"),
        ("learn model images --config=missing.toml", 1, "missing.toml"),
        ("learn model images --plugin=missing.py", 1, "missing.py"),
        ("methods best", 1, "Unknown method 'best'"),
        ("predict model images", 1, "no model"),
        ("info images", 1, "not a jaxinc model"),
        ("merge out model", 1, "no model"),
    ],
)
def test_user_error_prints_one_line_and_changes_nothing(
    run_command, tmp_path, command_line, status, message
):
    contents = read_directory_contents(tmp_path)
    output = run_command(command_line, status)
    assert message in output.err and output.err.count("\n") == 1 and not output.out
    assert read_directory_contents(tmp_path) == contents


def test_failed_write_prints_one_line_and_changes_nothing(run_command, tiny_weights):
    write_classes(Path("images"), {"cat": 0}, range(20))
    run_command(
        f"learn model images/cat --label=cat {TINY_MODEL_FLAGS} --weights_dir={tiny_weights}"
    )
    contents = read_directory_contents(Path("model"))
    # The file size limit allows the resized image, but not its class's summary.
    script = (
        "import resource, tests.conftest; from jaxinc.cli.main import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (3500, 3500)); main()"
    )
    with pytest.raises(subprocess.CalledProcessError) as error:
        run_python("-Bc", script, "learn", "model", "images/dog/0.jpg", "--label=dog")
    assert re.fullmatch(r"Error: Cannot write .*\(File too large\).*\n", error.value.stderr)
    assert read_directory_contents(Path("model")) == contents


@pytest.mark.parametrize("arguments", [["--help"], ["learn", "--help"]])
def test_help_names_methods_command_without_importing_jax(arguments):
    process = run_python("-X", "importtime", "-m", "jaxinc", *arguments)
    assert "jaxinc methods" in " ".join(process.stdout.split())
    modules = list_imported_modules(process.stderr)
    assert "argparse" in modules and not modules & {"jax", "pydantic"}


def test_info_imports_neither_jax_nor_plugins(run_command):
    run_command(f"learn model images {TINY_MODEL_FLAGS}")
    process = run_python("-X", "importtime", "-m", "jaxinc", "info", "model", "--plugin=jax")
    assert re.search(r"dog +4", process.stdout)
    assert not list_imported_modules(process.stderr) & {"jax", "pydantic"}


def test_prediction_modules_do_not_import_recipes():
    process = run_python("-X", "importtime", "-c", "import jaxinc.cli.model_commands")
    modules = list_imported_modules(process.stderr)
    assert "jaxinc.classifier.prediction" in modules and "jaxinc.recipes" not in modules

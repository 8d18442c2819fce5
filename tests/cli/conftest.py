import shlex

import pytest

from jaxinc.classifier import method_options
from jaxinc.cli.main import main
from jaxinc.nn.backbones import weights
from tests.generated_images import write_classes


@pytest.fixture
def run_command(tiny_weights, tmp_path, monkeypatch, capsys):
    """A function that runs a `jaxinc` command line, checks its exit status, and returns its output.

    The working directory has `images/cat` and `images/dog`.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(weights, "download_weights", lambda *_: tiny_weights / weights.WEIGHTS_FILE)
    monkeypatch.setattr(method_options, "DEFAULT_BACKBONE", "tiny")
    write_classes(tmp_path / "images", {"cat": 0, "dog": 1}, suffix=".jpg")

    def run(command_line, expected_status=0):
        status = 0
        try:
            main(shlex.split(command_line))
        except SystemExit as error:
            status = error.code
        output = capsys.readouterr()
        assert status == expected_status, output.err
        return output

    return run

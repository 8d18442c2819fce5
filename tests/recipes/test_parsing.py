"""Overrides from assignments and from TOML files."""

import pytest

from jaxinc import InputError
from jaxinc.recipes.parsing import parse_assignments, read_config

CONFIG = """\
# Übersicht
seed = [0, 1]
task_sizes = [4, 1]
ratios = [[1, 2], [3, 4]]
adapter = "none"
workdir = "größe"
[recipe]
epochs = 3
decay_boundaries = [0.5, 0.8]
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1, 2.5,1e-3", [1, 2.5, 0.001]),
        ("true,none,adam", [True, None, "adam"]),
        ("[0.5,0.8]", [[0.5, 0.8]]),
        ("[a,b],[]", [["a", "b"], []]),
        ("'a,b',\"none\"", ["a,b", "none"]),
        ("[{kind=shift,flip=0}]", [[{"kind": "shift", "flip": 0}]]),
        ("2024-01-01,1#2,a=b", ["2024-01-01", "1#2", "a=b"]),
    ],
)
def test_assignment_values_are_parsed(text, expected):
    assert parse_assignments([f"a.b={text}"]) == {"a.b": expected}


@pytest.mark.parametrize("assignment", ["a", "=1", "a=", "a=1,", "a=[1", "a='b", "--a=1", "a={b}"])
def test_malformed_assignment_is_rejected(assignment):
    with pytest.raises(InputError, match="must"):
        parse_assignments([assignment])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_config_is_read_in_any_unicode_encoding(encoding, tmp_path):
    (file := tmp_path / "run.toml").write_text(CONFIG, encoding, newline="\r\n")
    assert read_config(file) == {
        "seed": [0, 1],
        "task_sizes": [[4, 1]],
        "ratios": [[1, 2], [3, 4]],
        "adapter": [None],
        "workdir": ["größe"],
        "recipe.epochs": [3],
        "recipe.decay_boundaries": [[0.5, 0.8]],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed = 1\nmethod = lwf", r"run\.toml is not valid TOML.*line 2"),
        (b"seed = []", "at least one value"),
        (CONFIG.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_invalid_config_is_rejected(content, message, tmp_path):
    (file := tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_config(file)

import json
import re

from jaxinc.cli.methods import list_capability_rows
from jaxinc.recipes import RECIPES
from jaxinc.recipes.describe import describe_method


def test_table_lists_every_method_and_backbone(run_command):
    table = run_command("methods").out
    assert set(RECIPES) <= set(re.findall(r"^\w+", table, re.MULTILINE))
    assert re.search(r"^frozen +frozen +no +yes +classes +yes$", table, re.MULTILINE)
    pretrained, from_scratch = table.split("Pretrained backbones:")[1].split("from scratch:")
    assert "dinov2_small" in pretrained and "resnet20" in from_scratch


def test_json_lists_every_method_and_backbone(run_command):
    listing = json.loads(run_command("methods --format=json").out)
    methods = {method["name"]: method for method in listing["methods"]}
    assert list(methods) == list(RECIPES) and all(method["summary"] for method in methods.values())
    assert methods["icarl"]["capabilities"]["stores_images"]
    assert "dinov2_small" in listing["backbones"]["pretrained"]
    assert "resnet20" in listing["backbones"]["from_scratch"]


def test_capability_rows_match_known_methods():
    expected_rows = [
        ["ranpac", "frozen", "no", "yes", "no", "yes"],
        ["slda", "frozen", "no", "yes", "no", "no"],
        ["heads", "frozen", "optional", "no", "tasks", "yes"],
        ["columns_no_lateral", "from scratch", "optional", "no", "tasks", "yes"],
        ["bic", "from scratch", "yes", "no", "no", "no"],
    ]
    rows = list_capability_rows([describe_method(name) for name, *_ in expected_rows])
    assert [list(row.values()) for row in rows] == expected_rows


def test_named_method_lists_options_and_readouts(run_command):
    table = run_command("methods icarl").out
    assert "Readouts: exemplar_mean (default), max_logit" in table
    assert re.search(r"memory: .*int.* = 2000\n +The total number", table)
    options = json.loads(run_command("methods heads --format=json").out)["options"]
    defaults = {option["name"]: option["default"] for option in options}
    assert defaults["recipe"]["epochs"] == defaults["recipe.epochs"] == 2
    assert all(option.keys() >= {"type", "description"} for option in options)

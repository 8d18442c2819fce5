"""The derived capabilities and options of the built-in methods."""

import pytest

from jaxinc import recipes
from jaxinc.recipes.describe import describe_method, get_option_value

NAMES = list(recipes.RECIPES)
SEPARABLE = {"heads", "heads_confidence", "frozen", "simplecil", "columns_no_lateral"}


@pytest.mark.parametrize(
    ("capability", "expected"),
    [
        ("is_pretrained", {"heads", "heads_confidence", "frozen", "simplecil", "slda", "ranpac"}),
        ("stores_images", {"replay", "icarl", "eeil", "bic", "joint"}),
        ("adds_to_known_classes", {"frozen", "simplecil", "slda", "ranpac"}),
        ("supports_forget", SEPARABLE),
        ("supports_merge", SEPARABLE | {"ranpac"}),
    ],
)
def test_capabilities_match_documentation(capability, expected):
    assert {n for n in NAMES if getattr(describe_method(n).capabilities, capability)} == expected


@pytest.mark.parametrize("name", NAMES)
def test_every_listed_option_is_documented_and_accepts_its_default(name):
    recipe = recipes.RECIPES[name]
    for option in describe_method(name).options:
        assert option.description and option.type, option.name
        assert recipe(**{option.name: option.default}) == recipe(), option.name


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("lwf", "temperature", 3),
        ("lwf", "pretrained", False),
        ("bic", "memory", 50),
        ("heads", "start", "torch"),
        ("heads", "exemplars_per_class", "all"),
        ("heads", "gaussian.rank", 8),
        ("columns", "flip", 0),
    ],
)
def test_option_value_is_read_from_method(name, option, value):
    assert get_option_value(recipes.RECIPES[name](**{option: value}), option) == value

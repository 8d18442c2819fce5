import dataclasses
import math
from typing import Annotated, Literal

import pydantic
import pytest

from jaxinc.utils import config
from jaxinc.utils.errors import InputError
from jaxinc.utils.registry import Registry

SHAPES = Registry("shape")


class Shape:
    pass


@config.config_class
class Circle(Shape):
    kind = "circle"
    radius: Annotated[pydantic.PositiveFloat, config.stored_as("r")] = 1.0


@config.config_class
class Drawing:
    shapes: tuple[Annotated[Shape, config.TaggedByKind(SHAPES)], ...]
    layer_count: pydantic.PositiveInt | Literal["all"] = 1


SHAPES.register("circle", Circle)


def test_instances_are_frozen_and_hashed_by_value():
    drawing = Drawing([Circle(2)])
    assert {drawing} == {Drawing((Circle(radius=2.0),))}
    with pytest.raises(dataclasses.FrozenInstanceError):
        drawing.layer_count = 2


def test_json_round_trip_uses_stored_keys_and_kinds():
    stored = {"shapes": [{"r": 2.0, "kind": "circle"}], "layer_count": "all"}
    assert config.dump_config(drawing := Drawing([Circle(2)], "all")) == stored
    assert config.get_type_adapter(Drawing).validate_python(stored) == drawing


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: Circle(0), "Circle: radius should be greater than 0; got 0"),
        (lambda: Circle(radius=math.nan), "radius should be a finite number; got nan"),
        (lambda: dataclasses.replace(Circle(), radius=-1), "radius should be greater than 0"),
        (lambda: Circle(side=1), "side is not a parameter"),
        (Drawing, "shapes is required"),
        (lambda: Drawing([], 0), "layer_count should be greater than 0, or should be 'all'; got 0"),
        (lambda: Drawing(["circle"]), "shapes.0 should be an instance of Shape; got 'circle'"),
        (lambda: Drawing([{"kind": "square"}]), "Unknown shape 'square'"),
    ],
)
def test_error_names_parameter_constraint_and_value(create, message):
    with pytest.raises(InputError, match=message):
        create()

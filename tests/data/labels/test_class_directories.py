import pytest

from jaxinc import InputError
from tests.data.labels.helpers import list_class_names, write_layout
from tests.generated_images import create_classifier

NESTED_DIRECTORIES = ["Fruit/Apple", "Fruit/Pear", "Vegetables/Leek"]


@pytest.mark.parametrize(
    "directories",
    [
        NESTED_DIRECTORIES,
        ["Fruit/Apple", "Vegetables/Leek"],
        ["Fruit/Apple", "Fruit/Pear", "Bread"],
        ["Fruit/Apple", "Fruit/Other", "Vegetables/Leek", "Vegetables/Other"],
        ["Fruit/Apple", "Vegetables/Leek", "Bread"],
        ["Ford/1965 Mustang", "VW/1970 Beetle"],
        ["Food/Fruit/Apple", "Drinks/Hot/Tea"],
    ],
)
def test_ambiguous_nested_layout_requires_class_level(tmp_path, directories):
    write_layout(tmp_path, directories)
    with pytest.raises(InputError, match=r"--class_level=top.*--class_level=leaf"):
        list_class_names(tmp_path)
    for class_level, index in (("top", 0), ("leaf", -1)):
        expected = sorted({directory.split("/")[index] for directory in directories})
        assert list_class_names(tmp_path, class_level=class_level) == expected


@pytest.mark.parametrize(
    "directories",
    [
        ["cat", "cat/garden", "cat/sofa", "dog", "dog/park"],
        ["cat", "dog/park"],
        ["cat/2022", "cat/2023", "dog/2023", "dog/2024-05-01"],
        ["cat/images", "dog/images"],
        ["cat/indoor", "cat/outdoor", "dog/indoor", "dog/outdoor"],
        ["cat/cat", "dog/dog"],
    ],
)
def test_unambiguous_nested_layout_uses_top_level(tmp_path, directories):
    assert list_class_names(write_layout(tmp_path, directories)) == ["cat", "dog"]


@pytest.mark.parametrize("class_level", ["top", "leaf"])
def test_learned_names_determine_class_level(tmp_path, class_level):
    images_directory, model = (
        write_layout(tmp_path / "images", NESTED_DIRECTORIES),
        create_classifier(tmp_path / "model"),
    )
    model.learn(images_directory, class_level=class_level)
    assert model.learn(images_directory).repeated == 12
    assert model.evaluate(images_directory).classes.keys() == model.info().classes.keys()


@pytest.mark.parametrize("options", [{"class_level": "leaf"}, {"learned_names": ["Apple", "Leek"]}])
def test_leaf_class_includes_its_subdirectories(tmp_path, options):
    write_layout(tmp_path, ["Fruit/Apple", "Fruit/Apple/closeups", "Vegetables/Leek/2024"])
    assert list_class_names(tmp_path, **options) == ["Apple", "Leek"]

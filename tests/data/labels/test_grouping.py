import pytest

from jaxinc import InputError
from jaxinc.cli import output
from tests.generated_images import create_classifier, generate_image, read_directory_contents


@pytest.mark.parametrize(
    ("learned", "label"), [("cat", "Cat"), ("01", "1"), ("1", "1.0"), ("a b", "a  b")]
)
def test_similar_label_requires_distinct_labels(tmp_path, learned, label):
    model, other = create_classifier(tmp_path / "model"), create_classifier(tmp_path / "other")
    model.learn({learned: [generate_image(0)], "10": [generate_image(1)]})
    other.learn(images := {label: [generate_image(0, 1)], "10": [generate_image(1, 1)]})
    contents_before = read_directory_contents(model.folder)
    for call, argument in [(model.learn, images), (model.evaluate, images), (model.merge, other)]:
        with pytest.raises(InputError, match=f"'{label}' .* '{learned}' .*--distinct_labels"):
            call(argument)
    with pytest.raises(InputError, match="--distinct_labels"):
        create_classifier(tmp_path / "new").learn(
            {learned: [generate_image(0)], label: [generate_image(1)]}
        )
    assert read_directory_contents(model.folder) == contents_before
    assert model.evaluate(images, distinct_labels=True).left_out == 1
    assert model.learn(images, distinct_labels=True).new_classes == (label,)
    assert model.learn({label: [generate_image(0, 2)]}).added == {label: 1}


def test_evaluation_reports_excluded_image_counts(tmp_path, capsys):
    model = create_classifier(tmp_path / "model")
    model.learn({"a": [generate_image(0)], "b": [generate_image(1)]})
    output.print_evaluation(model.evaluate({"a": [generate_image(0, 1)]}))
    assert "Left out: 0 images\n" in capsys.readouterr().out
    images = {
        "a": [generate_image(0, 1), "missing.png"],
        "c": [generate_image(2), generate_image(3)],
    }
    output.print_evaluation(model.evaluate(images, skip_unreadable=True))
    expected = "Left out: 3 images (2 of classes that are not learned, 1 unreadable)"
    assert expected in capsys.readouterr().out

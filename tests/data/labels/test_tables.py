import csv

from jaxinc.cli import output
from jaxinc.data.labels import tables
from tests.generated_images import (
    create_classifier,
    generate_image,
    write_classes,
)


def test_known_column_outside_predictions_is_ignored(tmp_path):
    (tmp_path / "a.png").touch()
    (file := tmp_path / "labels.csv").write_text("path,label,known\na.png,a,no\n")
    assert len(tables.read_table(file).pairs) == 1


def test_unedited_rejected_predictions_are_excluded(tmp_path, capsys):
    model = create_classifier(tmp_path / "model")
    model.learn(
        {
            name: [generate_image(class_index, index) for index in range(4)]
            for class_index, name in enumerate("ab")
        }
    )
    images_directory = write_classes(
        tmp_path / "new", {str(seed): seed for seed in range(50, 54)}, [0]
    )
    output.print_predictions(model.predict(images_directory), "csv")
    (file := tmp_path / "rows.csv").write_text(capsys.readouterr().out)
    learned = model.learn(file)
    assert (learned.added, learned.rejected) == ({}, 4)

    rows = list(csv.DictReader(file.read_text().splitlines()))
    rows[0]["label"], rows[1]["known"], rows[2]["known"] = "c", "", "FALSE"
    with file.open("w", newline="") as stream:
        (writer := csv.DictWriter(stream, rows[0])).writeheader()
        writer.writerows(rows)
    assert model.evaluate(file).left_out == 3
    output.print_learn_result(learned := model.learn(file))
    assert learned.added == {"c": 1, rows[1]["label"]: 1}
    assert "Left out 2 rows with known=false" in capsys.readouterr().err

import pytest

from jaxinc import InputError
from jaxinc.data.labels import tables
from jaxinc.data.labels.table_options import TableOptions


@pytest.fixture(autouse=True)
def create_image(tmp_path):
    (tmp_path / "a.png").touch()


@pytest.mark.parametrize(
    ("encoding", "label"),
    [
        *(("cp1252", "crème brûlée"), ("cp1252", "maçã"), ("cp1250", "kočka"), ("cp1250", "żółw")),
        *(("cp1254", "tavşan"), ("cp1257", "kaķis"), ("cp850", "café"), ("mac_roman", "Müsli")),
        ("iso8859_2", "šunka"),
    ],
)
def test_ambiguous_code_page_requires_encoding(tmp_path, encoding, label):
    (file := tmp_path / "labels.csv").write_text(f"path,label\na.png,{label}\n", encoding)
    with pytest.raises(InputError, match=r"ambiguous.*--encoding"):
        tables.read_table(file)
    assert tables.read_table(file, TableOptions(encoding=encoding)).pairs[0][1] == label
    with pytest.raises(InputError, match="encoding='unknown'"):
        tables.read_table(file, TableOptions(encoding="unknown"))


def test_letters_common_to_latin_code_pages_are_decoded(tmp_path):
    (file := tmp_path / "labels.csv").write_text("path,label\na.png,Käse süß é\n", "cp1252")
    assert tables.read_table(file).pairs[0][1] == "Käse süß é"

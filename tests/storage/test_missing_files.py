"""`info` on a model whose files are missing, or are being replaced."""

import shutil

import pytest

from jaxinc import CheckpointError
from jaxinc.storage import migrations
from tests.generated_images import create_classifier


@pytest.mark.parametrize("pattern", ["shared", "shared/*/_METADATA", "shared/*/mean/c"])
def test_info_reports_missing_arrays(model, pattern):
    (path,) = model.folder.glob(pattern)
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(CheckpointError, match="is damaged or missing"):
        model.info()


def test_info_reports_missing_manifest(model):
    (model.folder / "manifest.json").unlink()
    with pytest.raises(CheckpointError, match=r"manifest\.json is missing"):
        model.info()


def test_info_retries_after_concurrent_write(model, monkeypatch):
    upgrade_manifest, pending_names = migrations.upgrade_manifest, ["b"]

    def upgrade_during_write(content):
        if pending_names:
            create_classifier(model.folder).forget(pending_names.pop())
        return upgrade_manifest(content)

    monkeypatch.setattr(migrations, "upgrade_manifest", upgrade_during_write)
    assert list(model.info().classes) == ["a", "c"]

"""Special characters in paths, verified writes, and write errors."""

import errno
import logging
import os
import shutil
import tempfile

import numpy as np
import pytest
from absl.logging import get_absl_logger

from jaxinc import CheckpointError, InputError
from jaxinc.checkpoint import saving
from jaxinc.storage import orbax_io
from jaxinc.utils import hashing
from tests.generated_images import (
    create_classifier,
    generate_image,
    predict_probabilities,
    read_directory_contents,
)
from tests.storage.models import IMAGES


@pytest.mark.parametrize(
    "name", ["Trip [2026]", "a\\b", os.fsdecode(b"caf\xe9"), "gs:", "x.__lock", "*?%20#|\n é"]
)
def test_model_works_under_path_with_special_characters(model, tmp_path, name, caplog):
    moved = create_classifier(shutil.copytree(model.folder, tmp_path / "root" / name / "moved"))
    created = create_classifier(tmp_path / "root" / name / name)
    created.learn(IMAGES)
    for classifier in (model, moved, created):
        classifier.forget("b")
    for classifier in (moved, created):
        reopened = create_classifier(classifier.folder)
        np.testing.assert_array_equal(predict_probabilities(reopened), predict_probabilities(model))
    assert os.listdir(tmp_path / "root") == [name]  # noqa: PTH208
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_failed_write_verification_changes_nothing(model, monkeypatch):
    original_contents = read_directory_contents(model.folder)
    create_checkpointer = orbax_io._create_checkpointer

    def create_lossy_checkpointer():
        checkpointer = create_checkpointer()
        save = checkpointer.save
        checkpointer.save = lambda path, _, **options: save(path, {"x": np.ones(1)}, **options)
        return checkpointer

    monkeypatch.setattr(orbax_io, "_create_checkpointer", create_lossy_checkpointer)
    with pytest.raises(CheckpointError, match="read back differ"):
        model.forget("b")
    assert read_directory_contents(model.folder) == original_contents


def test_numpy_scalar_round_trips(tmp_path):
    orbax_io.write_tree(tmp_path / "part", tree := {"count": np.int32(3)})
    assert orbax_io.read_tree(tmp_path / "part", hashing.hash_tree(tree))["count"].dtype == np.int32


def test_cleanup_error_does_not_replace_write_error(model, monkeypatch):
    def raise_os_error(code):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(orbax_io, "write_tree", lambda *_: raise_os_error(errno.ENOSPC))
    monkeypatch.setattr(saving, "_delete_orphaned_parts", lambda _: raise_os_error(errno.ENOTEMPTY))
    with pytest.raises(OSError, match="No space"):
        model.learn({"d": [generate_image(3)]})


def test_full_temporary_directory_error_names_tmpdir(model, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "w+b"))  # noqa: PTH123, SIM115
    with pytest.raises(InputError, match=r"No space.*TMPDIR"):
        model.learn({"d": [generate_image(3)]})


def test_log_filter_preserves_orbax_warnings(caplog):
    orbax_io.hide_duplicate_errors()
    get_absl_logger().warning("Skipping merge of OCDBT checkpoints")
    assert "Skipping merge" in caplog.text

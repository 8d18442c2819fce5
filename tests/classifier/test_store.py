import concurrent.futures
import errno
import os

import pytest

from jaxinc import CheckpointError
from jaxinc.classifier import learning
from jaxinc.storage import orbax_io
from tests.classifier.helpers import CLASS_SEEDS, generate_classes, train_classifier
from tests.generated_images import create_classifier, generate_image, read_directory_contents


def test_concurrent_learn_preserves_both_updates(model, monkeypatch):
    learn_images, pending_tasks = learning.learn_images, [{"dog": [generate_image(3)]}]

    def learn_with_concurrent_write(*arguments):
        result = learn_images(*arguments)
        if pending_tasks:
            create_classifier(model.folder).learn(pending_tasks.pop())
        return result

    monkeypatch.setattr(learning, "learn_images", learn_with_concurrent_write)
    model.learn({"eel": [generate_image(4)]})
    assert list(model.info().classes) == [*CLASS_SEEDS, "dog", "eel"]


def test_concurrent_creation_preserves_all_classes(tmp_path):
    directory, tasks = tmp_path / "model", map(generate_classes, CLASS_SEEDS)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda task: train_classifier(directory, task), tasks))
    assert create_classifier(directory).info().classes == dict.fromkeys(CLASS_SEEDS, 4)


@pytest.mark.parametrize(("module", "function_name"), [(orbax_io, "write_tree"), (os, "fsync")])
def test_full_disk_leaves_model_unchanged(model, monkeypatch, module, function_name):
    contents, original = read_directory_contents(model.folder), getattr(module, function_name)

    def raise_disk_full(*arguments):
        original(*arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(module, function_name, raise_disk_full)
    with pytest.raises((OSError, CheckpointError), match="No space"):
        model.learn({"dog": [generate_image(3)]})
    assert read_directory_contents(model.folder) == contents
    assert len(model.load()[1].class_names) == 3


def test_failed_first_save_leaves_no_model(reference_model, tmp_path, monkeypatch):
    model = create_classifier(tmp_path, method="simplecil")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(orbax_io, "write_tree", lambda *_: 1 / 0)
        model.learn(generate_classes("ant"))
    with pytest.raises(CheckpointError, match="no model"):
        model.info()
    create_classifier(tmp_path).merge([reference_model])
    assert model.info().method == "frozen"

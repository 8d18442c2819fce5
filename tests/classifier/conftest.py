import shutil

import pytest

from tests.classifier.helpers import CLASS_SEEDS, generate_classes, train_classifier
from tests.generated_images import create_classifier


@pytest.fixture(scope="session")
def reference_model(tmp_path_factory):
    """A classifier that learned all three classes in one task. Tests must not modify it."""
    return train_classifier(tmp_path_factory.mktemp("reference"), generate_classes(*CLASS_SEEDS))


@pytest.fixture
def model(reference_model, tmp_path):
    """A copy of `reference_model`."""
    return create_classifier(shutil.copytree(reference_model.folder, tmp_path / "model"))

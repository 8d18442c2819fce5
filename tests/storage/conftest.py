import pytest

from tests.generated_images import create_classifier
from tests.storage.models import IMAGES


@pytest.fixture
def model(tmp_path):
    """A `Classifier` that has learned `IMAGES`."""
    (model := create_classifier(tmp_path / "model")).learn(IMAGES)
    return model

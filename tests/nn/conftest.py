import pytest

from jaxinc.nn.backbones.catalog import BACKBONES, register_backbone


@pytest.fixture
def register_temporary_backbone():
    """Yield a function that registers a specification for one test, and returns its name."""

    def register(spec):
        register_backbone("temporary", spec)
        return "temporary"

    yield register
    BACKBONES.unregister("temporary")

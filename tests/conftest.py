import os

import jax
import pytest
import safetensors.numpy

from jaxinc.data import digits, splits
from jaxinc.nn.backbones.catalog import BACKBONES, BackboneSpec
from jaxinc.nn.backbones.column import ARCHITECTURES, ArchitectureSpec
from jaxinc.nn.backbones.resnet import ResNet
from jaxinc.nn.backbones.vit import ViT
from jaxinc.runtime import devices
from tests import reference
from tests.helpers import create_tiny_method, learn_tasks

# Compiling takes most of the tests' time. Processes that the tests start inherit this.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_enable_compilation_cache", False)

# The first two blocks of a ResNet-18: 4 x 4 x 192 maps from 32 px.
BACKBONES.register("tiny", BackboneSpec(ResNet((1, 1)), "none", "none"))
BACKBONES.register(
    "tiny_vit", BACKBONES["vit_small"]._replace(module=ViT(384, reference.SEEDED_DEPTH))
)
ARCHITECTURES.register("tiny", ArchitectureSpec((1, 1), 2, 32))
# Its feature maps are only 8 x 8, so it trains quickly.
ARCHITECTURES.register("brief", ArchitectureSpec((1,), 16, 32, large_stem=True))
TINY_LAYERS = ("conv1", "bn1", "layer1.0", "layer2.0")


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    """Use a private cache, and float32 on one device unless a test overrides that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXINC_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("JAXINC_CACHE_GB", raising=False)
        patch.setenv("JAXINC_PRECISION", "float32")
        patch.setattr(devices, "count_local_devices", lambda: 1)
        yield


@pytest.fixture(scope="session")
def skip_run_reports():
    """Disable the report of each run, which takes a second. Yields the original function."""
    from jaxinc.runner import run

    original = run.write_run_report
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "write_run_report", lambda *_: None)
        yield original


@pytest.fixture
def use_two_devices(monkeypatch):
    if jax.local_device_count() < 2:
        pytest.skip("needs two devices")
    return lambda: monkeypatch.setattr(devices, "count_local_devices", lambda: 2)


def write_weights(directory, name, layers=("",)):
    shapes = {k: v for k, v in reference.read_torch_shapes(name).items() if k.startswith(layers)}
    safetensors.numpy.save_file(
        reference.generate_seeded_weights(shapes), directory / "model.safetensors"
    )
    return directory


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("tiny"), "resnet18", TINY_LAYERS)


@pytest.fixture(scope="session")
def resnet18_weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("resnet18"), "resnet18")


@pytest.fixture(scope="session")
def tiny_vit_weights(tmp_path_factory):
    return write_weights(tmp_path_factory.mktemp("tiny_vit"), "vit_small")


@pytest.fixture(scope="session")
def data():
    return digits.load()


@pytest.fixture(scope="session")
def trained_heads(data, tiny_weights):
    """Heads with every readout, on uneven tasks: the method, its states and the tasks."""
    method = create_tiny_method(exemplars_per_class=5, confidence=True)
    tasks = splits.split_tasks(data.train, (4, 1, 3, 2), per_class=24)
    return method, learn_tasks(method, tiny_weights, tasks), tasks

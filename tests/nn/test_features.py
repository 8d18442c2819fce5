"""Feature extraction, its use of the feature cache, and the equivalent pure program."""

import dataclasses

import jax
import numpy as np
import pytest

from jaxinc.data import batching
from jaxinc.nn.backbones.loading import Backbone
from jaxinc.nn.encoder import Encoder, Preprocessing
from jaxinc.nn.features import build_encoder_program, extract_features, extract_maps
from jaxinc.runtime.execution import ExecutionConfig
from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.utils import hashing
from jaxinc.utils.errors import InputError

CPU = ExecutionConfig(optimize_for_cpu=True)


@pytest.fixture
def cache(tmp_path):
    return FeatureCache(tmp_path)


@pytest.fixture(scope="module")
def backbone(tiny_weights):
    return Backbone("tiny", 32).load(tiny_weights)


@pytest.fixture
def computed_batch_sizes(monkeypatch):
    """Record the number of images in each batch that the backbone computes."""
    sizes, map_batches = [], batching.map_batches

    def map_and_record(*arguments):
        for result in map_batches(*arguments):
            sizes.append(len(jax.tree.leaves(result)[0]))
            yield result

    monkeypatch.setattr(batching, "map_batches", map_and_record)
    return sizes


def enable_mirror(backbone):
    return dataclasses.replace(backbone, config=dataclasses.replace(backbone.config, mirror=True))


def assert_features_equal(actual, expected):
    for value, target in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(value, target, strict=True)


def test_pooled_features_are_square_roots_of_global_and_center_means(tiny_weights, data):
    backbone = Backbone("tiny", 56).load(tiny_weights)
    maps, pooled = extract_features(backbone, data.test.images[:3], CPU)
    means = [region.mean((1, 2), dtype=float) for region in (maps, maps[:, 2:5, 2:5])]
    np.testing.assert_allclose(pooled, np.sqrt(np.hstack(means)), rtol=2e-3, atol=1e-3)


def test_mirror_averages_only_the_pooled_features(backbone, data):
    images = data.test.images[:3]
    original, flipped = (extract_features(backbone, x, CPU) for x in (images, images[:, :, ::-1]))
    expected = original.maps, (original.pooled + flipped.pooled) / 2
    assert_features_equal(extract_features(enable_mirror(backbone), images, CPU), expected)
    np.testing.assert_array_equal(extract_maps(backbone, images, CPU), original.maps)


@pytest.mark.parametrize("mirror", [False, True])
def test_encoder_program_equals_extraction(mirror, backbone, data):
    backbone = enable_mirror(backbone) if mirror else backbone
    program = build_encoder_program(backbone, CPU)
    images = data.test.images[: program.batch_size]
    actual = jax.device_get(program.apply(program.params, images))
    assert (actual.maps.dtype, actual.pooled.dtype) == (np.float16, np.float32)
    assert_features_equal(actual, extract_features(backbone, images, CPU))


def test_portable_encoder_program_accepts_a_symbolic_batch(backbone, data):
    program = build_encoder_program(enable_mirror(backbone), ExecutionConfig())
    shape = jax.export.symbolic_shape("batch, 8, 8, 3")
    exported = jax.export.export(jax.jit(lambda x: program.apply(program.params, x).pooled))(
        jax.ShapeDtypeStruct(shape, np.uint8)
    )
    images = data.test.images[:3]
    expected = extract_features(enable_mirror(backbone), images, CPU).pooled
    np.testing.assert_allclose(exported.call(images), expected, rtol=2e-3, atol=1e-3)


def test_two_devices_equal_one(backbone, data):
    if jax.local_device_count() < 2:
        pytest.skip("needs two devices")
    images, execution = data.test.images[:35], dataclasses.replace(CPU, device_count=2)
    expected = extract_features(backbone, images, CPU)
    assert_features_equal(extract_features(backbone, images, execution), expected)


def test_float16_overflow_is_rejected(backbone, data):
    variables = jax.tree.map(np.copy, backbone.variables)
    variables["params"]["bn1"]["bias"] += 1e6
    overflowing = dataclasses.replace(backbone, variables=variables)
    with pytest.raises(InputError, match="overflow float16"):
        extract_features(overflowing, data.test.images[:1], CPU)


def test_each_image_is_computed_once_in_any_order(backbone, cache, data, computed_batch_sizes):
    images, order = data.test.images[:30], np.random.default_rng(0).permutation(30)
    uncached = extract_features(backbone, images, CPU)
    computed_batch_sizes.clear()
    extract_features(backbone, images[:11], CPU, cache)
    for rows in (order, slice(None)):
        actual = extract_features(backbone, images[rows], CPU, cache)
        assert_features_equal(actual, batching.select_rows(uncached, rows))
    assert extract_features(backbone, images, CPU, cache, include_maps=False).maps is None
    assert sum(computed_batch_sizes) == 30


def test_full_cache_hit_skips_precomputation(backbone, cache, data, monkeypatch):
    images = data.test.images[:2]
    expected = extract_features(backbone, images, CPU, cache)
    monkeypatch.delattr(Encoder, "precompute")
    reloaded = dataclasses.replace(backbone)  # A copy has no cached device variables.
    assert_features_equal(extract_features(reloaded, images, CPU, cache), expected)


def test_maps_are_cached_only_on_request(backbone, cache, data, computed_batch_sizes):
    images = data.test.images[:100]
    extract_features(backbone, images, CPU, cache, include_maps=False)
    file_size = cache.file.stat().st_size
    assert file_size < extract_features(backbone, images, CPU, cache).maps.nbytes / 3
    assert sum(computed_batch_sizes) == 200


def test_interrupted_extraction_resumes(backbone, cache, data, computed_batch_sizes, monkeypatch):
    put = FeatureCache.put

    def put_and_interrupt(self, entries):
        put(self, entries)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FeatureCache, "put", put_and_interrupt)
        extract_features(backbone, data.train.images[:300], CPU, cache)
    computed_batch_sizes.clear()
    extract_features(backbone, data.train.images[:300], CPU, cache)
    assert sum(computed_batch_sizes) == 300 - 256


def test_any_changed_input_misses_the_cache(backbone, cache, data, computed_batch_sizes):
    images = data.test.images[:1]
    extract_features(backbone, images, CPU, cache)

    variables = jax.tree.map(np.copy, backbone.variables)
    variables["batch_stats"]["bn1"]["mean"][0] += 1
    digest = hashing.hash_tree(variables)
    resized = dataclasses.replace(backbone.encoder, image_size=33)
    uncentered = dataclasses.replace(backbone.encoder, preprocessing=Preprocessing(mean=(0, 0, 0)))
    for arguments in [
        (backbone, images ^ np.uint8(1), CPU),
        (backbone, images.reshape(1, 4, 16, 3), CPU),
        (dataclasses.replace(backbone, variables=variables, digest=digest), images, CPU),
        (dataclasses.replace(backbone, encoder=resized), images, CPU),
        (dataclasses.replace(backbone, encoder=uncentered), images, CPU),
        (backbone, images, dataclasses.replace(CPU, matmul_dtype="bfloat16")),
    ]:
        computed_batch_sizes.clear()
        extract_features(*arguments, cache)
        assert computed_batch_sizes == [1]


def test_zero_limit_leaves_the_cache_file_unchanged(backbone, cache, data):
    cache.put({"key": b"value"})
    content = cache.file.read_bytes()
    extract_features(backbone, data.test.images[:2], CPU, dataclasses.replace(cache, limit_bytes=0))
    assert cache.file.read_bytes() == content

"""The feature cache's eviction, corruption handling and concurrency."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.utils.errors import JaxincError


@pytest.fixture
def cache(tmp_path):
    return FeatureCache(tmp_path)


def test_size_limit_evicts_least_recently_used_entries(cache):
    cache, random = dataclasses.replace(cache, limit_bytes=500_000), np.random.default_rng(0)
    for index in range(12):
        cache.put({str(index): random.bytes(100_000)})
        assert "0" in cache.get(["0"])
        assert cache.file.stat().st_size <= 500_000
    assert set(cache.get([str(index) for index in range(12)])) == {"0", "9", "10", "11"}
    assert dataclasses.replace(cache, limit_bytes=200_000).get(["11"])
    assert cache.file.stat().st_size <= 200_000


def test_corrupt_entry_is_a_cache_miss(cache):
    cache.put({"a": b"first value", "b": b"second value"})
    cache.file.write_bytes(cache.file.read_bytes().replace(b"first", b"other"))
    assert cache.get(["a", "b"]) == {"b": b"second value"}


def test_corrupt_database_error_states_the_fix(cache):
    cache.file.write_bytes(b"\x01" * 4000)
    with pytest.raises(JaxincError, match="Deleting that file is safe"):
        cache.get(["a"])


def test_concurrent_writers_preserve_all_entries(cache):
    entries = {str(index): bytes([index]) * 20_000 for index in range(40)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda item: cache.put(dict([item])), entries.items()))
    assert cache.get(list(entries)) == entries


@pytest.mark.parametrize("limit", ["text", "-1", "nan"])
def test_invalid_limit_is_rejected(limit, monkeypatch):
    monkeypatch.setenv("JAXINC_CACHE_GB", limit)
    with pytest.raises(JaxincError, match="JAXINC_CACHE_GB"):
        FeatureCache()

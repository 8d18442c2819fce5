"""A frozen backbone's features: extracted through the feature cache, or as a pure program."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jaxtyping import Array, Int, UInt8

from jaxinc.data import batching, streams
from jaxinc.data.streamed_images import mirror_images
from jaxinc.data.task import ImageBatch
from jaxinc.nn.backbones.loading import LoadedBackbone
from jaxinc.nn.encoder import Encoder
from jaxinc.nn.traits import get_traits
from jaxinc.nn.types import CachedMaps, Features
from jaxinc.runtime import devices, processes
from jaxinc.runtime.execution import ExecutionConfig, Program
from jaxinc.storage.feature_cache import FeatureCache
from jaxinc.utils import hashing, progress
from jaxinc.utils.errors import InputError
from jaxinc.utils.functional import bind
from jaxinc.utils.types import Tree

type _FieldNames = tuple[str, ...]  # a subset of `Features._fields`
type _FeatureArrays = dict[str, Any]  # float16 arrays, by field name

# A crash loses the features of at most this many images.
_IMAGES_PER_TRANSACTION = 256
_HASHING_BATCH_SIZE = 16
_ACCELERATOR_BATCH_SIZE = 256


def extract_features(
    backbone: LoadedBackbone,
    images: ImageBatch,
    execution: ExecutionConfig,
    cache: FeatureCache | None = None,
    include_maps: bool = True,
) -> Features:
    """Compute the features of any number of images, on all devices and processes.

    An image's features do not depend on the other images, not even in their rounding.

    Args:
        backbone: The frozen backbone.
        images: A uint8 array or a stream.
        execution: The execution configuration.
        cache: Supplies the features that it has, and stores the others.
        include_maps: Whether to return and cache the maps, which are far larger than the pooled
            features.

    Returns:
        Host arrays: float16 maps or None, and float32 pooled features.

    Raises:
        InputError: If a feature is not finite in float16.
    """
    extract = functools.partial(_extract_fields, backbone, execution, cache)
    field_names = Features._fields if include_maps else ("pooled",)
    return _assemble_features(extract, images, field_names, backbone.config.mirror)


def extract_maps(
    backbone: LoadedBackbone,
    images: ImageBatch,
    execution: ExecutionConfig,
    cache: FeatureCache | None = None,
) -> CachedMaps:
    """Return only the maps of `extract_features`, which never require the mirrored images."""
    return _extract_fields(backbone, execution, cache, images, ("maps",))["maps"]


def build_encoder_program(backbone: LoadedBackbone, execution: ExecutionConfig) -> Program:
    """Return `extract_features` for one batch as a pure function, with its device parameters.

    The program uses no cache, and does not check that its `Features` are finite.
    """
    encoder = backbone.get_encoder(execution)
    return Program(
        execution.device_group.replicate(backbone.get_device_variables(execution)),
        execution.compile(bind(_encode_batch, encoder, backbone.config.mirror)),
        _select_batch_size(encoder),
    )


def get_feature_shapes(
    backbone: LoadedBackbone, execution: ExecutionConfig, image_shape: tuple[int, int] | None = None
) -> Features:
    """Return the shapes of one image's feature map and pooled features.

    They do not depend on `image_shape`, but the shape of earlier images reuses their trace.
    """
    height, width = image_shape or (backbone.encoder.image_size,) * 2
    return Features(**_describe_program(backbone, execution, (height, width, 3))[1])


def _encode_batch(
    encoder: Encoder, mirror: bool, variables: Tree, images: UInt8[Array, "batch height width 3"]
) -> Features:
    def encode(batch: Array, _field_names: _FieldNames) -> _FeatureArrays:
        # Otherwise XLA may remove the rounding to float16, when a cast to float32 follows it.
        return jax.lax.optimization_barrier(encoder.apply(variables, batch))._asdict()

    return _assemble_features(encode, images, Features._fields, mirror)


def _assemble_features(
    encode: Callable[[Any, _FieldNames], _FeatureArrays],
    images: Any,
    field_names: _FieldNames,
    mirror: bool,
) -> Features:
    """Encode `images`, and with `mirror`, average the pooled features over both orientations."""
    arrays = encode(images, field_names)
    pooled = arrays["pooled"].astype(np.float32)
    if mirror:
        pooled = (pooled + encode(mirror_images(images), ("pooled",))["pooled"]) / 2
    return Features(arrays.get("maps"), pooled)


def _extract_fields(
    backbone: LoadedBackbone,
    execution: ExecutionConfig,
    cache: FeatureCache | None,
    images: ImageBatch,
    field_names: _FieldNames,
) -> _FeatureArrays:
    # An accelerator computes a map faster than a disk reads it.
    is_cache_faster = execution.optimize_for_cpu or "maps" not in field_names
    cache = cache if cache and cache.limit_bytes and is_cache_faster else None
    extract = functools.partial(_extract_local_fields, backbone, execution, cache, field_names)
    return processes.map_across_processes(extract, images)


def _extract_local_fields(
    backbone: LoadedBackbone,
    execution: ExecutionConfig,
    cache: FeatureCache | None,
    field_names: _FieldNames,
    images: ImageBatch,
) -> _FeatureArrays:
    program_digest, shapes = _describe_program(backbone, execution, images.shape[1:])
    arrays = {name: np.empty((len(images), *shapes[name]), np.float16) for name in field_names}
    keys = _compute_cache_keys(program_digest, images) if cache else []
    missing_rows = _read_cache(cache, keys, arrays) if cache else np.arange(len(images))
    if not len(missing_rows):
        return arrays  # The weights were neither copied to the device nor precomputed.

    unsaved_rows: list[int] = []
    with progress.create_progress_bar("features", len(missing_rows), "image") as bar:
        for rows, outputs in _compute_rows(backbone, execution, images, missing_rows, field_names):
            for name, (values, is_finite) in outputs.items():
                if not is_finite.all():
                    raise InputError("The backbone's outputs overflow float16. Check its weights.")
                arrays[name][rows] = values
            unsaved_rows.extend(rows)
            is_last = rows[-1] == missing_rows[-1]
            if cache and (len(unsaved_rows) >= _IMAGES_PER_TRANSACTION or is_last):
                _write_cache(cache, keys, arrays, unsaved_rows)
                unsaved_rows.clear()
            bar.update(len(rows))
    return arrays


def _compute_rows(
    backbone: LoadedBackbone,
    execution: ExecutionConfig,
    images: ImageBatch,
    rows: Int[np.ndarray, " missing"],
    field_names: _FieldNames,
) -> Iterator[tuple[Int[np.ndarray, " batch"], Tree]]:
    """Yield each batch's rows, and the requested fields of `_compile_checked_encoder`'s output."""
    encoder, group = backbone.get_encoder(execution), execution.device_group
    encode = _compile_checked_encoder(encoder)

    def encode_fields(variables: Tree, batch: UInt8[Array, "batch height width 3"]) -> Tree:
        # One program computes both fields, so that the cache key does not depend on the request.
        outputs = encode(variables, batch)
        return {name: outputs[name] for name in field_names}

    params = group.replicate(backbone.get_device_variables(execution))
    program = Program(params, encode_fields, _select_batch_size(encoder))
    row_batches = batching.split_batches(rows, program.batch_size * group.device_count)
    results = batching.map_batches(program, streams.load_batches(images, row_batches), group)
    return zip(row_batches, results, strict=True)


def _select_batch_size(encoder: Encoder) -> int:
    # It is independent of the number of images, so that an image's features are bit-identical.
    if encoder.execution.optimize_for_cpu:
        return get_traits(encoder.module).cpu_batch_size
    return _ACCELERATOR_BATCH_SIZE


@functools.cache
def _compile_checked_encoder(encoder: Encoder) -> Any:
    """Compile a function that returns, for each field, its values and each image's finiteness."""

    def encode_and_check(variables: Tree, images: UInt8[Array, "batch height width 3"]) -> Tree:
        # NumPy checks float16 values more slowly than an accelerator computes them.
        arrays = encoder.apply(variables, images)._asdict()
        return {name: (x, jnp.isfinite(x).reshape(len(x), -1).all(1)) for name, x in arrays.items()}

    # Unlike `ExecutionConfig.compile`, this has `lower`, whose trace the first call then reuses.
    return encoder.execution.device_group.compile(encode_and_check)


def _compute_cache_keys(program_digest: str, images: ImageBatch) -> list[str]:
    row_batches = batching.split_batches(np.arange(len(images)), _HASHING_BATCH_SIZE)
    batches = streams.load_batches(images, row_batches)
    return [hashing.hash_tree([program_digest, image]) for batch in batches for image in batch]


def _read_cache(
    cache: FeatureCache, keys: list[str], arrays: _FeatureArrays
) -> Int[np.ndarray, " missing"]:
    """Copy the cached features into `arrays`, and return the rows that lack any field."""
    is_missing = np.zeros(len(keys), bool)
    for rows in batching.split_batches(range(len(keys)), _IMAGES_PER_TRANSACTION):
        entries = cache.get([keys[row] + name for row in rows for name in arrays])
        for row in rows:
            for name, array in arrays.items():
                if (entry := entries.get(keys[row] + name)) is None:
                    is_missing[row] = True
                else:
                    array[row] = np.frombuffer(entry, np.float16).reshape(array.shape[1:])
    return np.flatnonzero(is_missing)


def _write_cache(
    cache: FeatureCache, keys: list[str], arrays: _FeatureArrays, rows: list[int]
) -> None:
    cache.put({keys[row] + name: arrays[name][row].tobytes() for row in rows for name in arrays})


def _describe_program(
    backbone: LoadedBackbone, execution: ExecutionConfig, image_shape: tuple[int, ...]
) -> tuple[str, dict[str, tuple[int, ...]]]:
    """Return a hash of every input of the features except the image, and one image's shapes."""
    leaves, structure = jax.tree.flatten(backbone.get_device_shapes(execution))
    encoder = backbone.get_encoder(execution.single_device)
    precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    text_digest, shapes = _lower_encoder(encoder, tuple(leaves), structure, image_shape, precision)
    compiler = [jaxlib.__version__, devices.describe_devices()["kind"]]
    return hashing.hash_tree([backbone.digest, backbone.adapter, text_digest, *compiler]), shapes


@functools.cache
def _lower_encoder(
    encoder: Encoder,
    leaves: tuple[jax.ShapeDtypeStruct, ...],
    structure: Tree,
    image_shape: tuple[int, ...],
    _precision: str | None,  # JAX writes this setting into the program, so it is part of the key.
) -> tuple[str, dict[str, tuple[int, ...]]]:
    # The program text determines the architecture, the preprocessing and the precision, so no
    # change to the source code can leave a stale cache entry.
    images = jax.ShapeDtypeStruct((_select_batch_size(encoder), *image_shape), np.uint8)
    lowered = _compile_checked_encoder(encoder).lower(structure.unflatten(leaves), images)
    shapes = {name: values.shape[1:] for name, (values, _) in lowered.out_info.items()}
    return hashing.hash_tree(lowered.as_text()), shapes

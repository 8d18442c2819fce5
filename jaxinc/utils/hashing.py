"""Non-cryptographic content hashes. Checkpoints store them, so their values must not change."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash


def hash_tree(tree: Any) -> str:
    """Hash the key paths, dtypes, shapes and values of a pytree of arrays, strings and bytes."""
    import jax  # Imported lazily, so that reading a manifest does not import JAX.

    leaves = jax.tree.leaves_with_path(tree)
    return hash_leaves((jax.tree_util.keystr(path), leaf) for path, leaf in leaves)


def hash_leaves(named_leaves: Iterable[tuple[str, Any]]) -> str:
    """Hash a sequence of (name, leaf) pairs to 32 hexadecimal digits."""
    hasher = xxhash.xxh3_128()
    for name, leaf in named_leaves:
        if isinstance(leaf, str):
            leaf = leaf.encode(errors="surrogatepass")
        array = np.frombuffer(leaf, np.uint8) if isinstance(leaf, bytes) else np.asarray(leaf)
        hasher.update(f"{name}{array.dtype.str}{array.shape}".encode())
        hasher.update(array.ravel().view(np.uint8).data)
    return hasher.hexdigest()


def hash_file(file: str | os.PathLike[str]) -> str:
    """Hash the content of `file` to 32 hexadecimal digits."""
    with Path(file).open("rb") as stream:
        return hash_stream(stream)


def hash_stream(stream: Any) -> str:
    """Hash the content of a binary file object, with the same result as `hash_file`."""
    return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()


def hash_to_uint64(content: str | bytes) -> int:
    """Hash `content` to an unsigned 64-bit integer that is the same in every process."""
    if isinstance(content, str):
        content = content.encode(errors="surrogatepass")
    return xxhash.xxh3_64_intdigest(content)

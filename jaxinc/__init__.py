"""Class-incremental image classification in JAX. docs/api.md has a worked example."""

import importlib.metadata

import lazy_loader

__version__ = importlib.metadata.version("jaxinc")
# The names are in __init__.pyi. Each is imported at first use, so `jaxinc info` needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Type aliases that several packages share."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

type Tree = Any  # a JAX pytree, usually nested dicts of arrays
type RowSelection = slice | Int[np.ndarray, " selected"]
type Labels = Int[np.ndarray, " images"]
type Scores = Float[np.ndarray, "images classes"]
type PooledFeatures = Float[np.ndarray, "images width"]

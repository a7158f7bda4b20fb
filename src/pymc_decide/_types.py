"""Type aliases that every layer shares."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
#: What the argument `random_state` may be.
Seed = int | np.random.Generator | np.random.RandomState | None
#: The place of a label that is set against the rest, or the places of several that count as one.
Side = int | tuple[int, ...]

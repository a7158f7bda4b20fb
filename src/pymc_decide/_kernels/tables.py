"""Single passes over a table (obs, feature), which NumPy would make several times as slowly."""

import numpy as np

from pymc_decide._kernels.jit import kernel
from pymc_decide._types import Array, FloatArray, IntArray

#: A product carries bits only upward, so a cell's high bits are first folded down by this many.
_FOLD_BITS = 29


@kernel
def extremes(values: FloatArray) -> tuple[FloatArray, FloatArray, bool]:
    """Give each column's least and greatest value, and say whether any cell is NaN.

    A column with no value runs from inf to -inf.
    """
    n_rows, n_columns = values.shape
    least = np.full(n_columns, np.inf)
    greatest = np.full(n_columns, -np.inf)
    n_missing = 0
    for i in range(n_rows):
        for j in range(n_columns):
            value = values[i, j]
            least[j] = value if value < least[j] else least[j]
            greatest[j] = value if value > greatest[j] else greatest[j]
            is_nan = value != value
            n_missing += is_nan
    return least, greatest, n_missing > 0


@kernel
def offsets(values: FloatArray, rows: IntArray) -> FloatArray:
    """Give `values[rows]`, less the first of those rows."""
    origin = values[rows[0]].copy()
    from_origin = np.empty((len(rows), values.shape[1]))
    for i, row in enumerate(rows):
        for j in range(len(origin)):
            from_origin[i, j] = values[row, j] - origin[j]
    return from_origin


@kernel
def hashes(values: FloatArray, factors: Array) -> Array:
    """Hash each row, as the sum of its cells' folded bits times their columns' factors.

    The result is (obs,), modulo 2^64. All NaN are alike, and so are both zeros.
    """
    n_rows, n_columns = values.shape
    row_hashes = np.zeros(n_rows, np.uint64)
    for i in range(n_rows):
        row_hash = np.uint64(0)
        for j in range(n_columns):
            value = values[i, j]
            is_nan = value != value
            canonical = np.inf if is_nan else value + 0.0  # adding 0 turns -0 into 0
            bits = np.float64(canonical).view(np.uint64)
            folded = bits ^ (bits >> np.uint64(_FOLD_BITS))
            row_hash += folded * factors[j]
        row_hashes[i] = row_hash
    return row_hashes

"""Numbers that are no measurements: codes for a missing value, such as -999, and wild cells.

Real measurements have heavy tails, so each rule asks for far more than a tail would give.
"""

import re
from typing import Any

import numpy as np

from pymc_decide._data.faults import ColumnFault
from pymc_decide._data.names import counted, plain
from pymc_decide._data.tables import row_name
from pymc_decide._types import Array, FloatArray

_CODE = re.compile(r"-[19]|-?(99+(\.9+)?|99+[78]|777+|888+)")
CODE_GAP = 2  #: times the range of the other values
FEWEST_ROWS_BESIDE_A_CODE = 8  #: beside a code
NORMAL_REACH = 3  #: standard deviations. A column whose other values go further has a heavy tail
_BOUND = 15  #: standard deviations, beyond which a code in a new row is taken for one
_LEAST_PLAUSIBLE = -2  #: in a column that had no negative value: it admits -1, but not -9
ROWS_FOR_A_SPREAD = 2000  #: enough for a column's quartiles and spread


def plausible_range(values: FloatArray, least: FloatArray, most: FloatArray) -> FloatArray:
    """(2, feature): bounds that hold the training rows, and are none of their values.

    They are NaN where the rows are too few. A column with no negative value admits none below -2.
    """
    some = values[:: len(values) // ROWS_FOR_A_SPREAD + 1]
    count = np.maximum((~np.isnan(some)).sum(axis=0), 1)
    with np.errstate(all="ignore"):
        mean = np.nansum(some, axis=0) / count
        spread = np.sqrt(np.nansum((some - mean) ** 2, axis=0) / count)
        reach = np.fmax(mean - least, most - mean) / spread / NORMAL_REACH
        # A heavy tail widens the bounds by the square of its reach, in steps that hide its value.
        spread *= _BOUND * 4 ** np.floor(np.log2(np.fmax(reach, 1)))
    spread = np.where((spread > 0) & (len(values) > FEWEST_ROWS_BESIDE_A_CODE), spread, np.nan)
    low = np.where(least >= 0, np.maximum(mean - spread, _LEAST_PLAUSIBLE), mean - spread)
    return np.array([low, mean + spread])


def require_no_codes(
    values: FloatArray, ends: FloatArray, bounds: FloatArray, names: Array, index: Any
) -> None:
    """For new rows: a code beyond the `bounds` (2, feature) of training, which their own `ends`
    pass. One with as many ordinary values near it is part of a tail that training missed."""
    for j in np.flatnonzero((ends[0] < bounds[0]) | (ends[1] > bounds[1])):
        column = values[:, j]
        outside = (column < bounds[0, j]) | (column > bounds[1, j])
        beyond, counts = np.unique(column[outside], return_counts=True)
        if len(beyond) > ROWS_FOR_A_SPREAD:
            continue
        coded = np.array([looks_like_a_code(value) for value in beyond], dtype=bool)
        for code, count in zip(beyond[coded].tolist(), counts[coded], strict=True):
            if count > counts[~coded & (beyond / code > 1 / (1 + CODE_GAP))].sum():
                refuse_code(column, code, plain(names[j]), index)


def looks_like_a_code(value: float) -> bool:
    text = f"{value:.0f}" if float(value).is_integer() and abs(value) < 1e15 else f"{value:.7g}"
    return _CODE.fullmatch(text) is not None


def refuse_code(column: FloatArray, code: float, name: Any, index: Any) -> None:
    rows = np.flatnonzero(column == code)
    shown = int(code) if code.is_integer() else float(f"{code:.7g}")
    raise ColumnFault(
        f"Column {name!r} has {shown} in {counted(rows.size, 'row')}, far from its usual values; "
        f"the first is row {row_name(index, rows[0])}. That looks like a code for a missing value: "
        f"make it NaN, as with na_values=[{shown}] in read_csv. If it is a real measurement, "
        "change the column's unit.",
        name,
    )

"""Recognise codes for a missing value, such as -999, and refuse them in rows that are new to a fit.

A fit keeps a plausible range for each column. A new value is refused if it lies beyond that range
and is written as such codes are. Real measurements have heavy tails, so the range is far wider than
a tail would need. Training rows have no range yet, and are searched in `_checks.outliers`.
"""

import re
from typing import Any, NoReturn

import numpy as np

from pymc_decide._data.faults import ColumnFault
from pymc_decide._data.names import counted, plain
from pymc_decide._data.tables import row_name
from pymc_decide._types import Array, FloatArray

_CODE = re.compile(r"-[19]|-?(99+(\.9+)?|99+[78]|777+|888+)")
CODE_GAP = 2  #: a code stands apart by so many times the range of the other values
FEWEST_ROWS_BESIDE_A_CODE = 8  #: fewer do not show what an ordinary value is
NORMAL_REACH = 3  #: standard deviations. A column whose other values go further has a heavy tail
_BOUND = 15  #: standard deviations, beyond which a code in a new row is taken for one
_LEAST_PLAUSIBLE = -2  #: in a column that had no negative value: it admits -1, but not -9
ROWS_FOR_A_SPREAD = 2000  #: enough for a column's quartiles and spread


def plausible_range(values: FloatArray, least: FloatArray, most: FloatArray) -> FloatArray:
    """Give bounds (2, feature) that hold the training rows, and are none of their values.

    They are NaN where the rows are too few. A column with no negative value admits none below -2.
    """
    sample = values[:: len(values) // ROWS_FOR_A_SPREAD + 1]
    n_observed = np.maximum((~np.isnan(sample)).sum(axis=0), 1)
    with np.errstate(all="ignore"):
        mean = np.nansum(sample, axis=0) / n_observed
        spread = np.sqrt(np.nansum((sample - mean) ** 2, axis=0) / n_observed)
        reach = np.fmax(mean - least, most - mean) / spread / NORMAL_REACH
        # A heavy tail widens the bounds by the square of its reach, in steps that hide its value.
        n_doublings = np.floor(np.log2(np.fmax(reach, 1)))
        half_width = spread * (_BOUND * 4**n_doublings)
    is_known = (half_width > 0) & (len(values) > FEWEST_ROWS_BESIDE_A_CODE)
    half_width = np.where(is_known, half_width, np.nan)
    low = mean - half_width
    low = np.where(least >= 0, np.maximum(low, _LEAST_PLAUSIBLE), low)
    return np.array([low, mean + half_width])


def require_no_codes(
    values: FloatArray, ends: FloatArray, bounds: FloatArray, names: Array, index: Any
) -> None:
    """Raise if new rows have a code beyond the `bounds` (2, feature) of training.

    `ends` (2, feature) are the extremes of the new rows. A code with as many ordinary values near
    it is part of a tail that training missed, and passes.
    """
    passes_a_bound = (ends[0] < bounds[0]) | (ends[1] > bounds[1])
    for j in np.flatnonzero(passes_a_bound):
        column = values[:, j]
        is_outside = (column < bounds[0, j]) | (column > bounds[1, j])
        outside, counts = np.unique(column[is_outside], return_counts=True)
        if len(outside) > ROWS_FOR_A_SPREAD:
            continue
        is_code = np.array([looks_like_a_code(value) for value in outside], dtype=bool)
        for code, count in zip(outside[is_code].tolist(), counts[is_code], strict=True):
            is_near = outside / code > 1 / (1 + CODE_GAP)
            if count > counts[~is_code & is_near].sum():
                refuse_code(column, code, name=plain(names[j]), index=index)


def looks_like_a_code(value: float) -> bool:
    """Say whether a number is written as codes are, such as -1, -9, 99.9, 998 or 8888."""
    if float(value).is_integer() and abs(value) < 1e15:
        text = f"{value:.0f}"
    else:
        text = f"{value:.7g}"
    return _CODE.fullmatch(text) is not None


def refuse_code(column: FloatArray, code: float, name: Any, index: Any) -> NoReturn:
    """Raise the error that names a code, its column and its first row."""
    rows = np.flatnonzero(column == code)
    shown = int(code) if code.is_integer() else float(f"{code:.7g}")
    raise ColumnFault(
        f"Column {name!r} has {shown} in {counted(rows.size, 'row')}, far from its usual values; "
        f"the first is row {row_name(index, rows[0])}. That looks like a code for a missing value: "
        f"make it NaN, as with na_values=[{shown}] in read_csv. If it is a real measurement, "
        "change the column's unit.",
        name,
    )

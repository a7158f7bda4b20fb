"""Find training cells that are no measurements: codes such as -999, and extreme outliers.

Real measurements have heavy tails, so each rule asks for far more than a tail would give.
"""

from typing import Any

import numpy as np

from pymc_decide._data.codes import (
    CODE_GAP,
    FEWEST_ROWS_BESIDE_A_CODE,
    NORMAL_REACH,
    ROWS_FOR_A_SPREAD,
    looks_like_a_code,
    refuse_code,
)
from pymc_decide._data.faults import ColumnFault
from pymc_decide._data.names import plain
from pymc_decide._data.tables import row_name
from pymc_decide._types import Array, FloatArray
from pymc_decide._warnings import DataWarning, warn

_FEWEST_VALUES = 10  #: distinct ones beside a wild cell, for their spread to mean anything
_MOST_WILD_VALUES = 3  #: more distinct ones are a tail
_ROWS_A_WILD_CELL = 4  #: ordinary rows for each, at the least. With fewer they are a second mode
_LEAST_TOP = 10  #: -1 is a code only in a column that goes beyond this, since it ends short scales
_LONE_CODE = -100  #: a code below this counts even in one row, if no other value is negative
#: A cell is wild beyond this many standard deviations of the others, or beyond the second number
#: over the rows, since a small sample may miss a tail. Real tables reach about 20 and 4,500.
_WILD, _WILD_ROWS = 30, 6000
_DOUBTFUL = 15  #: nearer than that a cell may well be real, and from here on it gets a warning
_LOGNORMAL_REACH = 5  #: standard deviations of the logarithm, within which a far cell may be real


def require_measurements(
    values: FloatArray, ends: FloatArray, names: Array, index: Any, *, robust: bool
) -> None:
    """For training rows (obs, feature), with their extremes (2, feature). A `robust` model takes
    wild cells, but no codes."""
    if len(values) <= FEWEST_ROWS_BESIDE_A_CODE:
        return
    for j in _suspects(values, *ends):
        column, name = values[:, j], plain(names[j])
        distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if (code := _code(distinct, counts)) is not None:
            refuse_code(column, code, name, index)
        if robust or (found := _wild(distinct, counts)) is None:
            continue
        wild, beyond_doubt = found
        row = row_name(index, int(np.argmax(column == wild)))
        message = (
            f"Column {name!r} has {wild:g} in row {row}, where its median is "
            f"{np.nanmedian(column):g}. That lies so far out that it decides this column's part in "
            "the fit. Correct it, or make it NaN. If it is real, use gaussianize=True or Stack()."
        )
        if beyond_doubt:
            raise ColumnFault(message, name)
        warn(message, DataWarning)


def _suspects(values: FloatArray, least: FloatArray, most: FloatArray) -> list[int]:
    """The columns that end in a code, or far from the middle half of a sample of their values."""
    some = np.sort(values[:: len(values) // ROWS_FOR_A_SPREAD + 1], axis=0)
    count = (~np.isnan(some)).sum(axis=0)
    low, high = np.take_along_axis(some, np.outer([1, 3], count) // 4, axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        far = ~(np.maximum(most - high, low - least) < _DOUBTFUL / 3 * (high - low))
    ends = zip(far, least.tolist(), most.tolist(), strict=True)
    return [j for j, (odd, *two) in enumerate(ends) if odd or any(map(looks_like_a_code, two))]


def _code(distinct: FloatArray, counts: Array) -> float | None:
    """One that stands far from all ordinary values, or is the only kind of negative one."""
    low, high = 0, len(distinct)
    while low < high and distinct[low] < 0 and looks_like_a_code(distinct[low]):
        low += 1
    while low < high and distinct[high - 1] > 0 and looks_like_a_code(distinct[high - 1]):
        high -= 1
    if high - low < 2 or counts[low:high].sum() < FEWEST_ROWS_BESIDE_A_CODE:
        return None
    least, most = distinct[low], distinct[high - 1]
    if high < len(distinct) and distinct[-1] - most > CODE_GAP * (most - least):
        return float(distinct[-1])
    code, repeated = float(distinct[0]), counts[0] > 1
    if code == -1:  # which also ends many scales
        out_of_place = repeated and least >= 1 and most > _LEAST_TOP
    else:
        out_of_place = least >= 0 and (repeated or code < _LONE_CODE)
    far = least - code > CODE_GAP * (most - least)
    return code if low and (far or out_of_place) else None


def _wild(distinct: FloatArray, counts: Array) -> tuple[float, bool] | None:
    """The furthest value, if it and up to two others stand far apart from the rest; and whether
    that is further than any real tail would reach."""
    if len(distinct) <= _FEWEST_VALUES:
        return None
    median = distinct[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    with np.errstate(all="ignore"):
        order = np.argsort(-abs(distinct - median))
        distinct, counts = distinct[order], counts[order]
        for k in range(1, min(_MOST_WILD_VALUES, len(distinct) - _FEWEST_VALUES) + 1):
            rest, rows = distinct[k:], counts[k:].sum()
            mean = np.average(rest, weights=counts[k:])
            z = abs(distinct - mean) / np.sqrt(np.average((rest - mean) ** 2, weights=counts[k:]))
            distance = z[k - 1] / max(z[k] / NORMAL_REACH, 1) ** 2
            decisive = counts[:k] @ z[:k] ** 2 > rows > _ROWS_A_WILD_CELL * counts[:k].sum()
            if distance > _DOUBTFUL and decisive:
                far = distance > max(_WILD, _WILD_ROWS / rows)
                return float(distinct[0]), bool(far and not _in_a_skewed_tail(distinct, counts, k))
    return None


def _in_a_skewed_tail(distinct: FloatArray, counts: Array, k: int) -> bool:
    """Whether the first `k` values are ordinary beside the others on a logarithmic scale."""
    if distinct.min() <= 0:
        return False
    logs = np.log(distinct)
    rest = np.repeat(logs[k:], counts[k:])
    return bool(abs(logs[:k] - rest.mean()).max() < _LOGNORMAL_REACH * rest.std())

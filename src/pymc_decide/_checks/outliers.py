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
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, warn

_FEWEST_VALUES = 10  #: distinct ones beside an outlier, for their spread to mean anything
_MOST_OUTLYING_VALUES = 3  #: more distinct ones are a tail
_ROWS_PER_OUTLIER = 4  #: ordinary rows for each, at the least. With fewer they are a second mode
_LEAST_TOP = 10  #: -1 is a code only in a column that goes beyond this, since it ends short scales
_LONE_CODE = -100  #: a code below this counts even in one row, if no other value is negative
#: A cell is refused beyond this many standard deviations of the rest, and beyond the second number
#: over the rows, since a small sample may miss a tail. Real tables reach about 20 and 4,500.
_EXTREME = 30
_EXTREME_TIMES_ROWS = 6000
_DOUBTFUL = 15  #: nearer than that a cell may well be real, and from here on it gets a warning
_LOGNORMAL_REACH = 5  #: standard deviations of the logarithm, within which a far cell may be real


def require_measurements(
    values: FloatArray, ends: FloatArray, names: Array, index: Any, *, robust: bool
) -> None:
    """Raise if training rows have a code or an extreme outlier, and warn of a doubtful one.

    `values` is (obs, feature), and `ends` (2, feature) has their extremes. A `robust` model takes
    outliers, but no codes.
    """
    if len(values) <= FEWEST_ROWS_BESIDE_A_CODE:
        return
    least, most = ends
    for j in _suspect_columns(values, least, most):
        column = values[:, j]
        name = plain(names[j])
        distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        code = _find_code(distinct, counts)
        if code is not None:
            refuse_code(column, code, name=name, index=index)
        if robust:
            continue
        outlier = _find_outlier(distinct, counts)
        if outlier is None:
            continue
        value, is_extreme = outlier
        row = row_name(index, int(np.argmax(column == value)))
        message = (
            f"Column {name!r} has {value:g} in row {row}, where its median is "
            f"{np.nanmedian(column):g}. That lies so far out that it decides this column's part in "
            "the fit. Correct it, or make it NaN. If it is real, use gaussianize=True or Stack()."
        )
        if is_extreme:
            raise ColumnFault(message, name)
        warn(message, DataWarning)


def _suspect_columns(values: FloatArray, least: FloatArray, most: FloatArray) -> list[int]:
    """List the columns that end in a code, or far from the middle half of a sample of them."""
    sample = np.sort(values[:: len(values) // ROWS_FOR_A_SPREAD + 1], axis=0)
    n_observed = (~np.isnan(sample)).sum(axis=0)
    quartile_ranks = np.outer([1, 3], n_observed) // 4
    lower, upper = np.take_along_axis(sample, quartile_ranks, axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        reach = np.maximum(most - upper, lower - least)
        is_compact = reach < _DOUBTFUL / 3 * (upper - lower)
    return [
        j
        for j, (low, high) in enumerate(zip(least.tolist(), most.tolist(), strict=True))
        if not is_compact[j] or looks_like_a_code(low) or looks_like_a_code(high)
    ]


def _find_code(distinct: FloatArray, counts: IntArray) -> float | None:
    """Find a code that stands far from all ordinary values, or is the only kind of negative one.

    `distinct` has a column's values, sorted, and `counts` says how often each occurs.
    """
    # The ordinary values, distinct[start:stop], are left when possible codes are cut off both ends.
    start = 0
    stop = len(distinct)
    while start < stop and distinct[start] < 0 and looks_like_a_code(distinct[start]):
        start += 1
    while start < stop and distinct[stop - 1] > 0 and looks_like_a_code(distinct[stop - 1]):
        stop -= 1
    if stop - start < 2 or counts[start:stop].sum() < FEWEST_ROWS_BESIDE_A_CODE:
        return None
    least = distinct[start]
    most = distinct[stop - 1]
    if stop < len(distinct) and distinct[-1] - most > CODE_GAP * (most - least):
        return float(distinct[-1])
    if start == 0:
        return None

    code = float(distinct[0])
    is_repeated = counts[0] > 1
    if code == -1:  # which also ends many scales
        is_out_of_place = is_repeated and least >= 1 and most > _LEAST_TOP
    else:
        is_out_of_place = least >= 0 and (is_repeated or code < _LONE_CODE)
    is_far = least - code > CODE_GAP * (most - least)
    return code if is_far or is_out_of_place else None


def _find_outlier(distinct: FloatArray, counts: IntArray) -> tuple[float, bool] | None:
    """Find the furthest value, if it and up to two others stand far apart from the rest.

    Also say whether that is further than any real tail would reach.
    """
    if len(distinct) <= _FEWEST_VALUES:
        return None
    median = distinct[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    most_outlying = min(_MOST_OUTLYING_VALUES, len(distinct) - _FEWEST_VALUES)
    with np.errstate(all="ignore"):
        furthest_first = np.argsort(-abs(distinct - median))
        distinct = distinct[furthest_first]
        counts = counts[furthest_first]
        for k in range(1, most_outlying + 1):  # the first k values are set against the rest
            rest = distinct[k:]
            mean = np.average(rest, weights=counts[k:])
            spread = np.sqrt(np.average((rest - mean) ** 2, weights=counts[k:]))
            z_scores = abs(distinct - mean) / spread
            tail_allowance = max(z_scores[k] / NORMAL_REACH, 1) ** 2
            distance = z_scores[k - 1] / tail_allowance

            n_ordinary = counts[k:].sum()  # which is also the sum of their squared z-scores
            outweigh_the_rest = counts[:k] @ z_scores[:k] ** 2 > n_ordinary
            are_few = n_ordinary > _ROWS_PER_OUTLIER * counts[:k].sum()
            if distance > _DOUBTFUL and outweigh_the_rest and are_few:
                is_far = distance > max(_EXTREME, _EXTREME_TIMES_ROWS / n_ordinary)
                is_extreme = is_far and not _in_a_skewed_tail(distinct, counts, k)
                return float(distinct[0]), bool(is_extreme)
    return None


def _in_a_skewed_tail(distinct: FloatArray, counts: IntArray, k: int) -> bool:
    """Say whether the first `k` values are ordinary beside the others on a logarithmic scale."""
    if distinct.min() <= 0:
        return False
    logs = np.log(distinct)
    rest = np.repeat(logs[k:], counts[k:])
    return bool(abs(logs[:k] - rest.mean()).max() < _LOGNORMAL_REACH * rest.std())

"""Rows that repeat: by their weights, as copies, or under a column that names their patient."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_decide._data.faults import ColumnFault
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

FEW_VALUES = 10  #: a column with no more is a scale of steps, whose values tie by nature
#: Repeats are copies if they are so many times as common as independent columns would make them.
#: It leaves room for correlated columns.
_BEYOND_CHANCE = 5
_PILE = 0.1  #: of all rows. More that are equal share a floor or a filled-in value
_NOTABLE = 0.05  #: of all rows. Fewer copies widen an interval by under 5%

_FEWEST_PATIENTS = 10  #: a column of fewer levels may well be a sign of the label
_PATIENTS_A_LABEL = 3  #: and so may one with about a level for each label
_PURITY = 0.9  #: the share of the majority guess's errors that knowing the patient removes
_CHANCE = 1e-6  #: of so much agreement within the levels of a column that says nothing


def same_rows(values: Array) -> IntArray:
    """Codes from 0 up, in order of first appearance, that are equal where the rows are."""
    codes = np.zeros(len(values), dtype=np.int64)
    for column in values.T:
        levels, distinct = pd.factorize(column, use_na_sentinel=False)
        codes, seen = pd.factorize(codes * len(distinct) + levels)
        if len(seen) == len(values):
            break
    return codes


def are_whole(weights: FloatArray | None) -> bool:
    return weights is None or not (weights % 1).any()


def totals(codes: IntArray, weights: FloatArray | None, size: int = 0) -> FloatArray:
    return np.bincount(codes, weights, size).astype(float)


def weighted_median(values: FloatArray, weights: FloatArray) -> float:
    """Of those that are not NaN. With whole weights it is the median of the repeated values."""
    if not (seen := ~np.isnan(values)).any():
        return np.nan
    lower, upper = (
        np.quantile(sign * values[seen], 0.5, weights=weights[seen], method="inverted_cdf")
        for sign in (1, -1)
    )
    return float(lower / 2 - upper / 2)


def intraclass_correlation(
    sizes: FloatArray, total: float, explained: float, grand: float
) -> float:
    """By the analysis of variance, kept between 0 and 1, for groups of these `sizes`.

    The sums of squares are around 0: of the rows, of their groups' means, and of the mean of all.
    """
    n_rows, within_dof = sizes.sum(), np.maximum(sizes - 1, 0).sum()
    if within_dof == 0:
        return 0.0
    between, within = (explained - grand) / (len(sizes) - 1), (total - explained) / within_dof
    typical_size = max((n_rows - (sizes**2).sum() / n_rows) / (len(sizes) - 1), 1)
    rho = (between - within) / (between + (typical_size - 1) * within + 1e-300)
    return float(np.clip(rho, 0, 1).round(9))


def find_copies(numbers: FloatArray, weights: FloatArray | None) -> IntArray:
    """(obs,): one code for rows that are copies in their continuous columns, and -1 for the rest.

    Rows that tie by nature, as in a table of categories, are different cases. Holding all of them
    out together would hide from a fit the very cell that it is tested on.
    """
    none, counts = np.full(len(numbers), -1), weights if are_whole(weights) else None
    if numbers.shape[1] < 2 or (counts is None and len(pd.unique(numbers[:, 0])) == len(numbers)):
        return none
    if (columns := _continuous(numbers)).shape[1] < 2:
        return none
    kind = same_rows(columns)
    rows, distinct = totals(kind, counts), columns[np.unique(kind, return_index=True)[1]]
    measured = ~np.isnan(distinct) & (distinct != 0)
    able = (measured.sum(axis=1) >= 2) & ((rows <= _PILE * rows.sum()) | (rows <= np.median(rows)))
    if not (repeated := able & (rows > 1)).any():
        return none
    expected_twins = np.full(len(distinct), float(len(distinct)))
    for column in distinct.T:
        codes = same_rows(column[:, None])
        expected_twins *= np.bincount(codes)[codes] / len(distinct)
    if repeated.sum() < _BEYOND_CHANCE * expected_twins[able].sum():
        return none
    return np.where(repeated[kind], kind, -1)


def _continuous(numbers: FloatArray) -> FloatArray:
    """Columns that rank the rows alike, such as one measurement in two units, count once."""
    least, kept = min(FEW_VALUES, same_rows(numbers).max(initial=0) / 2), {}
    for j, column in enumerate(numbers.T):
        values, ranks = np.unique(column, return_inverse=True)
        if len(values) > max(least, 2):
            kept[min(ranks.tobytes(), (ranks.max() - ranks).tobytes())] = j
    return numbers[:, list(kept.values())]


def are_notable(units: IntArray, weights: FloatArray | None) -> bool:
    """Whether enough rows are copies to make the rows no sample of independent cases."""
    rows = totals(units, weights if are_whole(weights) else None)
    return bool(np.count_nonzero(rows) < (1 - _NOTABLE) * rows.sum())


def cut(weights: FloatArray, divisible: BoolArray, most: float) -> tuple[IntArray, FloatArray]:
    """Each piece's row and weight. A `divisible` row is cut into the rows that it stands for; or
    into larger pieces, if there would be over `most`."""
    size = max(weights[divisible].sum() / most, 1)
    n_pieces = np.where(divisible, np.maximum(weights // size, 1), 1).astype(int)
    row = np.repeat(np.arange(len(weights)), n_pieces)
    turn = np.arange(len(row)) - (np.cumsum(n_pieces) - n_pieces)[row]
    whole, rest = np.divmod(weights[row], n_pieces[row])
    return row, whole + np.clip(rest - turn, 0, 1)


def require_no_patients(
    name: Any, levels: FloatArray, codes: IntArray, weights: FloatArray | None
) -> None:
    """Of one categorical column, given by its codes."""
    known = (levels >= 0) & (codes >= 0)
    if not known.any() or levels[known].max() + 1 < _FEWEST_PATIENTS:
        return
    n_labels, own = codes.max() + 1, levels[known].astype(int)
    counts = weights[known] if weights is not None and are_whole(weights) else None
    table = totals(own * n_labels + codes[known], counts, (own.max() + 1) * n_labels)
    table = table.reshape(-1, n_labels)
    table = table[table.sum(axis=1) > 1]
    n_levels, n_rows = len(table), table.sum()
    # A sign of the label has few levels with many rows each, or about one level for each label.
    if n_levels < max(_FEWEST_PATIENTS, _PATIENTS_A_LABEL * n_labels, np.sqrt(n_rows / 2)):
        return
    by_label = table.sum(axis=0)
    pure = n_rows - table.max(axis=1).sum() <= (1 - _PURITY) * (n_rows - by_label.max())
    if pure and ((by_label / n_rows) ** 2).sum() ** (n_rows - n_levels) < _CHANCE:
        raise ColumnFault(
            f"The column {name!r} has {n_levels:,} levels whose rows share their label, so it "
            "likely names patients who have several rows. Those rows are not independent: drop "
            f"the column from X, and pass it as groups=. If they are, pass groups=range(len(X)).",
            name,
        )

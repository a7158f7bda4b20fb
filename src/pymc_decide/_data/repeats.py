"""Find and count rows that repeat, be it by their weights, as copies, or within groups."""

import numpy as np
import pandas as pd

from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

FEW_VALUES = 10  #: a column with no more is a scale of steps, whose values tie by nature
#: Repeats are copies if they are so many times as common as independent columns would make them.
#: It leaves room for correlated columns.
_BEYOND_CHANCE = 5
_PILE = 0.1  #: of all rows. More that are equal share a floor or a filled-in value
_NOTABLE = 0.05  #: of all rows. Fewer copies widen an interval by under 5%


def same_rows(values: Array) -> IntArray:
    """Give codes from 0 up, in order of first appearance, that are equal where the rows are."""
    codes = np.zeros(len(values), dtype=np.int64)
    for column in values.T:
        cell_codes, distinct_cells = pd.factorize(column, use_na_sentinel=False)
        codes, distinct_rows = pd.factorize(codes * len(distinct_cells) + cell_codes)
        if len(distinct_rows) == len(values):
            break
    return codes


def are_whole(weights: FloatArray | None) -> bool:
    """Say whether the weights can be counts of rows. None stands for weights of 1."""
    return weights is None or not (weights % 1).any()


def totals(codes: IntArray, weights: FloatArray | None, size: int = 0) -> FloatArray:
    """Sum the weights for each code, in an array of at least this `size`."""
    return np.bincount(codes, weights, size).astype(float)


def weighted_median(values: FloatArray, weights: FloatArray) -> float:
    """Give the median of the values that are not NaN.

    With whole weights it is the median of the repeated values.
    """
    is_observed = ~np.isnan(values)
    if not is_observed.any():
        return np.nan
    values = values[is_observed]
    weights = weights[is_observed]
    lower = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    upper = -np.quantile(-values, 0.5, weights=weights, method="inverted_cdf")
    return float(lower / 2 + upper / 2)


def intraclass_correlation(
    sizes: FloatArray, total: float, explained: float, grand: float
) -> float:
    """Estimate the correlation within groups of these `sizes`, by the analysis of variance.

    The sums of squares are around 0: `total` is that of the rows, `explained` of their groups'
    means, and `grand` of the mean of all. The result is kept between 0 and 1.
    """
    within_dof = np.maximum(sizes - 1, 0).sum()
    if within_dof == 0:
        return 0.0
    between_dof = len(sizes) - 1
    mean_square_between = (explained - grand) / between_dof
    mean_square_within = (total - explained) / within_dof

    n_rows = sizes.sum()
    typical_size = max((n_rows - (sizes**2).sum() / n_rows) / between_dof, 1)
    excess = mean_square_between - mean_square_within
    scale = mean_square_between + (typical_size - 1) * mean_square_within
    correlation = excess / (scale + 1e-300)  # no 0 / 0 where nothing varies
    return float(np.clip(correlation, 0, 1).round(9))


def find_copies(numbers: FloatArray, weights: FloatArray | None) -> IntArray:
    """Give one code (obs,) to rows that are copies in their continuous columns, and -1 to the rest.

    Rows that tie by nature, as in a table of categories, are different cases. Holding all of them
    out together would hide from a fit the very cell that it is tested on.
    """
    no_copies = np.full(len(numbers), -1)
    counts = weights if are_whole(weights) else None
    if numbers.shape[1] < 2:
        return no_copies
    if counts is None and len(pd.unique(numbers[:, 0])) == len(numbers):
        return no_copies
    continuous = _continuous_columns(numbers)
    if continuous.shape[1] < 2:
        return no_copies

    pattern = same_rows(continuous)  # (obs,): a place among the distinct rows
    n_rows = totals(pattern, counts)
    _, first_rows = np.unique(pattern, return_index=True)
    distinct = continuous[first_rows]
    n_measured = (~np.isnan(distinct) & (distinct != 0)).sum(axis=1)
    is_no_pile = (n_rows <= _PILE * n_rows.sum()) | (n_rows <= np.median(n_rows))
    is_eligible = (n_measured >= 2) & is_no_pile
    is_repeated = is_eligible & (n_rows > 1)
    if not is_repeated.any():
        return no_copies
    if is_repeated.sum() < _BEYOND_CHANCE * _expected_twins(distinct)[is_eligible].sum():
        return no_copies
    return np.where(is_repeated[pattern], pattern, -1)


def _continuous_columns(numbers: FloatArray) -> FloatArray:
    """Keep the columns that have many values.

    Columns that rank the rows alike, such as one measurement in two units, count once.
    """
    few_values = max(min(FEW_VALUES, same_rows(numbers).max(initial=0) / 2), 2)
    column_by_ranking = {}
    for j, column in enumerate(numbers.T):
        values, ranks = np.unique(column, return_inverse=True)
        if len(values) > few_values:
            reversed_ranks = ranks.max() - ranks
            ranking = min(ranks.tobytes(), reversed_ranks.tobytes())
            column_by_ranking[ranking] = j
    return numbers[:, list(column_by_ranking.values())]


def _expected_twins(distinct: FloatArray) -> FloatArray:
    """Say how many rows would equal each of these by chance, if the columns were independent."""
    expected = np.full(len(distinct), float(len(distinct)))
    for column in distinct.T:
        codes = same_rows(column[:, None])
        expected *= np.bincount(codes)[codes] / len(distinct)
    return expected


def has_many_copies(units: IntArray, weights: FloatArray | None) -> bool:
    """Say whether enough rows are copies to make the rows no sample of independent cases."""
    counts = weights if are_whole(weights) else None
    unit_sizes = totals(units, counts)
    return bool(np.count_nonzero(unit_sizes) < (1 - _NOTABLE) * unit_sizes.sum())


def cut(weights: FloatArray, divisible: BoolArray, most: float) -> tuple[IntArray, FloatArray]:
    """Expand each `divisible` row into the rows that it stands for; give their origins and weights.

    If that would make over `most` rows, each expanded row stands for several.
    """
    target_weight = max(weights[divisible].sum() / most, 1)
    n_expanded = np.where(divisible, np.maximum(weights // target_weight, 1), 1).astype(int)
    origin = np.repeat(np.arange(len(weights)), n_expanded)

    # Each gets an equal whole share of its origin's weight, and the first ones get the remainder.
    starts = np.cumsum(n_expanded) - n_expanded
    turn = np.arange(len(origin)) - starts[origin]
    share, remainder = np.divmod(weights[origin], n_expanded[origin])
    return origin, share + np.clip(remainder - turn, 0, 1)

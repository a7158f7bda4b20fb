"""Find the rows that a scatter matrix would give away, and the cells that single them out.

Suppose that some combination of the columns is the same in all rows but one, as a flag is that only
one patient has. That combination's cross-products with the other columns are then that row. Such a
*lone* row has a leverage of 1 among the rows that were summed.

A few of its cells make it so. Once those are replaced by what the other rows predict, the row is
like any other, and the sums no longer single it out.

A row that lies far out in most columns has no such few cells. The principal components of the
matrix hold it, and it cannot be hidden.
"""

from dataclasses import dataclass, replace

import numpy as np

from pymc_decide._data.repeats import FEW_VALUES, are_whole, totals
from pymc_decide._data.training import row_hashes
from pymc_decide._statistics.moments import NO_ROWS, Moments
from pymc_decide._statistics.normal_scores import FEWEST_ROWS
from pymc_decide._types import BoolArray, FloatArray, IntArray

#: From this leverage on, the sums give a row to a tenth of a standard deviation.
_LONE_LEVERAGE = 0.99
#: A lone row's cells are set apart until the rest of it has at most this leverage.
_ORDINARY_LEVERAGE = 0.9
#: A table is tall if its rows outnumber its columns twice over, and by at least this many. Chance
#: then gives a row a leverage of 0.99 in about one table of 10,000.
_FEWEST_SPARE_ROWS = 5
#: A row is a principal component if its share of that component's variance, times that component's
#: share of the row's squared length, is more than this. The two then correlate by over 0.9.
_OWN_COMPONENT = 0.8
#: In a wide table, so many rows for each of the leading components make them a tall table again.
_ROWS_A_COMPONENT = 4
_ROUNDING = 1e-11  #: an eigenvalue of a correlation matrix that stands for 0
_TIE = 0.99  #: of the best gain. Among cells that gain this much, the first column is taken
_MOST_COPIES = 100  #: of one row, which the shortcut for large tables allows for


@dataclass(frozen=True)
class WeightedRows:
    """Numeric training rows with their labels."""

    values: FloatArray  #: (obs, feature)
    codes: IntArray
    weights: FloatArray

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: IntArray | BoolArray) -> "WeightedRows":
        return WeightedRows(self.values[rows], self.codes[rows], self.weights[rows])


@dataclass(frozen=True)
class LoneRows:
    """What a search found among the rows of one scatter matrix."""

    #: (obs, feature): for a cell that singles its row out, its distance from what the other rows
    #: predict. It is 0 for every other cell.
    surplus: FloatArray
    #: Whether taking the surplus away hides them. It does not where most of the rows are lone, or
    #: where the principal components hold one.
    can_be_hidden: bool
    #: Whether the rows are so few that only columns of few values were judged.
    is_wide: bool

    @property
    def rows(self) -> BoolArray:
        return np.count_nonzero(self.surplus, axis=1) > 0


def has_measurements(values: FloatArray) -> bool:
    """Say whether some column has so many values that equal rows are copies of one case."""
    sample = values[:: len(values) // 2000 + 1]
    return any(len(np.unique(column)) > FEW_VALUES for column in sample.T)


def rules_out_lone_rows(
    moments: Moments, place: int, ends: FloatArray, largest_weight: float
) -> bool:
    """Say whether the extremes of a large table already show that no row is lone.

    `place` is that of a scatter matrix in `moments`, and `ends` is (2, feature). The bound saves a
    pass over the rows.
    """
    classes = slice(None) if len(moments.scatter) == 1 else [place]
    counts = moments.count[classes, 0]
    scatter = moments.scatter[place, 0]
    heaviest = _MOST_COPIES * largest_weight
    if counts.min() <= heaviest or not np.isfinite(scatter).all() or not np.diag(scatter).all():
        return False
    spread = np.sqrt(np.diag(scatter))
    reach = abs(ends[:, None] - moments.mean[classes, 0]).max(axis=(0, 1)) / spread
    least_eigenvalue = np.linalg.eigvalsh(scatter / np.outer(spread, spread))[0]
    bound = 1 / counts.min() + reach @ reach / max(least_eigenvalue, _ROUNDING)
    return bool(heaviest * bound < _LONE_LEVERAGE)


def find_lone_rows(rows: WeightedRows, earlier: Moments, is_measured: bool) -> LoneRows:
    """Search rows that share one scatter matrix with the `earlier` ones, of which none is lone.

    A missing value stands at its column's median. That can blur a relation between two columns, so
    the complete rows are searched once more on their own.
    """
    lone = _search_all_and_complete(rows, earlier, is_measured)
    remainder = replace(rows, values=_filled_by_medians(rows.values) - lone.surplus)
    offsets = _in_components(remainder, earlier, is_measured=is_measured, is_wide=lone.is_wide)
    if not offsets.any():
        return lone
    return LoneRows(lone.surplus + offsets, can_be_hidden=False, is_wide=lone.is_wide)


def _in_components(
    rows: WeightedRows, earlier: Moments, *, is_measured: bool, is_wide: bool
) -> FloatArray:
    """Give the offsets (obs, feature) of the rows that principal components hold, and else 0.

    Such a row is itself one of them, or in a wide table the leading ones single it out.
    """
    sums = _Sums.of(rows, earlier)
    offsets = rows.values - sums.means[rows.codes]
    standard = offsets / sums.spread
    variances, axes = np.linalg.eigh(sums.scatter / np.outer(sums.spread, sums.spread))
    squares = (standard @ axes) ** 2  # (obs, component)

    hashes = row_hashes(rows.values) + rows.codes.astype(np.uint64)
    distinct, copy_of = np.unique(hashes, return_inverse=True)
    weights = totals(copy_of, rows.weights)[copy_of]
    shares_of_component = weights[:, None] * squares / np.maximum(variances, _ROUNDING)
    shares_of_row = squares / np.maximum(squares.sum(axis=1, keepdims=True), NO_ROWS)
    is_held = (shares_of_component * shares_of_row).max(axis=1) > _OWN_COMPONENT
    n_leading = int(len(distinct) + earlier.count.sum()) // _ROWS_A_COMPONENT
    if is_wide and n_leading:
        of_the_mean = weights / sums.counts[rows.codes]
        is_held |= of_the_mean + shares_of_component[:, -n_leading:].sum(axis=1) > _LONE_LEVERAGE
    if not is_measured:  # a cell of a frequency table is no case
        is_held &= weights < FEWEST_ROWS
    return offsets * is_held[:, None]


def _search_all_and_complete(rows: WeightedRows, earlier: Moments, is_measured: bool) -> LoneRows:
    lone = _search(rows, earlier, is_measured)
    complete = np.isnan(rows.values).sum(axis=1) == 0
    if complete.all() or not _is_tall(complete.sum() + earlier.count.sum(), rows.values.shape[1]):
        return lone
    remainder = WeightedRows(rows.values - lone.surplus, rows.codes, rows.weights)
    again = _search(remainder.take(complete), earlier, is_measured)
    surplus = lone.surplus.copy()
    surplus[complete] += again.surplus
    return LoneRows(surplus, lone.can_be_hidden and again.can_be_hidden, lone.is_wide)


def _is_tall(n_rows: float, n_columns: int) -> bool:
    n_terms = n_columns + 1
    return n_rows - n_terms >= max(n_terms, _FEWEST_SPARE_ROWS)


def _search(rows: WeightedRows, earlier: Moments, is_measured: bool) -> LoneRows:
    """Search once, with copies merged into one row and missing values filled in."""
    _, first, copy_of = np.unique(
        row_hashes(rows.values) + rows.codes.astype(np.uint64),
        return_index=True,
        return_inverse=True,
    )
    missing = np.isnan(rows.values[first])
    filled = _filled_by_medians(rows.values[first])
    distinct = WeightedRows(filled, rows.codes[first], totals(copy_of, rows.weights))

    n_rows = len(distinct) + earlier.count.sum()
    is_wide = not _is_tall(n_rows, filled.shape[1])
    columns = _judged_columns(distinct, earlier, is_wide)
    surplus = np.zeros(filled.shape)
    if not columns.any():
        return LoneRows(surplus[copy_of], can_be_hidden=True, is_wide=is_wide)

    distinct = WeightedRows(filled[:, columns], distinct.codes, distinct.weights)
    earlier = earlier.select(columns)
    everyone = _Sums.of(distinct, earlier)
    is_lone = everyone.leverage(distinct) > _LONE_LEVERAGE
    if not is_measured and are_whole(rows.weights):  # a cell of a frequency table is no case
        is_lone &= distinct.weights < FEWEST_ROWS
    if is_lone.any():
        others = _Sums.of(distinct.take(~is_lone), earlier)
        surplus[np.ix_(is_lone, columns)] = _surplus(
            distinct.take(is_lone), missing[np.ix_(is_lone, columns)], others, everyone.spread
        )
    can_be_hidden = 2 * surplus.any(axis=1).sum() <= n_rows
    return LoneRows(surplus[copy_of], bool(can_be_hidden), is_wide)


def _filled_by_medians(values: FloatArray) -> FloatArray:
    missing = np.isnan(values)
    if not missing.any():
        return values
    medians = np.nanmedian(np.where(missing.all(axis=0), 0.0, values), axis=0)
    return np.where(missing, medians, values)


def _judged_columns(rows: WeightedRows, earlier: Moments, is_wide: bool) -> BoolArray:
    """Choose the columns from which a reader of the file could find a revealing combination.

    With about as many columns as rows, every row has a leverage of 1, and yet nothing shows which
    combination belongs to it. Only a column of few values does, or one that a single row dominates.
    """
    if not is_wide:
        return np.ones(rows.values.shape[1], bool)
    n_values = 1 + np.count_nonzero(np.diff(np.sort(rows.values, axis=0), axis=0), axis=0)
    has_few_values = n_values <= np.clip(len(rows) / 2, 2, FEW_VALUES)

    counts, means, offsets = _centred(rows, earlier)
    squares = rows.weights[:, None] * offsets**2
    total = squares.sum(axis=0) + np.diag(earlier.scatter[0, 0])
    total += earlier.count[:, 0] @ (earlier.mean[:, 0] - means) ** 2
    leverage = (rows.weights / counts[rows.codes])[:, None] + squares / np.maximum(total, NO_ROWS)
    has_company = rows.weights < counts[rows.codes]
    return (total > 0) & (has_few_values | (leverage[has_company] > _LONE_LEVERAGE).any(axis=0))


def _centred(rows: WeightedRows, earlier: Moments) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Give each class's count and mean, with the earlier rows, and each row's offset from its mean.

    All is measured from one of the values, so that a constant has offsets of exactly 0.
    """
    earlier_counts = earlier.count[:, 0]
    origin = earlier.mean[:, 0].copy()
    origin[rows.codes] = rows.values
    counts = earlier_counts + totals(rows.codes, rows.weights, len(origin))
    sums = earlier_counts[:, None] * (earlier.mean[:, 0] - origin)
    from_origin = rows.values - origin[rows.codes]
    np.add.at(sums, rows.codes, rows.weights[:, None] * from_origin)
    shift = sums / np.maximum(counts, NO_ROWS)[:, None]
    return counts, origin + shift, from_origin - shift[rows.codes]


@dataclass(frozen=True)
class _Sums:
    """The classes' counts and means, and the one scatter matrix around those means."""

    counts: FloatArray  #: (label,)
    means: FloatArray  #: (label, feature)
    scatter: FloatArray

    @classmethod
    def of(cls, rows: WeightedRows, earlier: Moments) -> "_Sums":
        counts, means, offsets = _centred(rows, earlier)
        gaps = earlier.mean[:, 0] - means
        scatter = (offsets.T * rows.weights) @ offsets
        scatter += earlier.scatter[0, 0] + (gaps.T * earlier.count[:, 0]) @ gaps
        return cls(counts, means, scatter)

    @property
    def spread(self) -> FloatArray:
        """The root of each column's sum of squares, or infinity for a constant."""
        squares = np.diag(self.scatter)
        return np.where(squares > 0, np.sqrt(squares), np.inf)

    def whitening(self, spread: FloatArray) -> FloatArray:
        """Give W, with W W' the inverse of the scatter in units of `spread`."""
        eigenvalues, axes = np.linalg.eigh(self.scatter / np.outer(spread, spread))
        return axes / np.sqrt(np.maximum(eigenvalues, _ROUNDING))

    def leverage(self, rows: WeightedRows) -> FloatArray:
        offsets = (rows.values - self.means[rows.codes]) / self.spread
        distances = ((offsets @ self.whitening(self.spread)) ** 2).sum(axis=1)
        return rows.weights * (1 / self.counts[rows.codes] + distances)


def _surplus(
    lone: WeightedRows, missing: BoolArray, others: _Sums, spread: FloatArray
) -> FloatArray:
    """(lone row, feature): how far the revealing cells lie from what the other rows predict."""
    whitening = others.whitening(spread)
    precision = whitening @ whitening.T
    offsets = (lone.values - others.means[lone.codes]) / spread
    surplus = np.zeros(offsets.shape)
    for row, (offset, weight) in enumerate(zip(offsets, lone.weights, strict=True)):
        if not others.counts[lone.codes[row]]:  # its whole class is lone, so nothing predicts it
            surplus[row] = lone.values[row]
            continue
        revealing = _revealing_cells(offset * np.sqrt(weight), precision, missing[row])
        unknown = revealing | missing[row]
        residual = np.linalg.solve(precision[np.ix_(unknown, unknown)], precision[unknown] @ offset)
        surplus[row, unknown] = residual * np.nan_to_num(spread[unknown], posinf=0)
    return np.where(missing, 0.0, surplus)


def _revealing_cells(offset: FloatArray, precision: FloatArray, missing: BoolArray) -> BoolArray:
    """Choose cells of one row, the most surprising first, until the rest of it is ordinary."""
    ordinary_distance = _ORDINARY_LEVERAGE / (1 - _ORDINARY_LEVERAGE)
    for cell in np.flatnonzero(missing).tolist():
        precision = _without(precision, cell)
    revealing = np.zeros(len(offset), bool)
    while (remaining := np.flatnonzero(~(revealing | missing))).size:
        pull = precision[np.ix_(remaining, remaining)] @ offset[remaining]
        if offset[remaining] @ pull <= ordinary_distance:
            break
        gains = pull**2 / np.diag(precision)[remaining]
        cell = remaining[np.argmax(gains >= _TIE * gains.max())]
        revealing[cell] = True
        precision = _without(precision, cell)
    return revealing


def _without(precision: FloatArray, cell: int) -> FloatArray:
    """Marginalise one cell, whose line of the precision becomes 0."""
    return precision - np.outer(precision[cell], precision[cell]) / precision[cell, cell]

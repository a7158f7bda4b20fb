"""Signs that a training table was misread, or gives its labels away."""

from typing import Any

import numpy as np
import scipy

from pymc_decide._checks.outliers import require_measurements
from pymc_decide._data.columns import looks_like_a_data_row, looks_like_an_index
from pymc_decide._data.faults import ColumnFault
from pymc_decide._data.names import plain, quote
from pymc_decide._data.repeats import require_no_patients, totals
from pymc_decide._data.rows import Rows
from pymc_decide._data.training import Training
from pymc_decide._statistics.absences import require_no_telling_blanks
from pymc_decide._types import FloatArray, IntArray
from pymc_decide._warnings import DataWarning, warn

_IDENTIFIER_SHARE = 0.8
_FEWEST_TO_JUDGE = 8
_LONG_RUN = 30  #: of consecutive numbers, which makes a row number
_CHANCE = 1e-3  #: of refusing a row number that says nothing about the label


def require_independent_rows(training: Training, table: Rows) -> None:
    """Unless the groups are given."""
    if training.groups is None:
        for j in np.flatnonzero(~table.schema.numeric):
            name = plain(table.schema.features[j])
            require_no_patients(name, table.values[:, j], training.codes, training.weights)


def check_table(training: Training, *, robust: bool) -> None:
    """A `robust` model takes wild cells."""
    rows, numeric = training.rows, training.rows.schema.numeric
    training.target.require_classes()
    require_independent_rows(training, rows)
    if rows.schema.named:
        _require_a_header(training)
        _check_row_numbers(training)
    values = rows.values if numeric.all() else rows.values[:, numeric]
    require_measurements(
        values, rows.ends[:, numeric], rows.schema.features[numeric], rows.index, robust=robust
    )


def require_useful_columns(training: Training) -> None:
    """Raise if a column of the whole table is an identifier, or holds only ticks and blanks."""
    schema, counts = training.rows.schema, training.counts
    rows_for_each_count = max(len(counts) / counts.sum(), 1) if len(counts) else 1
    for feature in np.flatnonzero(~schema.numeric):
        codes = training.rows.values[:, feature]
        seen = codes >= 0
        level_counts = totals(codes[seen].astype(int), counts[seen])
        require_no_identifier(plain(schema.features[feature]), level_counts * rows_for_each_count)
    require_no_telling_blanks(training.sample())


def require_no_identifier(name: Any, level_counts: FloatArray) -> None:
    """Raise if nearly every row has a level of its own. In part of a table, that may be chance."""
    n_levels, n_rows = np.count_nonzero(level_counts), level_counts.sum()
    if n_rows >= _FEWEST_TO_JUDGE and n_levels > _IDENTIFIER_SHARE * n_rows:
        raise ColumnFault(
            f"The column {name!r} differs in nearly every row, so it is likely an identifier. "
            "Nothing can be learned from it, and a saved model would list its values. Drop it, or "
            f"make it the index: X.set_index({name!r}).",
            name,
        )


def _require_a_header(training: Training) -> None:
    """Without one, pandas takes the first row for the names, and that row is lost."""
    rows = training.rows
    names = rows.schema.features[rows.schema.numeric].tolist()
    if not looks_like_a_data_row(names):
        return
    numbers = np.array(names, float)
    least, most = rows.ends[:, rows.schema.numeric]
    if np.mean((least <= numbers) & (numbers <= most)) > 0.5:
        raise ValueError(
            f"The column names {quote(names, 4)} look like a row of data. If the file has no "
            "header, read it with header=None. If they are names, use X.add_prefix('x')."
        )


def _check_row_numbers(training: Training) -> None:
    """In a file that is sorted by its label, a row number would seem a perfect feature."""
    rows, names = training.rows, training.rows.schema.features
    suspect = np.array([looks_like_an_index(name) for name in names.tolist()])
    if len(rows) >= _LONG_RUN and len(names) > 1:
        suspect |= (np.diff(rows.values[:_LONG_RUN], axis=0) == 1).all(axis=0)
    suspect &= rows.schema.numeric & ~np.isnan(rows.values[:_LONG_RUN]).all(axis=0)
    for j in np.flatnonzero(suspect):
        found = f"The column {plain(names[j])!r} looks like an index or a row number"
        remedy = "Drop it, or read the file with index_col=0."
        if _numbers_the_classes(rows.values[:, j], training.codes):
            raise ColumnFault(
                f"{found}, and gives the label away, as it does where a file is sorted. {remedy} "
                "If it is a measurement, give it another name and unit.",
                plain(names[j]),
            )
        warn(f"{found}, and is used as a feature. {remedy}", DataWarning)


def _numbers_the_classes(column: FloatArray, codes: IntArray) -> bool:
    """Whether it is a whole number of its own for each row, whose ranks differ by class."""
    known = ~np.isnan(column) & (codes >= 0)
    column, codes = column[known], codes[known]
    parts = [column[codes == k] for k in np.unique(codes)]
    if len(parts) < 2 or (column % 1).any() or len(np.unique(column)) < len(column):
        return False
    return bool(scipy.stats.kruskal(*parts).pvalue < _CHANCE)

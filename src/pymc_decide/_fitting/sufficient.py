"""The sufficient statistics of training rows, and the screening that they allow before any fit.

They are counts and moments by class, and those of several batches merge exactly. Screening finds
the columns that are empty, constant or a likely leak of the label.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy

from pymc_decide._checks.lone_rows import WeightedRows
from pymc_decide._checks.table import check_table, require_no_identifier
from pymc_decide._checks.watchlist import Watchlist
from pymc_decide._data.columns import marks_of_missing, sort_levels
from pymc_decide._data.labels import merge_labels
from pymc_decide._data.names import counted, find, locate, places_of, plain, quote
from pymc_decide._data.repeats import totals
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._data.training import LazyTraining, Training
from pymc_decide._fitting.shares import NothingVaries
from pymc_decide._runtime import require_memory
from pymc_decide._statistics.missing_values import Statistics
from pymc_decide._statistics.moments import STRUCTURES, Moments, Structure
from pymc_decide._statistics.spread import Spread
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, ModelWarning, warn

_LEAST_MAGNITUDE = 1e-140  #: below this, the squares of a feature's values come near to underflow
_MOST_NAMED = 3  #: columns that are warned of as unobserved in some class
_FINDINGS = {
    "empty": "has no values, so it is left out. A trailing separator in a file makes one.",
    "constant": "is constant: it says nothing about the class, and is left out.",
    "leak": (
        "is constant within every class but differs between them, so it is likely a leak of the "
        "label. It is used: drop it unless it is known before the label is."
    ),
}


@dataclass(frozen=True)
class Screening:
    """What a look at each feature on its own shows."""

    is_useful: BoolArray  #: it is neither empty nor constant
    is_leak: BoolArray  #: it is constant within every class, and differs between them


@dataclass(frozen=True)
class SufficientStatistics:
    """The counts and moments of training rows in each class. Those of batches merge exactly."""

    schema: Schema
    labels: Array
    rows: FloatArray  #: (label,), those with no feature at all included
    numeric: Statistics | None
    levels: tuple[FloatArray, ...]  #: (label, level) for each categorical feature

    pairs: FloatArray | None = None  #: (label, level, level) over all of those, if they are several
    #: Of the numeric features, where the statistics may come to be saved. It covers all columns.
    watchlist: Watchlist | None = None

    @classmethod
    def of(cls, structure: Structure, training: Training) -> "SufficientStatistics":
        """Count the rows, with the cross-products that this covariance structure needs."""
        return _count(structure, training, with_pairs=True)

    @classmethod
    def of_each_column(cls, training: Training) -> "SufficientStatistics":
        """Count the rows with no cross-products, which is enough for screening."""
        return _count(STRUCTURES["diagonal"], training, with_pairs=False)

    @classmethod
    def watched(cls, structure: Structure, training: Training) -> "SufficientStatistics":
        """Count the rows, and search them for any that the statistics would give away."""
        statistics = _count(structure, training, with_pairs=True)
        if statistics.numeric is None:
            return statistics
        rows = training.rows
        numbers = WeightedRows(_numeric_values(rows), training.codes, training.counts)
        watchlist = Watchlist.of(statistics.numeric, numbers, rows.ends[:, rows.schema.numeric])
        return replace(statistics, watchlist=watchlist)

    @classmethod
    def of_chunks(
        cls, structure: Structure, training: LazyTraining
    ) -> tuple["SufficientStatistics", Training]:
        """Count Dask rows in one pass, and give a sample of them too.

        The sample stands for all rows in the checks of the table.
        """
        statistics, sample = training.summarise(partial(cls.watched, structure), cls.merge)
        check_table(sample, robust=False)
        return statistics, sample.recoded(statistics.schema, statistics.labels).labelled()

    def with_structure(self, structure: Structure) -> "SufficientStatistics":
        """Reduce the statistics of full covariances to those of any structure."""
        numeric = self.numeric
        if numeric is not None:
            numeric = numeric.with_structure(structure)
        watchlist = self.watchlist
        if watchlist is not None:
            watchlist = watchlist.with_structure(structure)
        return replace(self, numeric=numeric, watchlist=watchlist)

    def with_lone_rows_hidden(self) -> "SufficientStatistics":
        """Set apart the cells that single a row out, where that hides all such rows."""
        if self.watchlist is None or not self.watchlist.can_hide:
            return self
        return replace(self, numeric=self.watchlist.hidden)

    def merge(self, other: "SufficientStatistics") -> "SufficientStatistics":
        """Add two batches together, over all the labels and levels of either."""
        if not len(other.labels):
            return self
        if not len(self.labels):
            return other
        schema = _merged_schema(self.schema, other.schema)
        return _combine([self, other], merge_labels(self.labels, other.labels), schema)

    def with_labels(self, labels: Array) -> "SufficientStatistics":
        """Place the statistics among more labels, of which some have no rows."""
        return _combine([self], labels, self.schema)

    def select(self, kept: BoolArray) -> "SufficientStatistics":
        """Keep only these features."""
        if kept.all():
            return self
        kept_numeric = kept[self.schema.numeric]
        kept_categorical = kept[~self.schema.numeric]
        numeric = None
        if self.numeric is not None and kept_numeric.any():
            numeric = self.numeric.select(kept_numeric)
        levels = tuple(
            counts for counts, is_kept in zip(self.levels, kept_categorical, strict=True) if is_kept
        )
        pairs = None
        if self.pairs is not None and len(levels) > 1:
            kept_levels = np.repeat(kept_categorical, [counts.shape[1] for counts in self.levels])
            pairs = self.pairs[:, kept_levels][:, :, kept_levels]
        return SufficientStatistics(
            schema=self.schema.keeping(kept),
            labels=self.labels,
            rows=self.rows,
            numeric=numeric,
            levels=levels,
            pairs=pairs,
        )

    def require_no_identifier(self) -> None:
        """Raise if a categorical column is an identifier, for rows in batches or chunks."""
        names = self.schema.features[~self.schema.numeric].tolist()
        for name, counts in zip(names, self.levels, strict=True):
            require_no_identifier(name, counts.sum(axis=0))

    def useful(self) -> BoolArray:
        """Mark the features that say anything, being neither empty nor constant."""
        return ~(self._findings["empty"] | self._findings["constant"])

    @cached_property
    def _findings(self) -> dict[str, BoolArray]:
        """For each key of `_FINDINGS`, the features of which it is true."""
        names = self.schema.features
        is_numeric = self.schema.numeric
        findings = {finding: np.zeros(len(names), bool) for finding in _FINDINGS}
        if self.numeric is not None:
            of_numbers = _screen_numbers(self.numeric.by_feature, names[is_numeric])
            for finding, columns in of_numbers.items():
                findings[finding][is_numeric] = columns
        for column, counts in zip(np.flatnonzero(~is_numeric), self.levels, strict=True):
            level_finding = _screen_levels(counts)
            if level_finding is not None:
                findings[level_finding][column] = True
        return findings

    @property
    def missing(self) -> FloatArray:
        """The number of missing values (label, feature)."""
        is_numeric = self.schema.numeric
        n_seen = np.zeros((len(self.rows), len(self.schema.features)))
        if self.numeric is not None:
            n_seen[:, is_numeric] = self.numeric.by_feature.count
        for column, counts in zip(np.flatnonzero(~is_numeric), self.levels, strict=True):
            n_seen[:, column] = counts.sum(axis=1)
        return self.rows[:, None] - n_seen

    def screen(self) -> Screening:
        """Warn of all that is odd. Give the features that say anything, and the likely leaks."""
        screen_labels(self.labels, self.rows)
        names = self.schema.features
        is_useful = self.useful()
        if not is_useful.any():
            raise NothingVaries(
                f"Every column is constant or empty: {quote(names)}. Nothing can be fitted."
            )
        for finding, columns in self._findings.items():
            if columns.any():
                warn(f"The column {quote(names[columns])} {_FINDINGS[finding]}", DataWarning)
        self._warn_of_unobserved_classes(is_useful)
        for name, levels, is_used in zip(names, self.schema.feature_levels, is_useful, strict=True):
            if levels is not None and is_used:
                _warn_of_marks(plain(name), levels)
        return Screening(is_useful=is_useful, is_leak=self._findings["leak"])

    def _warn_of_unobserved_classes(self, is_useful: BoolArray) -> None:
        """Warn of the first few useful columns that are missing in every row of some class."""
        has_rows = self.rows > 0
        labels = self.labels[has_rows]
        is_seen = ~np.isclose(self.missing, self.rows[:, None])[has_rows]  # (label, feature)
        for column in np.flatnonzero(~is_seen.all(axis=0) & is_useful)[:_MOST_NAMED]:
            warn(
                f"The column {plain(self.schema.features[column])!r} is observed only in the class "
                f"{quote(labels[is_seen[:, column]])}. For any other it rests on the "
                "prior, and its absence may give the label away. Drop it unless it is measured "
                "before the label is known.",
                DataWarning,
            )


# Counting


def _count(structure: Structure, training: Training, *, with_pairs: bool) -> SufficientStatistics:
    """Sum the numeric features' moments, and count the categorical features' levels."""
    rows = training.rows
    codes = training.codes
    mass = training.mass
    n_labels = len(training.labels)
    is_numeric = rows.schema.numeric

    numeric = None
    if is_numeric.any():
        numeric = Statistics.of(
            structure=structure,
            n_labels=n_labels,
            values=_numeric_values(rows),
            codes=codes,
            complete=rows.complete,
            weights=mass,
        )
    level_counts = [
        count_levels(rows.values[:, column], codes, n_labels, n_levels=len(levels), weights=mass)
        for column, levels in enumerate(rows.schema.feature_levels)
        if levels is not None
    ]
    pairs = None
    if with_pairs and len(level_counts) > 1:
        pairs = _count_pairs(
            values=rows.values[:, ~is_numeric],
            sizes=[counts.shape[1] for counts in level_counts],
            codes=codes,
            n_labels=n_labels,
            weights=training.counts,
        )
    return SufficientStatistics(
        schema=rows.schema,
        labels=training.labels,
        rows=training.class_rows,
        numeric=numeric,
        levels=tuple(level_counts),
        pairs=pairs,
    )


def _numeric_values(rows: Rows) -> FloatArray:
    """Give the numeric columns, without a copy where there are no others."""
    is_numeric = rows.schema.numeric
    return rows.values if is_numeric.all() else rows.values[:, is_numeric]


def count_levels(
    column: FloatArray,
    codes: IntArray,
    n_labels: int,
    n_levels: int,
    weights: FloatArray | None = None,
) -> FloatArray:
    """Cross-tabulate one categorical column with the labels: (label, level)."""
    is_seen = column >= 0
    cells = codes[is_seen] * n_levels + column[is_seen].astype(int)
    if weights is not None:
        weights = weights[is_seen]
    return totals(cells, weights, n_labels * n_levels).reshape(n_labels, n_levels)


def _count_pairs(
    values: FloatArray, sizes: list[int], codes: IntArray, n_labels: int, weights: FloatArray
) -> FloatArray:
    """Count the rows (label, level, level) that have each pair of levels.

    `values` is (obs, column), and `sizes` has each column's number of levels. The levels of all
    columns stand side by side.
    """
    n_rows = len(values)
    n_levels = sum(sizes)
    require_memory(
        6 * n_labels * n_levels**2,
        f"Counting the pairs among {n_levels:,} levels",
        "Merge rare levels, or use fewer columns.",
    )
    row, column = np.nonzero((values >= 0) & (codes >= 0)[:, None])
    level = np.cumsum([0, *sizes])[column] + values[row, column].astype(int)
    has_level = scipy.sparse.csr_array((np.ones(len(row)), (row, level)), (n_rows, n_levels))
    label_and_level = codes[row] * n_levels + level
    weight_by_label = scipy.sparse.csr_array(
        (weights[row], (row, label_and_level)), (n_rows, n_labels * n_levels)
    )
    return (weight_by_label.T @ has_level).toarray().reshape(n_labels, n_levels, n_levels)


# Merging batches


def _merged_schema(first: Schema, second: Schema) -> Schema:
    """Give the schema that has the levels of both batches, and bounds that hold for both."""
    levels: list[Array | None] = []
    for first_levels, second_levels in zip(first.levels, second.levels, strict=True):
        if first_levels is None or second_levels is None:
            levels.append(None)
        else:
            levels.append(sort_levels([*first_levels.tolist(), *second_levels.tolist()]))
    nonnegative = None
    if first.nonnegative is not None and second.nonnegative is not None:
        nonnegative = first.nonnegative & second.nonnegative
    bounds = None
    if first.bounds is not None and second.bounds is not None:
        least = np.fmin(first.bounds[0], second.bounds[0])
        most = np.fmax(first.bounds[1], second.bounds[1])
        bounds = np.array([least, most])
    return replace(first, levels=tuple(levels), nonnegative=nonnegative, bounds=bounds)


def _combine(
    batches: list[SufficientStatistics], labels: Array, schema: Schema
) -> SufficientStatistics:
    """Add up batches, whose labels and levels are all among these."""
    n_labels = len(labels)
    all_levels = _categorical_levels(schema)
    starts = np.cumsum([0, *map(len, all_levels)])  # of each column, among all columns' levels
    class_rows = np.zeros(n_labels)
    level_counts = tuple(np.zeros((n_labels, len(levels))) for levels in all_levels)
    pairs = None
    if len(all_levels) > 1:
        pairs = np.zeros((n_labels, starts[-1], starts[-1]))
    numeric = []
    watchlists = []

    for batch in batches:
        label_places = locate(batch.labels, labels, "y", "label", extra=True)
        class_rows[label_places] += batch.rows
        if batch.numeric is not None:
            numeric.append((batch.numeric, label_places))
        if batch.watchlist is not None:
            watchlists.append((batch.watchlist, label_places))

        batch_levels = _categorical_levels(batch.schema)
        level_places = [
            _places_among(subset, levels)
            for subset, levels in zip(batch_levels, all_levels, strict=True)
        ]
        for total, counts, places in zip(level_counts, batch.levels, level_places, strict=True):
            np.add.at(total, np.ix_(label_places, places), counts)
        if pairs is not None and batch.pairs is not None:
            pair_places = np.concatenate(
                [start + places for start, places in zip(starts[:-1], level_places, strict=True)]
            )
            np.add.at(pairs, np.ix_(label_places, pair_places, pair_places), batch.pairs)

    return SufficientStatistics(
        schema=schema,
        labels=labels,
        rows=class_rows,
        numeric=Statistics.merged(numeric, n_labels) if numeric else None,
        levels=level_counts,
        pairs=pairs,
        watchlist=Watchlist.merged(watchlists, n_labels) if watchlists else None,
    )


def _categorical_levels(schema: Schema) -> list[Array]:
    return [levels for levels in schema.feature_levels if levels is not None]


def _places_among(subset: Array, levels: Array) -> IntArray:
    places = places_of(levels)
    return np.array([find(level, places) for level in subset.tolist()], dtype=int)


# Screening


def screen_labels(labels: Array, rows: FloatArray) -> None:
    """Raise if classes with so many `rows` each leave nothing to classify."""
    n_rows = int(np.ceil(rows.sum()))
    if n_rows == 0:
        raise ValueError("X and y have no rows (0 samples), so there is nothing to fit.")
    if len(labels) == 1:
        raise ValueError(
            f"y has only one class, {quote(labels)} (1 class in {counted(n_rows, 'sample')}). "
            "A classifier needs at least two."
        )
    if (rows == 1).all():
        raise ValueError(
            f"All {n_rows:,} values of y are distinct, so it looks like an identifier or a "
            "continuous measurement. It must hold class labels, some of them more than once."
        )


def warn_of_single_rows(training: Training) -> None:
    """Warn of a class that has one row, for a model that does not say so in words of its own."""
    class_rows = training.class_rows
    has_one_row = (class_rows > 0) & (class_rows <= 1)
    if has_one_row.any():
        warn(
            f"The class {quote(training.labels[has_one_row])} has too few rows (1), so it rests on "
            "the prior in part.",
            ModelWarning,
        )


def _screen_numbers(by_feature: Moments, names: Array) -> dict[str, BoolArray]:
    """Find the numeric columns that are empty, constant, or a likely leak of the label."""
    spread = Spread.of(by_feature)
    magnitude = np.maximum(spread.total, abs(by_feature.mean).max(axis=(0, 2)))
    is_too_large = ~np.isfinite(spread.total)
    is_too_small = (magnitude > 0) & (magnitude < _LEAST_MAGNITUDE)
    is_out_of_range = is_too_large | is_too_small
    if is_out_of_range.any():
        raise ValueError(
            f"The values of column {quote(names[is_out_of_range])} are too large or too small to "
            "be squared. Change their unit."
        )
    is_empty = spread.count == 0
    return {
        "empty": is_empty,
        "constant": spread.constant & ~is_empty,
        "leak": spread.leaks & (spread.dof > 0),
    }


def _screen_levels(counts: FloatArray) -> str | None:
    """Give the key of `_FINDINGS` that is true of a column's counts (label, level), or None."""
    n_levels = counts.any(axis=0).sum()
    if n_levels == 0:
        return "empty"
    if n_levels == 1:
        return "constant"
    most_levels_in_a_class = np.count_nonzero(counts, axis=1).max()
    if most_levels_in_a_class == 1 and counts.max() > 1:
        return "leak"
    return None


def _warn_of_marks(name: object, levels: Array) -> None:
    """Warn of levels that look like marks of a missing value."""
    marks = [mark for mark in marks_of_missing(levels.tolist()) if mark != "-"]
    if marks:
        warn(
            f"In column {name!r}, {quote(marks)} is taken as a level. If it marks a missing value, "
            "make it NaN, as with na_values= in read_csv.",
            DataWarning,
        )

"""Counts and moments of training rows by class, and what they say before anything is fitted."""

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
from pymc_decide._data.rows import Schema
from pymc_decide._data.training import LazyTraining, Training
from pymc_decide._fitting.shares import NothingVaries
from pymc_decide._runtime import require_memory
from pymc_decide._statistics.missing_values import Statistics
from pymc_decide._statistics.moments import NO_ROWS, STRUCTURES, Moments, Structure, variances
from pymc_decide._statistics.normal_scores import Units
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, ModelWarning, warn

_ROUNDING = 4 * np.finfo(float).eps
_LEAST_SCALE = 1e-4  #: of a feature's total standard deviation
_MOST_NAMED = 3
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
class Spread:
    """Each feature's location and standard deviations."""

    count: FloatArray
    center: FloatArray  #: of the class means
    within: FloatArray
    total: FloatArray
    dof: FloatArray

    @classmethod
    def of(cls, by_feature: Moments) -> "Spread":
        count, means = by_feature.count, by_feature.mean[..., 0]
        seen, rows, dof = (
            count > 0,
            np.maximum(count.sum(axis=0), NO_ROWS),
            by_feature.dof.sum(axis=0),
        )
        origin = means[seen.argmax(axis=0), np.arange(count.shape[1])]
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = (means - origin) * seen
            between = (count * (offsets - (count * offsets).sum(axis=0) / rows) ** 2).sum(axis=0)
            squares = np.maximum(variances(by_feature.scatter).sum(axis=0), 0)
            center = origin + offsets.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
            within = np.sqrt(squares / np.maximum(dof, 1))
            total = np.sqrt((squares + between) / rows)
        return cls(count.sum(axis=0), center, within, total, dof)

    @property
    def constant(self) -> BoolArray:
        return self.total <= _ROUNDING * abs(self.center)

    @property
    def leaks(self) -> BoolArray:
        return (self.within <= 1e-9 * self.total) & ~self.constant

    def units(self) -> Units:
        floor = self.total * np.where(self.leaks, 1 / (1 + self.dof), _LEAST_SCALE)
        return Units(self.center, np.where((scale := np.maximum(self.within, floor)) > 0, scale, 1))


def screen_numbers(by_feature: Moments, names: Array) -> dict[str, BoolArray]:
    """Which columns are empty, constant, or a likely leak of the label."""
    spread = Spread.of(by_feature)
    size = np.maximum(spread.total, abs(by_feature.mean).max(axis=(0, 2)))
    if (wild := ~np.isfinite(spread.total) | ((size > 0) & (size < 1e-140))).any():
        raise ValueError(
            f"The values of column {quote(names[wild])} are too large or too small to be squared. "
            "Change their unit."
        )
    empty = spread.count == 0
    leak = spread.leaks & (spread.dof > 0)
    return {"empty": empty, "constant": spread.constant & ~empty, "leak": leak}


def count_pairs(
    values: FloatArray, sizes: list[int], codes: IntArray, n_labels: int, counts: FloatArray
) -> FloatArray:
    """(obs, column) -> (label, level, level), with the levels of all columns side by side."""
    total = sum(sizes)
    what = f"Counting the pairs among {total:,} levels"
    require_memory(6 * n_labels * total**2, what, "Merge rare levels, or use fewer columns.")
    row, column = np.nonzero((values >= 0) & (codes >= 0)[:, None])
    level = np.cumsum([0, *sizes])[column] + values[row, column].astype(int)
    own, by_label = (
        scipy.sparse.csr_array((cells, (row, at)), (len(values), width))
        for cells, at, width in (
            (np.ones(len(row)), level, total),
            (counts[row], codes[row] * total + level, n_labels * total),
        )
    )
    return (by_label.T @ own).toarray().reshape(n_labels, total, total)


@dataclass(frozen=True)
class SufficientStatistics:
    """Batches merge exactly."""

    schema: Schema
    labels: Array
    rows: FloatArray  #: (K,), those with no feature at all included
    numeric: Statistics | None
    levels: tuple[FloatArray, ...]  #: (K, level) for each categorical feature

    pairs: FloatArray | None = None  #: (K, level, level) over all of those, if they are several
    #: Of the numeric features, where the statistics may come to be saved. It covers all columns.
    watchlist: Watchlist | None = None

    @classmethod
    def of(cls, structure: Structure, training: Training) -> "SufficientStatistics":
        return _count(structure, training)

    @classmethod
    def of_each_column(cls, training: Training) -> "SufficientStatistics":
        """Count the rows with no cross-products, which is enough for screening."""
        return _count(STRUCTURES["diagonal"], training, paired=False)

    @classmethod
    def watched(cls, structure: Structure, training: Training) -> "SufficientStatistics":
        """Count the rows, and search them for any that the statistics would give away."""
        tally = _count(structure, training)
        if tally.numeric is None:
            return tally
        rows = training.rows
        numeric = rows.schema.numeric
        values = rows.values if numeric.all() else rows.values[:, numeric]
        numbers = WeightedRows(values, training.codes, training.counts)
        return replace(tally, watchlist=Watchlist.of(tally.numeric, numbers, rows.ends[:, numeric]))

    @classmethod
    def of_chunks(
        cls, structure: Structure, training: LazyTraining
    ) -> tuple["SufficientStatistics", Training]:
        """With a sample of the rows, which stands for all in the checks of the table."""
        tally, sample = training.summarise(partial(cls.watched, structure), cls.merge)
        check_table(sample, robust=False)
        return tally, sample.recoded(tally.schema, tally.labels).labelled()

    def with_structure(self, structure: Structure) -> "SufficientStatistics":
        """From full covariances to any."""
        return replace(
            self,
            numeric=self.numeric and self.numeric.with_structure(structure),
            watchlist=self.watchlist and self.watchlist.with_structure(structure),
        )

    def with_lone_rows_hidden(self) -> "SufficientStatistics":
        """Set apart the cells that single a row out, where that hides all such rows."""
        if self.watchlist is None or not self.watchlist.can_hide:
            return self
        return replace(self, numeric=self.watchlist.hidden)

    def merge(self, other: "SufficientStatistics") -> "SufficientStatistics":
        """Both together, over all the labels and levels of either."""
        parts = [part for part in (self, other) if len(part.labels)]
        if len(parts) < 2:
            return parts[0] if parts else self
        pairs = zip(self.schema.levels, other.schema.levels, strict=True)
        levels = tuple(
            None if a is None or b is None else sort_levels([*a.tolist(), *b.tolist()])
            for a, b in pairs
        )
        mine, theirs = self.schema.nonnegative, other.schema.nonnegative
        nonnegative = None if mine is None or theirs is None else mine & theirs
        ends = [one.schema.bounds for one in parts if one.schema.bounds is not None]
        bounds = np.array([np.fmin(*ends)[0], np.fmax(*ends)[1]]) if len(ends) == 2 else None
        schema = replace(self.schema, levels=levels, nonnegative=nonnegative, bounds=bounds)
        return _combine(parts, merge_labels(self.labels, other.labels), schema)

    def with_labels(self, labels: Array) -> "SufficientStatistics":
        """Among more labels, of which some have no rows."""
        return _combine([self], labels, self.schema)

    def select(self, kept: BoolArray) -> "SufficientStatistics":
        """With some of the features."""
        if kept.all():
            return self
        numeric = kept[self.schema.numeric]
        levels = tuple(
            one for one, keep in zip(self.levels, kept[~self.schema.numeric], strict=True) if keep
        )
        statistics = self.numeric.select(numeric) if self.numeric and numeric.any() else None
        own = np.repeat(kept[~self.schema.numeric], [one.shape[1] for one in self.levels])
        pairs = None if self.pairs is None or len(levels) < 2 else self.pairs[:, own][:, :, own]
        schema = self.schema.keeping(kept)
        return SufficientStatistics(schema, self.labels, self.rows, statistics, levels, pairs)

    def require_no_identifier(self) -> None:
        """Make that check of the whole table, where its rows came in batches or chunks."""
        names = self.schema.features[~self.schema.numeric].tolist()
        for name, counts in zip(names, self.levels, strict=True):
            require_no_identifier(name, counts.sum(axis=0))

    def useful(self) -> BoolArray:
        """The features that say anything."""
        return ~(self._findings["empty"] | self._findings["constant"])

    @cached_property
    def _findings(self) -> dict[str, BoolArray]:
        names, numeric = self.schema.features, self.schema.numeric
        found = {finding: np.zeros(len(names), bool) for finding in _FINDINGS}
        if self.numeric is not None:
            for finding, columns in screen_numbers(self.numeric.by_feature, names[numeric]).items():
                found[finding][numeric] = columns
        for j, counts in zip(np.flatnonzero(~numeric), self.levels, strict=True):
            if (kind := _screen_levels(counts)) is not None:
                found[kind][j] = True
        return found

    @property
    def missing(self) -> FloatArray:
        """(K, feature): the number of missing values."""
        seen, numeric = np.zeros((len(self.rows), len(self.schema.features))), self.schema.numeric
        if self.numeric is not None:
            seen[:, numeric] = self.numeric.by_feature.count
        for j, counts in zip(np.flatnonzero(~numeric), self.levels, strict=True):
            seen[:, j] = counts.sum(axis=1)
        return self.rows[:, None] - seen

    def screen(self) -> Screening:
        """Warn of all that is odd. Give the features that say anything, and the likely leaks."""
        screen_labels(self.labels, self.rows)
        names, found, useless = self.schema.features, self._findings, ~self.useful()
        if useless.all():
            raise NothingVaries(
                f"Every column is constant or empty: {quote(names)}. Nothing can be fitted."
            )
        for finding, columns in found.items():
            if columns.any():
                warn(f"The column {quote(names[columns])} {_FINDINGS[finding]}", DataWarning)
        seen = ~np.isclose(self.missing, self.rows[:, None])[self.rows > 0]
        for j in np.flatnonzero(~seen.all(axis=0) & ~useless)[:_MOST_NAMED]:
            warn(
                f"The column {plain(names[j])!r} is observed only in the class "
                f"{quote(self.labels[self.rows > 0][seen[:, j]])}. For any other it rests on the "
                "prior, and its absence may give the label away. Drop it unless it is measured "
                "before the label is known.",
                DataWarning,
            )
        for name, levels, skipped in zip(names, self.schema.feature_levels, useless, strict=True):
            if levels is not None and not skipped:
                _warn_of_marks(plain(name), levels)
        return Screening(is_useful=~useless, is_leak=found["leak"])


def warn_of_single_rows(training: Training) -> None:
    """Warn of a class that has one row, for a model that does not say so in words of its own."""
    class_rows = training.class_rows
    if (single := (class_rows > 0) & (class_rows <= 1)).any():
        warn(
            f"The class {quote(training.labels[single])} has too few rows (1), so it rests on the "
            "prior in part.",
            ModelWarning,
        )


def _count(structure: Structure, training: Training, paired: bool = True) -> SufficientStatistics:
    rows, codes, n_labels = training.rows, training.codes, len(training.labels)
    numeric, mass, statistics, levels = rows.schema.numeric, training.mass, None, []
    if numeric.any():
        values = rows.values if numeric.all() else rows.values[:, numeric]
        statistics = Statistics.of(structure, n_labels, values, codes, rows.complete, mass)
    for j, known in enumerate(rows.schema.feature_levels):
        if known is not None:
            levels.append(count_levels(rows.values[:, j], codes, n_labels, len(known), mass))
    pairs = None
    if paired and len(levels) > 1:
        sizes = [one.shape[1] for one in levels]
        pairs = count_pairs(rows.values[:, ~numeric], sizes, codes, n_labels, training.counts)
    return SufficientStatistics(
        rows.schema, training.labels, training.class_rows, statistics, tuple(levels), pairs
    )


def count_levels(
    column: FloatArray,
    codes: IntArray,
    n_labels: int,
    n_levels: int,
    weights: FloatArray | None = None,
) -> FloatArray:
    seen = column >= 0
    cells = codes[seen] * n_levels + column[seen].astype(int)
    counts = totals(cells, None if weights is None else weights[seen], n_labels * n_levels)
    return counts.reshape(n_labels, n_levels)


def _combine(
    parts: list[SufficientStatistics], labels: Array, schema: Schema
) -> SufficientStatistics:
    every = [levels for levels in schema.feature_levels if levels is not None]
    rows, numeric, watchlists = np.zeros(len(labels)), [], []
    counts = tuple(np.zeros((len(labels), len(levels))) for levels in every)
    starts = np.cumsum([0, *map(len, every)])
    pairs = np.zeros((len(labels), starts[-1], starts[-1])) if len(every) > 1 else None
    for part in parts:
        places = locate(part.labels, labels, "y", "label", extra=True)
        rows[places] += part.rows
        if part.numeric is not None:
            numeric.append((part.numeric, places))
        if part.watchlist is not None:
            watchlists.append((part.watchlist, places))
        own = [levels for levels in part.schema.feature_levels if levels is not None]
        at = [_places(some, levels) for some, levels in zip(own, every, strict=True)]
        for total, count, among in zip(counts, part.levels, at, strict=True):
            np.add.at(total, np.ix_(places, among), count)
        if pairs is not None and part.pairs is not None:
            among = np.concatenate([start + one for start, one in zip(starts, at, strict=False)])
            np.add.at(pairs, np.ix_(places, among, among), part.pairs)
    statistics = Statistics.merged(numeric, len(labels)) if numeric else None
    watchlist = Watchlist.merged(watchlists, len(labels)) if watchlists else None
    return SufficientStatistics(schema, labels, rows, statistics, counts, pairs, watchlist)


def _places(some: Array, levels: Array) -> IntArray:
    place = places_of(levels)
    return np.array([find(level, place) for level in some.tolist()], dtype=int)


def screen_labels(labels: Array, rows: FloatArray) -> None:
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


def _screen_levels(counts: FloatArray) -> str | None:
    if (n_levels := counts.any(axis=0).sum()) < 2:
        return "constant" if n_levels else "empty"
    return "leak" if np.count_nonzero(counts, axis=1).max() == 1 and counts.max() > 1 else None


def _warn_of_marks(name: object, levels: Array) -> None:
    if marks := [mark for mark in marks_of_missing(levels.tolist()) if mark != "-"]:
        warn(
            f"In column {name!r}, {quote(marks)} is taken as a level. If it marks a missing value, "
            "make it NaN, as with na_values= in read_csv.",
            DataWarning,
        )

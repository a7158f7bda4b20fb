"""Counts and moments of training rows by class, and what they say before anything is fitted."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_decide._data.columns import sort_levels
from pymc_decide._data.labels import merge_labels, warn_of_similar_labels
from pymc_decide._data.names import counted, locate, loose, plain, quote, similar
from pymc_decide._data.rows import Schema
from pymc_decide._data.symptoms import MISSING_MARKS
from pymc_decide._data.training import LazyTraining, Training
from pymc_decide._families.gaussian.screening import screen_numbers
from pymc_decide._families.gaussian.statistics import Statistics
from pymc_decide._families.gaussian.structure import STRUCTURES, Structure
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, ModelWarning, warn

_IDENTIFIER_SHARE = 0.8
_FEWEST_TO_JUDGE = 8
_FINDINGS = {
    "empty": "has no values, so it is left out. A trailing separator in a file makes one.",
    "constant": "is constant: it says nothing about the class, and is left out.",
    "identifier": "differs in nearly every row, so it is likely an identifier, and is left out.",
    "leak": (
        "is constant within every class but differs between them, so it is likely a leak of the "
        "label. It is used: drop it unless it is known before the label is."
    ),
}


@dataclass(frozen=True)
class Tally:
    """Batches merge exactly."""

    schema: Schema
    labels: Array
    rows: FloatArray  #: (K,), those with no feature at all included
    numeric: Statistics | None
    levels: tuple[FloatArray, ...]  #: (K, level) for each categorical feature

    @classmethod
    def of(cls, structure: Structure, training: Training | LazyTraining) -> "Tally":
        return training.summarise(partial(_count, structure), cls.merge)

    def merge(self, other: "Tally") -> "Tally":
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
        schema = replace(self.schema, levels=levels, nonnegative=nonnegative)
        return _combine(parts, merge_labels(self.labels, other.labels), schema)

    def with_labels(self, labels: Array) -> "Tally":
        """Among more labels, of which some have no rows."""
        return _combine([self], labels, self.schema)

    def select(self, kept: BoolArray) -> "Tally":
        """With some of the features."""
        if kept.all():
            return self
        used, numeric = self.schema.used.copy(), kept[self.schema.numeric]
        used[self.schema.used] = kept
        levels = tuple(
            one for one, keep in zip(self.levels, kept[~self.schema.numeric], strict=True) if keep
        )
        statistics = self.numeric.select(numeric) if self.numeric and numeric.any() else None
        return Tally(replace(self.schema, used=used), self.labels, self.rows, statistics, levels)

    def screen(self) -> tuple[BoolArray, BoolArray]:
        """Warn of all that is odd. Give the features that say anything, and the likely leaks."""
        _screen_labels(self.labels, self.rows)
        names, numeric = self.schema.features, self.schema.numeric
        found = {finding: np.zeros(len(names), bool) for finding in _FINDINGS}
        if self.numeric is not None:
            for finding, columns in screen_numbers(self.numeric.by_feature, names[numeric]).items():
                found[finding][numeric] = columns
        for j, counts in zip(np.flatnonzero(~numeric), self.levels, strict=True):
            if (kind := _screen_levels(counts)) is not None:
                found[kind][j] = True
        useless = found["empty"] | found["constant"] | found["identifier"]
        if useless.all():
            identifier = ", or an identifier" if found["identifier"].any() else ""
            raise ValueError(
                f"Every column is constant or empty{identifier}: {quote(names)}. "
                "Nothing can be fitted."
            )
        for finding, columns in found.items():
            if columns.any():
                warn(f"The column {quote(names[columns])} {_FINDINGS[finding]}", DataWarning)
        for name, levels, skipped in zip(names, self.schema.feature_levels, useless, strict=True):
            if levels is not None and not skipped:
                _warn_of_odd_levels(plain(name), levels)
        return ~useless, found["leak"]


def screened(training: Training) -> Training:
    """For a family that works on the rows themselves: those with a label, in the useful columns."""
    given = Tally.of(STRUCTURES["diagonal"], training)
    schema, training = given.select(given.screen()[0]).schema, training.labelled()
    if (single := given.rows == 1).any():
        warn(
            f"The class {quote(given.labels[single])} has too few rows (1), so it rests on the "
            "prior in part.",
            ModelWarning,
        )
    return replace(training, rows=training.rows.used_by(schema))


def _count(structure: Structure, training: Training) -> Tally:
    rows, codes, n_labels = training.rows, training.codes, len(training.labels)
    numeric, statistics, levels = rows.schema.numeric, None, []
    if numeric.any():
        values = rows.values if numeric.all() else rows.values[:, numeric]
        statistics = Statistics.of(structure, n_labels, values, codes, rows.complete)
    for j, known in enumerate(rows.schema.feature_levels):
        if known is not None:
            levels.append(count_levels(rows.values[:, j], codes, n_labels, len(known)))
    class_rows = np.bincount(codes + 1, minlength=n_labels + 1)[1:].astype(float)
    return Tally(rows.schema, training.labels, class_rows, statistics, tuple(levels))


def count_levels(column: FloatArray, codes: IntArray, n_labels: int, n_levels: int) -> FloatArray:
    seen = ~np.isnan(column)
    cells = codes[seen] * n_levels + column[seen].astype(int)
    return np.bincount(cells, minlength=n_labels * n_levels).reshape(n_labels, n_levels) * 1.0


def _combine(parts: list[Tally], labels: Array, schema: Schema) -> Tally:
    every = [levels for levels in schema.feature_levels if levels is not None]
    rows, numeric = np.zeros(len(labels)), []
    counts = tuple(np.zeros((len(labels), len(levels))) for levels in every)
    for part in parts:
        places = locate(part.labels, labels, "y", "label", extra=True)
        rows[places] += part.rows
        if part.numeric is not None:
            numeric.append((part.numeric, places))
        own = [levels for levels in part.schema.feature_levels if levels is not None]
        for total, count, some, levels in zip(counts, part.levels, own, every, strict=True):
            total[np.ix_(places, locate(some, levels, "X", "level", extra=True))] += count
    return Tally(
        schema, labels, rows, Statistics.merged(numeric, len(labels)) if numeric else None, counts
    )


def _screen_labels(labels: Array, rows: FloatArray) -> None:
    n_rows = int(rows.sum())
    if n_rows == 0:
        raise ValueError("X and y have no rows (0 samples), so there is nothing to fit.")
    if len(labels) == 1:
        raise ValueError(
            f"y has only one class, {quote(labels)} (1 class in {counted(n_rows, 'sample')}). "
            "A classifier needs at least two."
        )
    if rows.max() == 1 and rows.all():
        raise ValueError(
            f"All {n_rows:,} values of y are distinct, so it looks like an identifier or a "
            "continuous measurement. It must hold class labels, some of them more than once."
        )
    warn_of_similar_labels(labels)


def _screen_levels(counts: FloatArray) -> str | None:
    n_levels, n_rows = counts.any(axis=0).sum(), counts.sum()
    if n_levels < 2:
        return "constant" if n_levels else "empty"
    if n_rows >= _FEWEST_TO_JUDGE and n_levels > _IDENTIFIER_SHARE * n_rows:
        return "identifier"
    return "leak" if np.count_nonzero(counts, axis=1).max() == 1 and counts.max() > 1 else None


def _warn_of_odd_levels(name: object, levels: Array) -> None:
    if alike := similar(levels):
        warn(
            f"In column {name!r} the levels {quote(alike)} differ only in case or stray spaces or "
            "marks. They are kept apart: clean the column if they mean the same.",
            DataWarning,
        )
    if marks := [level for level in levels.tolist() if loose(level) in MISSING_MARKS - {"-"}]:
        warn(
            f"In column {name!r}, {quote(marks)} is taken as a level. If it marks a missing value, "
            "make it NaN, as with na_values= in read_csv.",
            DataWarning,
        )

"""Training rows with their labels, in memory or on a Dask cluster, and signs of a misread table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from pymc_decide import _kernels
from pymc_decide._data.columns import looks_like_a_data_row, looks_like_an_index
from pymc_decide._data.labels import (
    MISSING,
    Target,
    read_labels,
    read_vector,
    require_same_length,
    require_same_order,
)
from pymc_decide._data.names import plain, quote
from pymc_decide._data.outliers import require_measurements
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._data.tables import is_lazy, row_index, unmasked
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, warn

#: Choices that need single rows, such as that of a structure, are made on at most so many.
SAMPLED_ROWS = 20_000
Part = TypeVar("Part")
_LONG_RUN = 30  #: of consecutive numbers, which makes a row number
_CHANCE = 1e-3  #: of refusing a row number that says nothing about the label


@dataclass(frozen=True)
class Training:
    """Rows in memory. One with neither a feature nor a label is no data: its code is MISSING."""

    rows: Rows
    target: Target

    @classmethod
    def of(cls, rows: Rows, y: Any) -> "Training":
        target = read_labels(y, len(rows), rows.index)
        target.require_labels(excused=not rows.complete and np.isnan(rows.values).all(axis=1))
        return cls(rows, target)

    @property
    def labels(self) -> Array:
        return self.target.classes

    @property
    def codes(self) -> IntArray:
        return self.target.codes

    def take(self, positions: IntArray) -> "Training":
        """Some of the rows, with all the labels and levels."""
        rows = Rows(self.rows.values[positions], self.rows.schema, None, self.rows.complete)
        return Training(rows, replace(self.target, codes=self.codes[positions], index=None))

    def copy(self) -> "Training":
        return replace(self, rows=self.rows.copy())

    @property
    def class_rows(self) -> FloatArray:
        return 1.0 * np.bincount(self.codes + 1, minlength=len(self.labels) + 1)[1:]

    def labelled(self) -> "Training":
        known = self.codes != MISSING
        return self if known.all() else self.take(np.flatnonzero(known))

    def recoded(self, schema: Schema, labels: Array) -> "Training":
        """With the codes of a larger table's levels and labels."""
        rows = replace(schema, bounds=None).encode(self.rows.decoded(), None)
        return Training(rows, Target(labels, self.target.codes_among(labels), None))

    def sample(self) -> "Training":
        labelled = self.labelled()
        return (
            labelled
            if len(labelled.rows) <= SAMPLED_ROWS
            else labelled.take(sampled_rows(len(labelled.rows)))
        )

    def in_memory(self, what: str) -> "Training":
        return self


@dataclass(frozen=True)
class LazyTraining:
    """Dask rows, with a `y` that is yet to be read."""

    rows: Rows
    y: Any

    @classmethod
    def of(cls, rows: Rows, y: Any) -> "LazyTraining":
        if is_lazy(y):
            y, index = (y.data, row_index(y)) if isinstance(y, xr.DataArray) else (y, None)
        else:
            y, index = read_vector(y, "y")
        require_same_length(len(rows), y.shape[0], "X")
        require_same_order(rows.index, index, "y")
        return cls(rows, y)

    def summarise(
        self, work: Callable[[Training], Part], merge: Callable[[Part, Part], Part]
    ) -> tuple[Part, Training]:
        """One pass over the chunks, whose summaries merge in pairs. Also a sample of the rows."""
        from dask import compute, delayed

        sizes, y = self.rows.values.chunks[0], self.y
        spans = [range(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]
        if is_lazy(y):
            labels = y.rechunk((sizes, *y.shape[1:])).to_delayed().ravel()
        else:
            labels = [y[span.start : span.stop] for span in spans]
        chunks = list(zip(self.rows.values.to_delayed().ravel(), labels, spans, strict=True))
        reader, kept = _ChunkReader(self.rows.schema, work), sampled_rows(len(self.rows))
        parts = [delayed(reader.read)(cells, own, span.start) for cells, own, span in chunks]
        picks = [
            delayed(_pick)(cells, own, kept[(kept >= span.start) & (kept < span.stop)] - span.start)
            for cells, own, span in chunks
        ]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=False)
            parts = [*(delayed(merge)(*pair) for pair in pairs), *parts[len(parts) // 2 * 2 :]]
        summary, *picked = compute(parts[0], *picks)
        cells, y = zip(*picked, strict=True)
        rows = self.rows.schema.encode(np.concatenate(cells), kept, own_levels=True)
        return summary, Training(rows, read_labels(pd.concat(y).array, len(rows), None))

    def in_memory(self, what: str) -> Training:
        raise ValueError(
            f"{what} needs every row at once, so it cannot take Dask arrays. Pass X.compute()."
        )


@dataclass(frozen=True)
class _ChunkReader:
    schema: Schema
    work: Callable[[Training], Any]

    def read(self, cells: Array, y: Any, start: int) -> Any:
        rows = self.schema.encode(cells, range(start, start + len(cells)), own_levels=True)
        training = Training.of(rows, y)
        return self.work(replace(training, rows=replace(rows, index=None)))


def sampled_rows(n_rows: int) -> IntArray:
    """At random, since evenly spaced rows could keep step with the labels."""
    if n_rows <= SAMPLED_ROWS:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, SAMPLED_ROWS, replace=False))


def _pick(cells: Array, y: Any, positions: IntArray) -> tuple[Array, pd.Series]:
    return unmasked(cells[positions]), pd.Series(read_vector(y, "y")[0]).iloc[positions]


def read_training(rows: Rows, y: Any) -> Training | LazyTraining:
    return LazyTraining.of(rows, y) if rows.lazy else Training.of(rows, y)


def check_table(training: Training, *, robust: bool) -> None:
    """A `robust` model takes wild cells."""
    rows, numeric = training.rows, training.rows.schema.numeric
    training.target.require_one_spelling()
    if rows.schema.named:
        _require_a_header(training)
        _check_row_numbers(training)
    values = rows.values if numeric.all() else rows.values[:, numeric]
    require_measurements(values, rows.schema.features[numeric], rows.index, robust=robust)


def _require_a_header(training: Training) -> None:
    """Without one, pandas takes the first row for the names, and that row is lost."""
    rows = training.rows
    names = rows.schema.features[rows.schema.numeric].tolist()
    if not looks_like_a_data_row(names):
        return
    numbers = np.array(names, float)
    least, most, _ = _kernels.tables.extremes(rows.values[:, rows.schema.numeric])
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
            raise ValueError(
                f"{found}, and gives the label away, as it does where a file is sorted. {remedy} "
                "If it is a measurement, give it another name and unit."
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

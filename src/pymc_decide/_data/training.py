"""Training rows with their labels, in memory or on a Dask cluster."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.labels import (
    MISSING,
    Target,
    read_labels,
    read_vector,
    require_same_length,
    require_same_order,
)
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._data.tables import is_lazy, row_index, unmasked
from pymc_decide._types import Array, IntArray

#: Choices that need single rows, such as that of a structure, are made on at most so many.
SAMPLED_ROWS = 20_000

Part = TypeVar("Part")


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
        return Training(rows, Target(self.labels, self.codes[positions], None))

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
            else labelled.take(_sampled(len(labelled.rows)))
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
        reader, kept = _ChunkReader(self.rows.schema, work), _sampled(len(self.rows))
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


def _sampled(n_rows: int) -> IntArray:
    """At random, since evenly spaced rows could keep step with the labels."""
    if n_rows <= SAMPLED_ROWS:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, SAMPLED_ROWS, replace=False))


def _pick(cells: Array, y: Any, positions: IntArray) -> tuple[Array, pd.Series]:
    return unmasked(cells[positions]), pd.Series(read_vector(y, "y")[0]).iloc[positions]


def read_training(rows: Rows, y: Any) -> Training | LazyTraining:
    return LazyTraining.of(rows, y) if rows.lazy else Training.of(rows, y)

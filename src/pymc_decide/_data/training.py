"""Training rows with their labels, in memory or on a Dask cluster."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from pymc_decide._data import symptoms
from pymc_decide._data.labels import (
    MISSING,
    Target,
    read_labels,
    read_vector,
    require_same_length,
    require_same_order,
)
from pymc_decide._data.names import quote
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._data.tables import is_lazy, row_index
from pymc_decide._types import Array, IntArray
from pymc_decide._warnings import DataWarning, warn

_LONG_RUN = 30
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

    def summarise(self, work: Callable[["Training"], Part], merge: Any) -> Part:
        return work(self)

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
    ) -> Part:
        """One pass over the chunks, whose summaries merge in pairs."""
        from dask import delayed

        sizes, y = self.rows.values.chunks[0], self.y
        spans = [range(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]
        if is_lazy(y):
            labels = y.rechunk((sizes, *y.shape[1:])).to_delayed().ravel()
        else:
            labels = [y[span.start : span.stop] for span in spans]
        chunks = zip(self.rows.values.to_delayed().ravel(), labels, spans, strict=True)
        reader = _ChunkReader(self.rows.schema, work)
        parts = [delayed(reader.read)(cells, own, span.start) for cells, own, span in chunks]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=False)
            parts = [*(delayed(merge)(*pair) for pair in pairs), *parts[len(parts) // 2 * 2 :]]
        return parts[0].compute()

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


def read_training(rows: Rows, y: Any) -> Training | LazyTraining:
    return LazyTraining.of(rows, y) if rows.lazy else Training.of(rows, y)


def warn_of_misreading(rows: Rows) -> None:
    if not rows.schema.named:
        return
    names = rows.schema.features
    if symptoms.looks_like_a_data_row(names.tolist()):
        warn(
            f"The column names {quote(names, 4)} look like a row of data. If the file has no "
            "header, read it with header=None.",
            DataWarning,
        )
    suspect = np.array([symptoms.looks_like_an_index(name) for name in names.tolist()])
    if not rows.lazy and len(rows) >= _LONG_RUN and len(names) > 1:
        suspect |= (np.diff(rows.values[:_LONG_RUN], axis=0) == 1).all(axis=0)
    if (suspect := suspect & rows.schema.numeric).any():
        warn(
            f"The column {quote(names[suspect])} looks like an index or a row number, and is "
            "used as a feature. Drop it, or read the file with index_col=0.",
            DataWarning,
        )

"""Read training rows, in memory or on a Dask cluster."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._inputs import symptoms
from pymc_decide._inputs.features import Table, check_values, is_lazy, row_index
from pymc_decide._inputs.labels import (
    Target,
    read_labels,
    read_vector,
    require_same_length,
    require_same_order,
)
from pymc_decide._inputs.names import quote
from pymc_decide._models.data.statistics import Statistics
from pymc_decide._models.structure import Structure
from pymc_decide._types import Array
from pymc_decide._warnings import DataWarning, warn

_LONG_RUN = 30


@dataclass(frozen=True)
class Training:
    """Rows and their labels. Lazy rows come with a `y` that is yet to be read."""

    table: Table
    y: Any

    @classmethod
    def read(cls, table: Table, y: Any) -> "Training":
        n_rows = table.values.shape[0]
        if not is_lazy(table.values):
            return cls(table, read_labels(y, n_rows, table.index))
        if is_lazy(y):
            labelled = isinstance(y, xr.DataArray)
            y, index = (y.data, row_index(y)) if labelled else (y, None)
        else:
            y, index = read_vector(y, "y")
        require_same_length(n_rows, y.shape[0], "X")
        require_same_order(table.index, index, "y")
        return cls(table, y)

    @property
    def target(self) -> Target | None:
        return self.y if isinstance(self.y, Target) else None

    def statistics(self, structure: Structure) -> Statistics:
        if self.target is None:
            return _on_cluster(structure, self.table, self.y)
        return Statistics.of(structure, self.table.values, self.target, self.table.complete)

    def warn_of_misreading(self) -> None:
        if (names := self.table.names) is None:
            return
        if symptoms.looks_like_a_data_row(names.tolist()):
            warn(
                f"The column names {quote(names, 4)} look like a row of data. If the file has no "
                "header, read it with header=None.",
                DataWarning,
            )
        suspect = np.array([symptoms.looks_like_an_index(name) for name in names.tolist()])
        if (suspect := suspect | self._counts_rows()).any():
            warn(
                f"The column {quote(names[suspect])} looks like an index or a row number, and is "
                "used as a feature. Drop it, or read the file with index_col=0.",
                DataWarning,
            )

    def _counts_rows(self) -> Any:
        values = self.table.values
        if is_lazy(values) or len(values) < _LONG_RUN or values.shape[1] == 1:
            return False
        return (values[1:_LONG_RUN] == values[: _LONG_RUN - 1] + 1).all(axis=0)


def _on_cluster(structure: Structure, table: Table, y: Any) -> Statistics:
    """One pass over the chunks, whose statistics merge in pairs."""
    from dask import delayed

    sizes = table.values.chunks[0]
    spans = [range(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]
    if is_lazy(y):
        labels = y.rechunk((sizes, *y.shape[1:])).to_delayed().ravel()
    else:
        labels = [y[span.start : span.stop] for span in spans]
    chunks = zip(table.values.to_delayed().ravel(), labels, spans, strict=True)
    work = _ChunkReader(structure, table.features)
    parts = [delayed(work.read)(rows, own, span.start) for rows, own, span in chunks]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [
            *(delayed(Statistics.merge)(*pair) for pair in pairs),
            *parts[len(parts) // 2 * 2 :],
        ]
    return parts[0].compute()


@dataclass(frozen=True)
class _ChunkReader:
    structure: Structure
    features: Array

    def read(self, rows: Array, y: Any, start: int) -> Statistics:
        index = range(start, start + len(rows))
        values, complete = check_values(rows, self.features, index)
        return Statistics.of(self.structure, values, read_labels(y, len(rows), index), complete)

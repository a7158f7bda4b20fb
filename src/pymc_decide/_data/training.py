"""Training rows with their labels, in memory or on a Dask cluster, and what each one weighs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide import _kernels
from pymc_decide._data.labels import (
    MISSING,
    Outcome,
    read_labels,
    read_outcome,
    read_vector,
    require_same_length,
    require_same_order,
)
from pymc_decide._data.repeats import (
    are_whole,
    cut,
    find_copies,
    same_rows,
    totals,
)
from pymc_decide._data.rows import Rows, Schema, in_passes
from pymc_decide._data.tables import is_lazy, row_index, unmasked
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

#: Choices that need single rows, such as that of a structure, are made on at most so many.
SAMPLED_ROWS = 20_000
Part = TypeVar("Part")
_MOST_REPEATED = 1_000_000  #: rows that are written out for a model. Beyond these it gets weights
#: Distinct rows of features over all rows, below which a table may be a cross-table. One that lists
#: every cell for each of two labels has a half, and single cases have nearly 1.
_TABULATED = 0.75


@dataclass(frozen=True)
class Training:
    """Rows in memory. One with neither a feature nor a label is no data: its code is MISSING."""

    rows: Rows
    target: Outcome
    weights: FloatArray | None = None  #: how many rows each one stands for
    groups: IntArray | None = None  #: as they were given. See `units`
    #: The share of an independent row that each one is worth, once its group is allowed for.
    independent_share: FloatArray | None = None
    n_censored: int = 0  #: rows that were left out, and for which `weights` make up

    @classmethod
    def of(cls, rows: Rows, y: Any, weights: FloatArray | None = None) -> "Training":
        target = read_labels(y, len(rows), rows.index)
        if weights is not None and not weights.all():
            target = target.excusing(weights == 0)
        target.require_labels(excused=not rows.complete and np.isnan(rows.values).all(axis=1))
        return cls(rows, target).weighed(weights)

    @property
    def labels(self) -> Array:
        return self.target.classes

    @property
    def codes(self) -> IntArray:
        return self.target.codes

    @property
    def mass(self) -> FloatArray | None:
        """What each row counts for in a likelihood. None stands for 1."""
        if self.independent_share is None:
            return self.weights
        return (
            self.independent_share
            if self.weights is None
            else self.weights * self.independent_share
        )

    @property
    def counts(self) -> FloatArray:
        """The same, always as numbers."""
        return np.ones(len(self.rows)) if (mass := self.mass) is None else mass

    @property
    def units(self) -> IntArray | None:
        """The groups, numbered from 0; None if no group has two rows, or one has all."""
        if self.groups is None:
            return None
        units = np.unique(self.groups, return_inverse=True)[1]
        rows = totals(units, self.weights if are_whole(self.weights) else None)
        return units if len(rows) > 1 and rows.max() > 1 else None

    def take(self, positions: IntArray) -> "Training":
        """Some of the rows, with all the labels and levels."""
        rows = Rows(self.rows.values[positions], self.rows.schema, None, self.rows.complete)
        follow_up = self.target.follow_up and self.target.follow_up.take(positions)
        target = replace(
            self.target,
            codes=self.codes[positions],
            index=None,
            follow_up=follow_up,
            unlabelled=None,
        )
        by_row = {name: getattr(self, name) for name in ("weights", "groups", "independent_share")}
        taken: Any = {name: one if one is None else one[positions] for name, one in by_row.items()}
        return replace(self, rows=rows, target=target, **taken)

    @property
    def unknown(self) -> BoolArray:
        return self.target.unknown

    def weighed(self, weights: FloatArray | None) -> "Training":
        return replace(self, weights=None if weights is None or (weights == 1).all() else weights)

    def repeated(self) -> "Training | None":
        """With each row as often as its weight says, if that is whole and not too often."""
        if self.weights is None:
            return self
        if not are_whole(self.weights) or self.weights.sum() > max(_MOST_REPEATED, len(self.rows)):
            return None
        return self.take(np.repeat(np.arange(len(self.rows)), self.weights.astype(int))).weighed(
            None
        )

    def condensed(self) -> "Training":
        """Equal rows as one with their weight, from the central rows outward.

        So all that follows depends on neither the order of the rows, nor their units, nor on
        whether they came repeated or weighted.
        """
        keys = [self.codes] if self.groups is None else [self.codes, self.groups]
        order = np.lexsort([*keys, row_hashes(self.rows.values)])
        found = self.take(order)
        if are_whole(self.weights):
            kind = same_rows(np.column_stack([self.rows.values, *keys])[order])
            first = np.unique(kind, return_index=True)[1]
            found = found.take(first).weighed(totals(kind, found.weights))
        return found.take(np.lexsort(_remoteness(found)))

    def for_folds(
        self, most: float, table: "Rows | None" = None
    ) -> tuple["Training", IntArray, IntArray | None]:
        """Pieces that may each go to another fold, their rows, and the units that may not.

        The units are the groups, or else copies. Any other row of weight 3 is three cases. `table`
        has the features, where these rows do not.
        """
        rows: IntArray = np.arange(len(self.rows))
        table = table or self.rows
        if (units := self.units) is not None:
            return self, rows, units
        copies, pieces = np.full(len(rows), -1), self
        if table.values.ndim == 2:
            kept = self.counts > 0
            numbers = table.values[:, table.schema.numeric][kept]
            copies[kept] = find_copies(
                numbers, None if self.weights is None else self.weights[kept]
            )
        if self.weights is not None and (
            are_whole(self.weights) or _is_tabulated(table, self.codes)
        ):
            rows, weights = cut(self.weights, copies < 0, most)
            pieces, copies = replace(self.take(rows), weights=weights, groups=None), copies[rows]
        if (copies < 0).all():
            return pieces, rows, None
        return (
            pieces,
            rows,
            pd.factorize(np.where(copies < 0, -1 - np.arange(len(rows)), copies))[0],
        )

    def copy(self) -> "Training":
        return replace(self, rows=self.rows.copy())

    @property
    def class_rows(self) -> FloatArray:
        if self.target.follow_up is not None:
            return self.labelled().class_rows
        return totals(self.codes + 1, self.mass, len(self.labels) + 1)[1:]

    def labelled(self) -> "Training":
        """The rows that have a label and a weight. Those stand for any censored ones."""
        if (follow_up := self.target.follow_up) is not None:
            plain = replace(self.target, follow_up=None)
            found = replace(self, target=plain, n_censored=int(self.counts @ self.unknown))
            return found.weighed(follow_up.weights_for_a_fit(self.counts)).labelled()
        known = self.codes != MISSING
        if self.weights is not None:
            known &= self.weights > 0
        if known.all():
            return self
        kept = np.flatnonzero(known)
        taken = self.take(kept)
        index = self.target.index
        index = pd.Index(kept) if index is None else pd.Index(index)[kept]
        taken = replace(taken, rows=replace(taken.rows, index=index))
        return taken.weighed(taken.weights)

    def recoded(self, schema: Schema, labels: Array) -> "Training":
        """With the codes of a larger table's levels and labels."""
        rows = replace(schema, bounds=None).encode(self.rows.decoded(), None)
        return replace(
            self, rows=rows, target=Outcome(labels, self.target.codes_among(labels), None)
        )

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
            y, index, _ = read_outcome(y)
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


def row_hashes(values: FloatArray) -> Array:
    places = np.arange(1, values.shape[1] + 1, dtype=np.uint64)
    factors = (2 * places**3 + 1) * np.uint64(0x9E3779B97F4A7C15)
    return np.concatenate(in_passes(lambda part: _kernels.tables.hashes(part, factors), values))


def _remoteness(training: Training) -> FloatArray:
    """(2, obs): how rare each row's levels are, and its squared distance from the centre."""
    values, numeric, counts = training.rows.values, training.rows.schema.numeric, training.counts
    rarity = np.zeros(len(values))
    for column in values.T[~numeric]:
        codes = same_rows(column[:, None])
        rarity += counts.sum() / np.bincount(codes, counts)[codes]
    squares = standardised(values[:, numeric], counts) ** 2
    return np.round([rarity, squares.sum(axis=1)], 9)  # rounding error must not part a tie


def standardised(numbers: FloatArray, counts: FloatArray) -> FloatArray:
    """With 0 for a missing value, and in a constant column."""
    seen = counts @ ~np.isnan(numbers)
    with np.errstate(all="ignore"):
        centred = np.nan_to_num(numbers - counts @ np.nan_to_num(numbers) / seen)
        spread = np.sqrt(counts @ centred**2 / seen)
        varies = np.fmax.reduce(numbers, axis=0) > np.fmin.reduce(numbers, axis=0)
        return np.nan_to_num(centred / spread * varies, posinf=0, neginf=0)


def _is_tabulated(table: Rows, codes: IntArray) -> bool:
    """Whether it lists each cell once for each label, so that no row is a single case."""
    if table.values.ndim != 2:
        return False
    cells, n_rows = same_rows(table.values), len(codes)
    repeated = cells.max() < _TABULATED * n_rows
    return bool(repeated and same_rows(np.c_[cells, codes]).max() + 1 == n_rows)

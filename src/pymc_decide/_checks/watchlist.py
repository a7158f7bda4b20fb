"""Keep watch on what the statistics of training rows would give away, also from batch to batch.

More rows can only lower a row's leverage. So a watchlist holds the few rows that are lone, or
cannot be judged yet, apart from the statistics of all others. No file holds it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_decide._checks.lone_rows import (
    LoneRows,
    WeightedRows,
    find_lone_rows,
    has_measurements,
    rules_out_lone_rows,
)
from pymc_decide._data.training import row_hashes
from pymc_decide._prediction.draws import group_positions
from pymc_decide._statistics.missing_values import Statistics
from pymc_decide._statistics.moments import Moments, Structure
from pymc_decide._statistics.normal_scores import FEWEST_ROWS
from pymc_decide._types import BoolArray, FloatArray, IntArray

_LARGE_CLASS = 1000  #: rows. A larger one is not searched for being copies of one or two


@dataclass(frozen=True)
class Exposure:
    """What a fit's statistics tell of single rows."""

    #: (label, feature): the cases behind each mean, whatever their weights, up to FEWEST_ROWS.
    support: FloatArray
    has_lone_row: bool = False  #: a scatter matrix gives one away
    n_cells_apart: int = 0  #: that count in their columns' variances, and in no covariance


@dataclass(frozen=True)
class Watchlist:
    cleared: Statistics  #: of the rows that are not held
    held: WeightedRows
    n_lines: FloatArray  #: (label, feature): the rows that have a value, whatever their weights
    n_distinct: FloatArray  #: the same, with equal rows counted once
    is_measured: bool  #: equal rows are copies of one case, and no cell of a frequency table
    #: What the statistics told already, where they come from a file and so without their rows.
    inherited: Exposure | None = None
    #: What a search found in the held rows while it still saw the cleared ones singly, and so knew
    #: more than one of their statistics would.
    searched: LoneRows | None = None

    @classmethod
    def of(
        cls, statistics: Statistics, rows: WeightedRows, ends: FloatArray | None = None
    ) -> "Watchlist":
        """Search the `rows`, which have these `statistics`, and perhaps known extremes."""
        n_labels = len(statistics.moments.count)
        no_rows = rows.take(np.empty(0, int))
        n_lines, n_distinct = _count_cases(rows, n_labels)
        all_cleared = cls(statistics, no_rows, n_lines, n_distinct, has_measurements(rows.values))
        if not _has_cross_products(statistics):
            return all_cleared
        moments = statistics.moments
        if ends is not None and all(
            rules_out_lone_rows(moments, place, ends, rows.weights.max(initial=0))
            for place in range(len(moments.scatter))
        ):
            return all_cleared
        nothing = Statistics(
            statistics.structure, Moments.zeros(statistics.structure, n_labels, statistics.width)
        )
        all_held = replace(all_cleared, cleared=nothing, held=rows)
        return all_held._released() if all_held._to_hold.any() else all_cleared

    @classmethod
    def without_rows(cls, statistics: Statistics, exposure: Exposure) -> "Watchlist":
        """Go on from statistics whose rows are gone. Columns that `exposure` lacks are unused."""
        no_rows = WeightedRows(np.empty((0, statistics.width)), np.empty(0, int), np.empty(0))
        support = np.minimum(statistics.by_feature.count, exposure.support.max(axis=1)[:, None])
        return cls(statistics, no_rows, support, support, is_measured=False, inherited=exposure)

    @classmethod
    def merged(cls, parts: list[tuple["Watchlist", IntArray]], n_labels: int) -> "Watchlist":
        """Join the parts, each of which comes with the places of its labels among all."""
        shape = (n_labels, parts[0][0].cleared.width)
        n_lines = np.zeros(shape)
        n_distinct = np.zeros(shape)
        for part, places in parts:
            n_lines[places] += part.n_lines
            n_distinct[places] += part.n_distinct
        held = WeightedRows(
            values=np.concatenate([part.held.values for part, _ in parts]),
            codes=np.concatenate([places[part.held.codes] for part, places in parts]),
            weights=np.concatenate([part.held.weights for part, _ in parts]),
        )
        whole = cls(
            cleared=Statistics.merged([(part.cleared, places) for part, places in parts], n_labels),
            held=held,
            n_lines=n_lines,
            n_distinct=n_distinct,
            is_measured=any(part.is_measured for part, _ in parts),
            inherited=parts[0][0].inherited,
        )
        return whole._released()

    def with_structure(self, structure: Structure) -> "Watchlist":
        """Go from full covariances to any. A row that is lone when pooled was so in its class."""
        return replace(self, cleared=self.cleared.with_structure(structure), searched=None)

    def exposure(self, used: BoolArray, *, hidden: bool) -> Exposure:
        """Say what the `used` features tell, if they are fitted as they are, or else `hidden`."""
        cases = self.n_distinct if self.is_measured else self.n_lines
        support = np.minimum(cases[:, used], FEWEST_ROWS)
        n_cells = int(np.count_nonzero(self._lone.surplus))
        is_hidden = hidden and self.can_hide
        exposure = Exposure(
            support,
            has_lone_row=n_cells > 0 and not is_hidden,
            n_cells_apart=n_cells if is_hidden else 0,
        )
        if self.inherited is None:
            return exposure
        return Exposure(
            support,
            has_lone_row=exposure.has_lone_row or self.inherited.has_lone_row,
            n_cells_apart=exposure.n_cells_apart + self.inherited.n_cells_apart,
        )

    @property
    def has_lone_rows(self) -> bool:
        return bool(self._lone.rows.any())

    @property
    def can_hide(self) -> bool:
        """Whether there are lone rows, and `hidden` gives statistics that hold none of them."""
        return self._hidden is not None

    @property
    def hidden(self) -> Statistics:
        """The statistics of all rows, in which the cells that single a row out stand apart.

        Such a cell counts in its column's mean and variance, and in no covariance.
        """
        assert self._hidden is not None
        return self._hidden

    @cached_property
    def _hidden(self) -> Statistics | None:
        lone = self._lone
        held = self.held
        if not self.has_lone_rows or not lone.can_be_hidden:
            return None
        statistics = _with_rows(self.cleared, replace(held, values=held.values - lone.surplus))
        for label in np.unique(held.codes[lone.rows]):
            of_class = held.codes == label
            if not _add_surplus(statistics, label, lone.surplus[of_class], held.weights[of_class]):
                return None
        return statistics

    @cached_property
    def _searches(self) -> list[tuple[IntArray, LoneRows]]:
        """For each scatter matrix: the places of its held rows, and what was found among them."""
        if not len(self.held) or not _has_cross_products(self.cleared):
            return []
        # A column with no value at all would make every row incomplete.
        seen = self.n_lines.sum(axis=0) > 0
        earlier = self.cleared.select(seen).moments
        held = replace(self.held, values=self.held.values[:, seen])
        has_values = (held.codes >= 0) & ~np.isnan(held.values).all(axis=1)
        matrix = np.where(has_values, held.codes % len(earlier.scatter), -1)
        searches = []
        for places in group_positions(matrix):
            place = matrix[places[0]]
            if place < 0:
                continue
            rows = held.take(places)
            if len(earlier.scatter) == 1:
                lone = find_lone_rows(rows, earlier, self.is_measured)
            else:
                of_class = Moments(
                    earlier.count[[place]], earlier.mean[[place]], earlier.scatter[[place]]
                )
                lone = find_lone_rows(
                    replace(rows, codes=np.zeros(len(rows), int)), of_class, self.is_measured
                )
            searches.append((places, lone))
        return searches

    @cached_property
    def _lone(self) -> LoneRows:
        """All the searches together."""
        if self.searched is not None:
            return self.searched

        seen = self.n_lines.any(axis=0)
        surplus = np.zeros(self.held.values.shape)
        for places, lone in self._searches:
            surplus[np.ix_(places, seen)] = lone.surplus
        return LoneRows(
            surplus,
            can_be_hidden=all(lone.can_be_hidden for _, lone in self._searches),
            is_wide=any(lone.is_wide for _, lone in self._searches),
        )

    @property
    def _to_hold(self) -> BoolArray:
        """The rows that are lone, or that more rows could show to be."""
        to_hold = np.zeros(len(self.held), bool)
        for places, lone in self._searches:
            to_hold[places] = lone.rows | lone.is_wide
        return to_hold

    def _released(self) -> "Watchlist":
        """Move the rows that need no more watching into the statistics."""
        to_hold = self._to_hold
        if to_hold.all():
            return self
        return replace(
            self,
            cleared=_with_rows(self.cleared, self.held.take(~to_hold)),
            held=self.held.take(to_hold),
            searched=replace(self._lone, surplus=self._lone.surplus[to_hold]),
        )


def _has_cross_products(statistics: Statistics) -> bool:
    scatter = statistics.moments.scatter
    return scatter.shape[-1] > 1 and bool(np.isfinite(scatter).all())


def _with_rows(statistics: Statistics, rows: WeightedRows) -> Statistics:
    """Give new statistics that include these rows."""
    n_labels = len(statistics.moments.count)
    added = Statistics.of(
        statistics.structure, n_labels, rows.values, rows.codes, False, rows.weights
    )
    places = np.arange(n_labels)
    return Statistics.merged([(statistics, places), (added, places)], n_labels)


def _add_surplus(
    statistics: Statistics, label: int, surplus: FloatArray, weights: FloatArray
) -> bool:
    """Give one class's means and variances back what was taken from its lone rows, in place.

    The sum goes to the largest group of rows that have those cells. Where that is so small that its
    own rows would show, nothing is done, and the result is false.
    """
    moments = statistics.moments
    incomplete = statistics.incomplete
    count = moments.count[label, 0]
    mean = moments.mean[label, 0]
    if incomplete is not None:
        has_the_cells = incomplete.observed[:, surplus.any(axis=0)].all(axis=1)
        sizes = incomplete.count * has_the_cells * (incomplete.label == label)
        if sizes.max() > count:
            count = sizes.max()
            mean = incomplete.mean[sizes.argmax()]
    if count < FEWEST_ROWS:
        return False
    total = weights @ surplus
    mean += total / count
    squares = np.maximum(weights @ surplus**2 - total**2 / count, 0)
    moments.scatter[label % len(moments.scatter), 0] += np.diag(squares)
    return True


def _count_cases(rows: WeightedRows, n_labels: int) -> tuple[FloatArray, FloatArray]:
    """(label, feature): count the rows that have a value, and the distinct ones among those."""
    n_lines = np.zeros((n_labels, rows.values.shape[1]))
    n_distinct = np.zeros_like(n_lines)
    for places in group_positions(rows.codes):
        label = rows.codes[places[0]]
        if label < 0:
            continue
        values = rows.values[places[:_LARGE_CLASS]]
        if len(places) > _LARGE_CLASS and np.isnan(values).any():
            values = rows.values[places]
        has_value = ~np.isnan(values)
        n_lines[label] = has_value.sum(axis=0)
        if len(places) <= _LARGE_CLASS:
            _, first = np.unique(row_hashes(values), return_index=True)
            has_value = has_value[first]
        n_distinct[label] = has_value.sum(axis=0)
    return n_lines, n_distinct

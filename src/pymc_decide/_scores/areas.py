"""Ranked scores, and the AUCs and ROC bands that their weights give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide import _kernels
from pymc_decide._data.labels import side_name
from pymc_decide._data.names import fraction, one_of
from pymc_decide._prediction.held_out import Folds
from pymc_decide._results import Intervals, Variables, ratio, with_bounds
from pymc_decide._runtime import gather
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._scores.sample import LacksClass, ScoredRows
from pymc_decide._scores.scoring import Predictor
from pymc_decide._types import Array, FloatArray, IntArray, Side

_LEVELS = 512  #: of each class, between which cells merge
_MOST_CELLS = 4 * _LEVELS  #: up to here, merging would save little
_HEAVY = 1 / 8  #: of the step between two levels: a cell of more weight is not merged
_ROUNDING = 1e-13
#: The prior's weight at each end of the score axis, in each class. Without it, separated scores
#: would give the interval (1, 1).
END_WEIGHT = 0.15
#: The part of it that each of several models has alone, so that they may differ unseen.
OWN_SHARE = 0.03
FPR = np.arange(101) / 100


@dataclass(frozen=True)
class Ranking:
    """The distinct scores, descending, with the weight of each class at each."""

    scores: FloatArray
    positive: FloatArray
    negative: FloatArray

    @classmethod
    def of(cls, scores: FloatArray, positive: FloatArray, negative: FloatArray) -> "Ranking":
        """From each row's score, and its weight in the two classes."""
        order = np.argsort(-scores)
        ordered = scores[order]
        starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
        weights = (np.add.reduceat(side[order], starts) for side in (positive, negative))
        return cls(ordered[starts], *weights)

    @classmethod
    def of_rows(cls, scores: FloatArray, sides: ScoredRows) -> "Ranking":
        """From scores (repeat, obs) for the second of two classes."""
        positive, negative = (np.tile(sides.mass * (sides.codes == k), len(scores)) for k in (1, 0))
        return cls.of(scores.ravel(), positive, negative)

    @property
    def hits(self) -> FloatArray:
        """At each corner of the curve, from calling no row positive to calling all."""
        return np.r_[0, np.cumsum(self.positive)]

    @property
    def alarms(self) -> FloatArray:
        return np.r_[0, np.cumsum(self.negative)]

    @property
    def thresholds(self) -> FloatArray:
        """For each corner: call a row positive if its score is at least this."""
        upper, lower = self.scores[:-1], self.scores[1:]
        with np.errstate(invalid="ignore"):
            middle = upper / 2 + lower / 2
        inside = np.where((middle > lower) & (middle < upper), middle, upper)
        return np.r_[np.inf, inside, self.scores[-1]]

    def rates_from(self, cuts: FloatArray) -> FloatArray:
        """(2, cut): the true-positive and the false-positive rate of calling from each cut."""
        corners = np.searchsorted(-self.scores, -cuts, "right")
        return np.array([side[corners] / side[-1] for side in (self.hits, self.alarms)])

    def thresholds_at(self, fpr: FloatArray) -> FloatArray:
        """The lowest threshold whose false-positive rate is within each of `fpr`."""
        alarms = self.alarms
        return self.thresholds[np.searchsorted(alarms, fpr * alarms[-1] * (1 + 1e-13), "right") - 1]

    def condensed(self) -> tuple[FloatArray, FloatArray]:
        """Fewer cells of counts with the same bootstrap.

        A run of one class is one cell, which is exact. Where thousands are left, neighbours merge
        into cells of at most 0.35% of either class, and far less toward the ends.
        """
        kind = (self.positive > 0) + 2 * (self.negative > 0)
        starts = np.flatnonzero(np.r_[True, (kind[1:] != kind[:-1]) | (kind[1:] == 3)])
        cells = [np.add.reduceat(side, starts) for side in (self.positive, self.negative)]
        if len(starts) > _MOST_CELLS:
            starts = np.unique(np.r_[0, *map(_breaks, cells)].clip(max=len(starts) - 1))
            cells = [np.add.reduceat(side, starts) for side in cells]
        return cells[0], cells[1]


def _breaks(weights: FloatArray) -> IntArray:
    """Where merged cells start: at each cell that takes the class past a level, and after it too
    if it is heavy beside the step to the next level."""
    levels = np.sin(np.linspace(1e-6, np.pi / 2, _LEVELS)) ** 2 * weights.sum()
    crossings = np.searchsorted(np.cumsum(weights), levels).clip(max=len(weights) - 1)
    heavy = weights[crossings] > _HEAVY * np.gradient(levels)
    return np.r_[crossings, crossings[heavy] + 1]


@dataclass(frozen=True)
class Order:
    """The rows of one fit after another, each from the best score down."""

    rows: IntArray
    closes: IntArray  #: 1 where a tie ends, and 2 where a fit's rows do
    within: "Order | None" = None  #: the same by fit and group, for the pairs that do not count

    @classmethod
    def of(cls, scores: FloatArray, fit: IntArray | None = None) -> "Order":
        """From (repeat, obs)."""
        flat, fits = scores.ravel(), np.zeros(scores.size, int) if fit is None else fit.ravel()
        order = np.lexsort([-flat, fits])
        closes = np.where(np.diff(fits[order]) != 0, 2, flat[order][1:] != flat[order][:-1])
        return cls(order % scores.shape[1], np.r_[closes, 2])

    @classmethod
    def of_scores(
        cls, scores: Predictor, label: Side, sample: ScoredRows, like: Folds | None = None
    ) -> "Order":
        """Scores that need no folds take the pairs of those that they are `like`."""
        own = scores.held(sample)
        if (folds := own or like) is None:
            return cls.of(scores.of(label, sample))
        if not folds.has_pairs:
            raise LacksClass(
                "The AUC sets the cases of different groups against each other, and with so few "
                "groups no fit could leave two out. Pass by=groups for the AUC within each."
            )
        folds = folds.for_areas()
        values = np.broadcast_to(scores.of(label, sample, own and folds), folds.fit.shape)
        if folds.groups is None:
            return cls.of(values, folds.fit)
        within = cls.of(values, folds.fit * (folds.groups.max() + 1) + folds.groups)
        return replace(cls.of(values, folds.fit), within=within)

    def key(self) -> bytes:
        """Equal for orders that differ only within ties."""
        ties = np.cumsum(np.r_[0, self.closes[:-1] > 0])
        return self.rows[np.lexsort([self.rows, ties])].tobytes() + self.closes.tobytes()

    def areas(self, sample: ScoredRows, label: int, weights: FloatArray) -> FloatArray:
        """(draw, obs) -> (draw, class): the AUC of `label` against each class."""
        wins, pairs = every = self._pairs(sample, label, weights)
        if self.within is not None:
            between = every - self.within._pairs(sample, label, weights)
            wins, pairs = np.where(between[1] > _ROUNDING * every[1], between.clip(0), 0)
        return np.minimum(ratio(wins, pairs), 1)

    def _pairs(self, sample: ScoredRows, label: int, weights: FloatArray) -> FloatArray:
        rows = np.ascontiguousarray(weights)
        return _kernels.draws.concordance(
            rows, self.rows, self.closes, sample.codes, label, len(sample.labels)
        )

    def area(self, sides: ScoredRows) -> float:
        """Of the second of two classes."""
        if np.isnan(area := self.areas(sides, 1, sides.mass[None])[0, 0]):
            raise LacksClass("No fold has rows of both the positive label and another.")
        return float(area)


def class_totals(sample: ScoredRows, weights: FloatArray) -> FloatArray:
    """(draw, obs) -> (draw, label)."""
    return np.array([np.bincount(sample.codes, row, len(sample.labels)) for row in weights])


def with_ends(
    area: FloatArray, positive: FloatArray, negative: FloatArray, ends: FloatArray
) -> FloatArray:
    """The AUC with the prior's weights: on the positive's best and worst, then the negative's."""
    best, worst, high, low = ends
    wins = (
        area * positive * negative
        + best * (high / 2 + negative + low)
        + (positive + worst / 2) * low
    )
    return wins / ((best + positive + worst) * (high + negative + low))


def paired_areas(boot: Bootstrap, orders: list[Order]) -> FloatArray:
    """(draw, model), for a sample of two classes. Models that rank alike get the same draws."""
    keys, sample = [order.key() for order in orders], boot.sample
    distinct = dict(zip(keys, orders, strict=True))

    def work(block: slice) -> FloatArray:
        weights = boot.row_weights(block)
        areas = [order.areas(sample, 1, weights)[:, 0] for order in distinct.values()]
        return np.column_stack([class_totals(sample, weights), *areas])

    found = np.concatenate(gather(work, boot.blocks(), "Resampling AUCs"))
    ends = boot.prior(END_WEIGHT * (1 - OWN_SHARE), (2, 1)) + boot.prior(
        END_WEIGHT * OWN_SHARE, (2, len(distinct))
    )
    ends = np.moveaxis(ends[:, ::-1].reshape(boot.size, 4, -1), 1, 0)
    areas = with_ends(found[:, 2:], found[:, [1]], found[:, [0]], ends)
    return areas[:, [list(distinct).index(key) for key in keys]]


def averaged_areas(
    boot: Bootstrap, orders: dict[int, Order], weights: FloatArray, rng: np.random.Generator | None
) -> FloatArray:
    """(draw, obs) -> (draw, 2): the macro and the Hand-Till AUC. With `rng` they have the prior."""
    sample, totals, each = boot.sample, class_totals(boot.sample, weights), []
    unit = boot.variance * sample.unit_mass.mean()

    def area(plain: FloatArray, own: FloatArray, rest: FloatArray) -> FloatArray:
        if rng is None:
            return plain
        return with_ends(plain, own, rest, unit * rng.standard_gamma(END_WEIGHT, (4, *plain.shape)))

    for label, order in orders.items():
        areas = order.areas(sample, label, weights)
        others = (np.arange(len(sample.labels)) != label) & ~np.isnan(areas[0])
        areas, own, rest = areas[:, others], totals[:, [label]], totals[:, others]
        mix = rest if sample.stated is None else sample.mix[others] + 1e-300
        pooled = np.average(areas, axis=1, weights=np.broadcast_to(mix, areas.shape), keepdims=True)
        each.append(
            [
                area(pooled, own, rest.sum(axis=1, keepdims=True))[:, 0],
                area(areas, own, rest).mean(axis=1),
            ]
        )
    return np.mean(each, axis=0).T


@dataclass(frozen=True)
class Curves:
    tpr: FloatArray  #: (draw, fpr)
    auc: FloatArray
    partial_auc: FloatArray

    @classmethod
    def join(cls, parts: Sequence["Curves"]) -> "Curves":
        fields = zip(*((part.tpr, part.auc, part.partial_auc) for part in parts), strict=True)
        return cls(*(np.concatenate(field) for field in fields))

    @classmethod
    def undefined(cls, size: int) -> "Curves":
        return cls(np.full((size, len(FPR)), np.nan), np.full(size, np.nan), np.full(size, np.nan))

    def mean(self) -> "Curves":
        fields = (self.tpr, self.auc, self.partial_auc)
        return Curves(*(field.mean(axis=0, keepdims=True) for field in fields))


@dataclass(frozen=True)
class Band:
    """What a caller wants to know about a curve."""

    kind: str
    fpr_range: Any
    intervals: Intervals

    def __post_init__(self) -> None:
        one_of(self.kind, ("pointwise", "simultaneous"), "band")
        if self.limits[0] >= self.limits[1]:
            raise ValueError(f"fpr_range must be (low, high) with low < high: {self.fpr_range}.")

    @cached_property
    def limits(self) -> tuple[float, float]:
        if self.fpr_range is None:
            return 0.0, 1.0
        if np.shape(self.fpr_range) != (2,):
            raise ValueError(f"fpr_range must be a pair (low, high), not {self.fpr_range!r}.")
        return fraction(self.fpr_range[0], "fpr_range"), fraction(self.fpr_range[1], "fpr_range")

    @cached_property
    def _grid(self) -> tuple[FloatArray, Array]:
        return np.unique(np.r_[FPR, self.limits], return_inverse=True)

    def trace(self, positive: FloatArray, negative: FloatArray) -> Curves:
        """The curves of cell weights ([draw,] cell), best score first."""
        grid, place = self._grid
        weights = (np.ascontiguousarray(np.atleast_2d(side)) for side in (positive, negative))
        height, area = _kernels.draws.trace(*weights, grid)
        return Curves(height[:, place[:-2]], area[:, -1], area[:, place[-1]] - area[:, place[-2]])

    def variables(self, estimate: Curves, draws: Curves, thresholds: FloatArray) -> Variables:
        intervals = self.intervals
        simultaneous = self.kind == "simultaneous" and not np.isnan(draws.auc).any()
        bounds = _envelope(draws.tpr, intervals.prob) if simultaneous else intervals.of(draws.tpr)
        if np.ptp(draws.auc) > 0:
            # A curve may rise straight up at 0, which no finite sample can rule out.
            bounds[0, 1] = bounds[1, 1]
        result = intervals.variables("auc", estimate.auc[0], draws.auc)
        result |= with_bounds("tpr", estimate.tpr[0], bounds, ("fpr",))
        result["threshold"] = (("fpr",), thresholds)
        if self.fpr_range is not None:
            result |= intervals.variables("partial_auc", estimate.partial_auc[0], draws.partial_auc)
        return result

    def dataset(
        self, variables: Variables, labels: Array, positive: Side | None, covers: str, **attrs: Any
    ) -> xr.Dataset:
        coords: dict[str, Any] = {"fpr": FPR}
        if positive is None:
            coords["label"] = labels
        else:
            attrs["positive"] = side_name(labels, positive)
        if self.fpr_range is not None:
            attrs["fpr_range"] = list(self.limits)
        return self.intervals.dataset(variables, coords, covers, band=self.kind, **attrs)


def along_labels(each: Sequence[Variables]) -> Variables:
    return {
        name: (("label", *dims), np.stack([variables[name][1] for variables in each]))
        for name, (dims, _) in each[0].items()
    }


def _envelope(curves: FloatArray, prob: float) -> FloatArray:
    """The narrowest band between equal ranks that holds `prob` of the curves whole."""
    lines = np.ascontiguousarray(curves.T)
    order = np.argsort(lines, axis=1)
    ordered, depth = np.take_along_axis(lines, order, axis=1), np.full(len(curves), len(curves))
    for draws, line in zip(order, ordered, strict=True):
        below, above = np.searchsorted(line, line, "right"), len(line) - np.searchsorted(line, line)
        depth[draws] = np.minimum(depth[draws], np.minimum(below, above))
    rank = int(np.quantile(depth, 1 - prob, method="lower"))
    return ordered[:, [rank - 1, -rank]]

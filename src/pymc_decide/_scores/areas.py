"""Ranked scores, the ROC curves and areas that their weights give, and the bands around those."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide import _kernels
from pymc_decide._data.labels import side_name
from pymc_decide._data.options import fraction, one_of
from pymc_decide._results import Intervals, Variables, with_bounds
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._types import Array, FloatArray, IntArray, Side

_LEVELS = 512  #: of each class, between which cells merge
_LOWEST_ANGLE = 1e-6  #: puts the first level just above 0
_MOST_CELLS = 4 * _LEVELS  #: up to here, merging would save little
_HEAVY = 1 / 8  #: of the step between two levels: a cell of more weight is not merged
_ROUNDING = 1e-13  #: relative, of a sum of weights
#: The prior's weight at each end of the score axis, in each class. Without it, separated scores
#: would give the interval (1, 1).
END_WEIGHT = 0.15
FPR = np.arange(101) / 100  #: the false-positive rates at which a curve is reported


@dataclass(frozen=True)
class Ranking:
    """The distinct scores, descending, with the weight of each class at each.

    Its ROC curve has one corner more than there are scores, from calling no row positive to
    calling all.
    """

    scores: FloatArray
    positive: FloatArray
    negative: FloatArray

    @classmethod
    def of(cls, scores: FloatArray, positive: FloatArray, negative: FloatArray) -> "Ranking":
        """Rank rows, from each one's score and its weight in the two classes."""
        order = np.argsort(-scores)
        descending = scores[order]
        starts = np.flatnonzero(np.r_[True, descending[1:] != descending[:-1]])
        return cls(
            scores=descending[starts],
            positive=np.add.reduceat(positive[order], starts),
            negative=np.add.reduceat(negative[order], starts),
        )

    @classmethod
    def of_rows(cls, scores: FloatArray, binary: ScoredRows) -> "Ranking":
        """Rank a sample of two classes, by scores (repeat, obs) that are high for the second."""
        n_repeats = len(scores)
        positive = np.tile(binary.mass * (binary.codes == 1), n_repeats)
        negative = np.tile(binary.mass * (binary.codes == 0), n_repeats)
        return cls.of(scores.ravel(), positive, negative)

    @property
    def true_positives(self) -> FloatArray:
        """(corner,): the weight of the positive rows that are called positive."""
        return np.r_[0, np.cumsum(self.positive)]

    @property
    def false_positives(self) -> FloatArray:
        """(corner,): the weight of the negative rows that are called positive."""
        return np.r_[0, np.cumsum(self.negative)]

    @property
    def thresholds(self) -> FloatArray:
        """(corner,): a row is called positive if its score is at least this.

        It is halfway between two scores, or the upper of them where no number lies between.
        """
        upper = self.scores[:-1]
        lower = self.scores[1:]
        with np.errstate(invalid="ignore"):
            middle = upper / 2 + lower / 2
        between = np.where((middle > lower) & (middle < upper), middle, upper)
        return np.r_[np.inf, between, self.scores[-1]]

    def rates(self) -> tuple[FloatArray, FloatArray]:
        """Give the true-positive and the false-positive rate at each corner."""
        true_positives = self.true_positives
        false_positives = self.false_positives
        return true_positives / true_positives[-1], false_positives / false_positives[-1]

    def rates_from(self, cuts: FloatArray) -> FloatArray:
        """Give the true-positive and the false-positive rate (2, cut) of calling from each cut."""
        corners = np.searchsorted(-self.scores, -cuts, "right")
        totals = (self.true_positives, self.false_positives)
        return np.array([called[corners] / called[-1] for called in totals])

    def thresholds_at(self, fpr: FloatArray) -> FloatArray:
        """Give the lowest threshold whose false-positive rate is within each of `fpr`."""
        false_positives = self.false_positives
        allowed = fpr * false_positives[-1] * (1 + _ROUNDING)
        return self.thresholds[np.searchsorted(false_positives, allowed, "right") - 1]

    def condensed(self) -> tuple[FloatArray, FloatArray]:
        """Give the positive and the negative counts of fewer cells with the same bootstrap.

        A run of one class is one cell, which is exact. Where thousands are left, neighbours merge
        into cells of at most 0.35% of either class, and far less toward the ends.
        """
        has_positive = self.positive > 0
        has_negative = self.negative > 0
        has_both = has_positive & has_negative
        changes = (has_positive[1:] != has_positive[:-1]) | (has_negative[1:] != has_negative[:-1])
        starts = np.flatnonzero(np.r_[True, changes | has_both[1:]])
        positive = np.add.reduceat(self.positive, starts)
        negative = np.add.reduceat(self.negative, starts)
        if len(starts) <= _MOST_CELLS:
            return positive, negative

        breaks = np.r_[0, _merged_cell_starts(positive), _merged_cell_starts(negative)]
        starts = np.unique(breaks.clip(max=len(starts) - 1))
        return np.add.reduceat(positive, starts), np.add.reduceat(negative, starts)


def _merged_cell_starts(weights: FloatArray) -> IntArray:
    """Find where merged cells start, by the weights of one class.

    One starts at each cell that takes the class past a level, and after it too if it is heavy
    beside the step to the next level.
    """
    levels = np.sin(np.linspace(_LOWEST_ANGLE, np.pi / 2, _LEVELS)) ** 2 * weights.sum()
    crossings = np.searchsorted(np.cumsum(weights), levels).clip(max=len(weights) - 1)
    is_heavy = weights[crossings] > _HEAVY * np.gradient(levels)
    return np.r_[crossings, crossings[is_heavy] + 1]


@dataclass(frozen=True)
class Curves:
    """Draws of a ROC curve and of its areas. An estimate is a single draw."""

    tpr: FloatArray  #: (draw, fpr)
    auc: FloatArray  #: (draw,)
    partial_auc: FloatArray  #: (draw,)

    @classmethod
    def join(cls, blocks: Sequence["Curves"]) -> "Curves":
        """Put blocks of draws one after another."""
        return cls(
            tpr=np.concatenate([block.tpr for block in blocks]),
            auc=np.concatenate([block.auc for block in blocks]),
            partial_auc=np.concatenate([block.partial_auc for block in blocks]),
        )

    @classmethod
    def undefined(cls, size: int) -> "Curves":
        """Make so many draws of NaN, for a label that has no curve."""
        return cls(
            tpr=np.full((size, len(FPR)), np.nan),
            auc=np.full(size, np.nan),
            partial_auc=np.full(size, np.nan),
        )

    def mean(self) -> "Curves":
        """Average the draws into a single one."""
        return Curves(
            tpr=self.tpr.mean(axis=0, keepdims=True),
            auc=self.auc.mean(axis=0, keepdims=True),
            partial_auc=self.partial_auc.mean(axis=0, keepdims=True),
        )


@dataclass(frozen=True)
class Band:
    """What a caller wants to know about a curve: which kind of band, and which partial area."""

    kind: str  #: "pointwise" or "simultaneous"
    fpr_range: tuple[float, float] | None
    intervals: Intervals

    def __post_init__(self) -> None:
        one_of(self.kind, ("pointwise", "simultaneous"), "band")
        low, high = self.limits
        if low >= high:
            raise ValueError(f"fpr_range must be (low, high) with low < high: {self.fpr_range}.")

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The false-positive rates between which the partial area lies."""
        if self.fpr_range is None:
            return 0.0, 1.0
        if np.shape(self.fpr_range) != (2,):
            raise ValueError(f"fpr_range must be a pair (low, high), not {self.fpr_range!r}.")
        return fraction(self.fpr_range[0], "fpr_range"), fraction(self.fpr_range[1], "fpr_range")

    @cached_property
    def _grid(self) -> tuple[FloatArray, Array]:
        """The rates at which to trace, and the places among them of `FPR` and then the limits."""
        return np.unique(np.r_[FPR, self.limits], return_inverse=True)

    def trace(self, positive: FloatArray, negative: FloatArray) -> Curves:
        """Trace the curves of cell weights ([draw,] cell), which start with the best score."""
        grid, places = self._grid
        low, high = places[-2:]
        height, area_so_far = _kernels.draws.trace(
            np.ascontiguousarray(np.atleast_2d(positive)),
            np.ascontiguousarray(np.atleast_2d(negative)),
            grid,
        )
        return Curves(
            tpr=height[:, places[:-2]],
            auc=area_so_far[:, -1],
            partial_auc=area_so_far[:, high] - area_so_far[:, low],
        )

    def variables(self, estimate: Curves, draws: Curves, thresholds: FloatArray) -> Variables:
        """Give a result's variables for one curve: its areas, its band and its thresholds."""
        intervals = self.intervals
        if self.kind == "simultaneous" and not np.isnan(draws.auc).any():
            bounds = _rank_envelope(draws.tpr, intervals.prob)
        else:
            bounds = intervals.of(draws.tpr)
        if np.ptp(draws.auc) > 0:
            # A curve may rise straight up at 0, which no finite sample can rule out.
            bounds[0, 1] = bounds[1, 1]

        variables = intervals.variables("auc", estimate.auc[0], draws.auc)
        variables |= with_bounds("tpr", estimate.tpr[0], bounds, ("fpr",))
        variables["threshold"] = (("fpr",), thresholds)
        if self.fpr_range is not None:
            partial_auc = estimate.partial_auc[0]
            variables |= intervals.variables("partial_auc", partial_auc, draws.partial_auc)
        return variables

    def dataset(
        self, variables: Variables, labels: Array, positive: Side | None, covers: str, **attrs: Any
    ) -> xr.Dataset:
        """Make the result, which runs along ``label`` if no label is `positive`."""
        coords: dict[str, Any] = {"fpr": FPR}
        if positive is None:
            coords["label"] = labels
        else:
            attrs["positive"] = side_name(labels, positive)
        if self.fpr_range is not None:
            attrs["fpr_range"] = list(self.limits)
        return self.intervals.dataset(variables, coords, covers, band=self.kind, **attrs)


def along_labels(by_label: Sequence[Variables]) -> Variables:
    """Stack each label's variables along a new first dimension, ``label``."""
    stacked = {}
    for name, (dims, _) in by_label[0].items():
        values = np.stack([variables[name][1] for variables in by_label])
        stacked[name] = (("label", *dims), values)
    return stacked


def _rank_envelope(curves: FloatArray, prob: float) -> FloatArray:
    """Find the narrowest band (fpr, 2) between equal ranks that holds `prob` of the curves whole.

    The curves are (draw, fpr). A curve's depth is its least rank, from either end, at any rate.
    """
    n_draws = len(curves)
    heights = np.ascontiguousarray(curves.T)
    order = np.argsort(heights, axis=1)
    sorted_heights = np.take_along_axis(heights, order, axis=1)

    depth = np.full(n_draws, n_draws)
    for draws, ascending in zip(order, sorted_heights, strict=True):
        rank_from_below = np.searchsorted(ascending, ascending, "right")
        rank_from_above = n_draws - np.searchsorted(ascending, ascending)
        depth[draws] = np.minimum(depth[draws], np.minimum(rank_from_below, rank_from_above))
    rank = int(np.quantile(depth, 1 - prob, method="lower"))
    return sorted_heights[:, [rank - 1, -rank]]

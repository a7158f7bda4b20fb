"""Scores as cells of weight, best first."""

from dataclasses import dataclass

import numpy as np

from pymc_decide._evaluation.sample import Sample
from pymc_decide._types import FloatArray, IntArray

_LEVELS = 512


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
    def of_rows(cls, scores: FloatArray, sides: Sample) -> "Ranking":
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
        if len(starts) > 4 * _LEVELS:
            starts = np.unique(np.r_[0, *map(_breaks, cells)].clip(max=len(starts) - 1))
            cells = [np.add.reduceat(side, starts) for side in cells]
        return cells[0], cells[1]


def _breaks(weights: FloatArray) -> IntArray:
    """Where merged cells start: at each cell that takes the class past a level, and after it too
    if it is heavy beside the step to the next level."""
    levels = np.sin(np.linspace(1e-6, np.pi / 2, _LEVELS)) ** 2 * weights.sum()
    crossings = np.searchsorted(np.cumsum(weights), levels).clip(max=len(weights) - 1)
    heavy = weights[crossings] > np.gradient(levels) / 8
    return np.r_[crossings, crossings[heavy] + 1]

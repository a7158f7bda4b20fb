"""The scale that models compute on: normal-score transforms, and then standard units.

A transform joins knots by straight lines. A knot is the mean of a few neighbouring training values,
against the mean of their normal scores, so that a saved transform holds no single row's value. It
goes on straight beyond the knots, so that a slip of unit still lies far out. All classes share it,
so it cancels from every likelihood ratio.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from pymc_decide import _kernels
from pymc_decide._data.repeats import totals
from pymc_decide._data.training import Training
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

FEWEST_ROWS = 3  #: behind any mean that a file may hold: two values follow from mean and variance
_KNOTS = 40  #: enough to follow a smooth skew, and few enough to save with the model
_MOST_RUNS = 1000  #: of neighbouring values, from which the knots are read. It bounds the time
#: The slope beyond the knots is that of the outer quarter of the runs, which no single pair of
#: neighbours sets.
_OUTER_SHARE = 0.25
_LEAST_STEP = 1e-5  #: of a feature's range: a wider gap is never taken for rounding error
_FURTHEST = 1e150
_QUARTILES = np.array([0.25, 0.75])
_FEW_VALUES = 12  #: as of a score or a count, between which there are none
GAUSSIANIZED = {
    "scale": "gaussianized: each feature after its normal-score transform, not the user's units"
}


@dataclass(frozen=True)
class NormalScores:
    knots: FloatArray  #: (feature, knot), ascending
    scores: FloatArray

    @classmethod
    def learn(cls, values: FloatArray, counts: FloatArray) -> "NormalScores":
        each = zip(values.T, ~np.isnan(values.T), strict=True)
        knots, scores = zip(
            *(_learn(column[seen], counts[seen]) for column, seen in each), strict=True
        )
        return cls(np.array(knots), np.array(scores))

    @classmethod
    def learn_and_apply(cls, training: Training) -> tuple["NormalScores", Training]:
        """For the numeric features."""
        numeric, values = training.rows.schema.numeric, np.array(training.rows.values)
        transforms = cls.learn(values[:, numeric], training.counts)
        values[:, numeric] = transforms.forward(values[:, numeric])
        return transforms, replace(training, rows=replace(training.rows, values=values))

    def select(self, kept: BoolArray) -> "NormalScores":
        return NormalScores(self.knots[kept], self.scores[kept])

    def forward(self, values: FloatArray) -> FloatArray:
        """(..., feature)."""
        return _follow(values, self.knots, self.scores)

    def backward(self, scores: FloatArray) -> FloatArray:
        return _follow(scores, self.scores, self.knots)

    def quartiles(self) -> FloatArray:
        """(feature, 2). A feature of few values gives two of those, also where its quartiles
        tie."""
        found = self.backward(np.outer(ndtri(_QUARTILES), np.ones(len(self.knots)))).T
        for ends, knots, scores in zip(found, self.knots, self.scores, strict=True):
            # The knots that carry it on beyond the rows lie a whole range of scores apart.
            own = (scores >= scores[1]) & (scores < scores[1] + 1.5 * (scores[1] - scores[0]))
            if own.sum() <= _FEW_VALUES:
                low, high = abs(ndtr(scores[own]) - _QUARTILES[:, None]).argmin(axis=1)
                low = min(low, own.sum() - 2)
                ends[:] = knots[own][[low, max(high, low + 1)]]
        return found

    def log_slope(self, values: FloatArray) -> FloatArray:
        """(obs, feature), of `forward`."""
        slopes = np.log(np.diff(self.scores) / np.diff(self.knots))
        each = zip(slopes, self.knots, values.T, strict=True)
        return np.column_stack([own[np.searchsorted(knots[1:-1], x)] for own, knots, x in each])

    def dataset(self, features: Array) -> xr.Dataset:
        arrays = {"map_knots": self.knots, "map_scores": self.scores}
        variables = {name: (("feature", "knot"), array) for name, array in arrays.items()}
        return xr.Dataset(variables, {"feature": features, "knot": np.arange(self.knots.shape[1])})


def _learn(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    distinct, counts = _distinct(values, weights)
    if len(distinct) > 1:
        scores = ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
        starts = _starts_of_runs(counts)
        rows = np.add.reduceat(counts, starts)
        distinct, scores = (
            np.add.reduceat(counts * one, starts) / rows for one in (distinct, scores)
        )
    if len(distinct) < 2:
        line = np.linspace(-1, 1, _KNOTS + 2) * 2 ** np.ceil(np.log2(abs(distinct).max(initial=1)))
        return line, line  # a constant stays one, for screening to find
    last = len(distinct) - 1
    outer, reach = max(int(_OUTER_SHARE * last), 1), scores[-1] - scores[0]
    below, above = (
        (distinct[j] - distinct[i]) / (scores[j] - scores[i]) * reach
        for i, j in ((0, outer), (last - outer, last))
    )
    if len(distinct) > _KNOTS:
        even = np.linspace(scores[0], scores[-1], _KNOTS)
        distinct, scores = np.interp(even, scores, distinct), even
        rising = np.diff(distinct, prepend=-np.inf) > 0
        distinct, scores = distinct[rising], scores[rising]
    steps = np.arange(1, _KNOTS + 2 - len(distinct))
    return (
        np.r_[distinct[0] - below, distinct, distinct[-1] + above * steps],
        np.r_[scores[0] - reach, scores, scores[-1] + reach * steps],
    )


def _distinct(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Ascending, with their counts. Values that differ by rounding error alone are one."""
    distinct, place = np.unique(values, return_inverse=True)
    counts = totals(place, weights)
    if len(distinct) < 2:
        return distinct, counts
    # Single precision counts too, unless the values vary so little that it would tie them all.
    size, extent = abs(distinct[1:]), np.ptp(distinct)
    double = 8 * np.finfo(float).eps * abs(distinct).max()
    single = np.minimum(2 * np.finfo(np.float32).eps * size, _LEAST_STEP * extent)
    starts = np.flatnonzero(np.r_[True, np.diff(distinct) > np.maximum(double, single)])
    return distinct[starts], np.add.reduceat(counts, starts)


def _starts_of_runs(counts: FloatArray) -> IntArray:
    """Cut the distinct values into runs of at least FEWEST_ROWS rows, alike from either end."""
    below, total = np.r_[0, np.cumsum(counts)], counts.sum()

    def cuts_from_one_end(behind: FloatArray) -> list[int]:
        half = behind[2 * behind <= total]
        following, found = np.searchsorted(half, half + max(FEWEST_ROWS, total // _MOST_RUNS)), [0]
        while (cut := following.item(found[-1])) < len(half):
            found.append(cut)
        return found

    lower = cuts_from_one_end(below)
    upper = [len(counts) - cut for cut in cuts_from_one_end(total - below[::-1])]
    if 0 < below[upper[-1]] - below[lower[-1]] < FEWEST_ROWS:  # too few are left in the middle
        lower, upper = lower[:-1] or lower, upper[:-1] or upper
    return np.unique([*lower, *upper])[:-1]


def _follow(values: FloatArray, sources: FloatArray, targets: FloatArray) -> FloatArray:
    result: Any = np.empty(values.shape)
    for j, (source, target) in enumerate(zip(sources, targets, strict=True)):
        result[..., j] = np.interp(values[..., j], source, target)
    slopes = np.diff(targets)[:, [0, -1]] / np.diff(sources)[:, [0, -1]]
    with np.errstate(over="ignore"):
        result += np.minimum(values - sources[:, 0], 0) * slopes[:, 0]
        result += np.maximum(values - sources[:, -1], 0) * slopes[:, 1]
    return np.clip(result, -_FURTHEST, _FURTHEST)


@dataclass(frozen=True)
class Units:
    """A feature in standard units is (x - center) / scale. Parameters are in block layout."""

    center: FloatArray
    scale: FloatArray

    def rows(self, rows: FloatArray) -> FloatArray:
        contiguous = np.require(rows, requirements=["C", "W"])
        return _kernels.normal.standardise(contiguous, self.center, self.scale)

    def mean(self, mean: FloatArray) -> FloatArray:
        shape = mean.shape[-2:]
        return (mean - self.center.reshape(shape)) / self.scale.reshape(shape)

    def cov(self, cov: FloatArray) -> FloatArray:
        return cov / self._products(cov)

    def user_mean(self, mean: FloatArray) -> FloatArray:
        shape = mean.shape[-2:]
        return mean * self.scale.reshape(shape) + self.center.reshape(shape)

    def user_cov(self, cov: FloatArray) -> FloatArray:
        return cov * self._products(cov)

    def _products(self, cov: FloatArray) -> FloatArray:
        scale = self.scale.reshape(cov.shape[-3:-1])
        return scale[:, :, None] * scale[:, None, :]


@dataclass(frozen=True)
class Coordinates:
    """The numeric features of a row, after their transforms, in standard units."""

    columns: IntArray  #: among the model's features
    units: Units
    transforms: NormalScores | None = None

    def standard(self, rows: FloatArray) -> FloatArray:
        """(obs, feature) -> (obs, d)."""
        return self.standard_numbers(self._own(rows))

    def standard_numbers(self, own: FloatArray) -> FloatArray:
        """(obs, d) -> (obs, d)."""
        return self.units.rows(own if self.transforms is None else self.transforms.forward(own))

    def user(self, points: FloatArray) -> FloatArray:
        """(..., d) -> (..., d): the way back."""
        values = points * self.units.scale + self.units.center
        return values if self.transforms is None else self.transforms.backward(values)

    def only(self, j: int) -> "Coordinates":
        """Of one of the d features."""
        kept = np.arange(len(self.columns)) == j
        units = Units(self.units.center[kept], self.units.scale[kept])
        return Coordinates(
            self.columns[kept], units, self.transforms and self.transforms.select(kept)
        )

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        own = self._own(rows)
        slopes = 0.0 if self.transforms is None else self.transforms.log_slope(own)
        return np.where(np.isnan(own), 0.0, slopes - np.log(self.units.scale)).sum(axis=1)

    def _own(self, rows: FloatArray) -> FloatArray:
        return rows if len(self.columns) == rows.shape[1] else rows[:, self.columns]

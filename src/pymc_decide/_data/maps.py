"""Monotone maps that take each numeric feature toward normality.

A map joins the normal scores of the training values' mid-ranks by straight lines. It goes on
straight beyond them, so that a slip of unit still lies far out. All classes share it, so it cancels
from every likelihood ratio.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from pymc_decide._data.training import Training
from pymc_decide._types import Array, BoolArray, FloatArray

_KNOTS = 40
_FURTHEST = 1e150


@dataclass(frozen=True)
class Maps:
    knots: FloatArray  #: (feature, knot), ascending
    scores: FloatArray

    @classmethod
    def learn(cls, values: FloatArray) -> "Maps":
        knots, scores = zip(
            *(_learn(column[~np.isnan(column)]) for column in values.T), strict=True
        )
        return cls(np.array(knots), np.array(scores))

    @classmethod
    def learn_and_apply(cls, training: Training) -> tuple["Maps", Training]:
        """For the numeric features."""
        numeric, values = training.rows.schema.numeric, np.array(training.rows.values)
        maps = cls.learn(values[:, numeric])
        values[:, numeric] = maps.forward(values[:, numeric])
        return maps, replace(training, rows=replace(training.rows, values=values))

    def select(self, kept: BoolArray) -> "Maps":
        return Maps(self.knots[kept], self.scores[kept])

    def forward(self, values: FloatArray) -> FloatArray:
        """(..., feature)."""
        return _follow(values, self.knots, self.scores)

    def backward(self, scores: FloatArray) -> FloatArray:
        return _follow(scores, self.scores, self.knots)

    def log_slope(self, values: FloatArray) -> FloatArray:
        """(obs, feature), of `forward`."""
        slopes = np.log(np.diff(self.scores) / np.diff(self.knots))
        each = zip(slopes, self.knots, values.T, strict=True)
        return np.column_stack([own[np.searchsorted(knots[1:-1], x)] for own, knots, x in each])

    def dataset(self, features: Array) -> xr.Dataset:
        arrays = {"map_knots": self.knots, "map_scores": self.scores}
        variables = {name: (("feature", "knot"), array) for name, array in arrays.items()}
        return xr.Dataset(variables, {"feature": features, "knot": np.arange(self.knots.shape[1])})


def _learn(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2 or np.ptp(distinct) <= 8 * np.spacing(abs(distinct).max()):
        line = np.linspace(-1, 1, _KNOTS + 2) * np.abs(distinct).max(initial=1)
        return line, line  # a constant stays one, for screening to find
    scores, last = ndtri((np.cumsum(counts) - counts / 2) / len(values)), len(distinct) - 1
    # The slope out there is that of the outer quarter, which no single pair of neighbours sets.
    quarter, reach = max(last // 4, 1), scores[-1] - scores[0]
    below, above = (
        (distinct[j] - distinct[i]) / (scores[j] - scores[i]) * reach
        for i, j in ((0, quarter), (last - quarter, last))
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


def _follow(values: FloatArray, sources: FloatArray, targets: FloatArray) -> FloatArray:
    result: Any = np.empty(values.shape)
    for j, (source, target) in enumerate(zip(sources, targets, strict=True)):
        result[..., j] = np.interp(values[..., j], source, target)
    slopes = np.diff(targets)[:, [0, -1]] / np.diff(sources)[:, [0, -1]]
    with np.errstate(over="ignore"):
        result += np.minimum(values - sources[:, 0], 0) * slopes[:, 0]
        result += np.maximum(values - sources[:, -1], 0) * slopes[:, 1]
    return np.clip(result, -_FURTHEST, _FURTHEST)

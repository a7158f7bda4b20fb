"""How likely each feature is to lie beyond a value, from its outermost training rows.

On either side, a feature has the tail of the bell that fits those rows, on a scale that allows for
long tails. For one that is never negative that is its logarithm, in which a slip of unit is a
shift. Such a slip then lies far out even where the rows come near to 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtr

from pymc_decide._statistics.normal_scores import distinct_values
from pymc_decide._types import BoolArray, FloatArray

#: A tail is learned from this share of the rows, or from so many if that is more. Fewer would make
#: it rough, and more would tell of the feature's middle.
_TAIL_SHARE = 0.1
_FEWEST_TAIL_ROWS = 8
# These two were set between the false alarms and the missed slips of the benchmark tables.
#: Of the feature's own spread. Rows that pile up at one end do not show that none lies beyond.
_LEAST_SPREAD = 0.75
#: A tail's spread is uncertain, which makes it Student's t. It has no more than half of all rows.
_DOF_A_TAIL_ROW = 4
_SIGNS = np.array([-1.0, 1.0])  #: of the lower and the upper tail


@dataclass(frozen=True)
class Tails:
    """Two tails for each numeric feature. The lower one is the upper one of its negative."""

    is_logarithmic: BoolArray  #: (feature,)
    #: (feature,): what a 0 stands for in a logarithm. Any other feature's standard deviation.
    unit: FloatArray
    center: FloatArray  #: (feature,): its mean, where the scale is not logarithmic
    mean: FloatArray  #: (side, feature)
    spread: FloatArray  #: (side, feature)
    dof: FloatArray  #: (feature,)

    @classmethod
    def learn(cls, numbers: FloatArray, counts: FloatArray) -> "Tails":
        """Learn the tails of the `numbers` (obs, feature), passing over their NaN."""
        n_features = numbers.shape[1]
        tails = cls(
            is_logarithmic=np.zeros(n_features, bool),
            unit=np.ones(n_features),
            center=np.zeros(n_features),
            mean=np.zeros((2, n_features)),
            spread=np.full((2, n_features), np.inf),
            dof=np.ones(n_features),
        )
        for feature, column in enumerate(numbers.T):
            is_observed = ~np.isnan(column)
            values, rows = distinct_values(column[is_observed], counts[is_observed])
            if len(values) > 1:
                tails._learn_feature(feature, values, rows)
        return tails

    def _learn_feature(self, feature: int, values: FloatArray, rows: FloatArray) -> None:
        """Fill in one feature's entries, from its distinct values and the rows of each."""
        tail_rows = max(_TAIL_SHARE * rows.sum(), _FEWEST_TAIL_ROWS)
        self.dof[feature] = min(_DOF_A_TAIL_ROW * tail_rows, rows.sum() / 2)
        self.is_logarithmic[feature] = values[0] >= 0
        if values[0] < 0:
            self.center[feature], self.unit[feature] = _mean_and_spread(values, rows)
        elif values[0] == 0:  # as if it had been rounded
            self.unit[feature] = np.diff(values).min() / 2
        else:  # where the tangent of the logarithm at the lowest rows would put it
            is_lowest = np.cumsum(rows) - rows < tail_rows
            self.unit[feature] = np.average(values[is_lowest], weights=rows[is_lowest]) / np.e

        scaled = self._scaled(values, feature)
        self.mean[0, feature], self.spread[0, feature] = _fit(-scaled[::-1], rows[::-1], tail_rows)
        self.mean[1, feature], self.spread[1, feature] = _fit(scaled, rows, tail_rows)

    def least_chance(self, numbers: FloatArray) -> FloatArray:
        """Give each row's chance of lying further out, in the feature in which it lies furthest."""
        outward = _SIGNS[:, None] * self._scaled(numbers, slice(None))[:, None]
        with np.errstate(invalid="ignore"):
            scores = (outward - self.mean) / self.spread
        furthest = np.fmax.reduce(scores, axis=1, initial=0)  # (obs, feature)
        return stdtr(self.dof[furthest.argmax(axis=1)], -furthest.max(axis=1))

    def _scaled(self, values: FloatArray, features: int | slice) -> FloatArray:
        """Take the logarithm, or else the inverse sinh, which is like it far from the centre."""
        with np.errstate(all="ignore"):
            in_units = (values - self.center[features]) / self.unit[features]
            takes_logarithm = self.is_logarithmic[features] & (values > 0)
            return np.where(takes_logarithm, np.log(in_units), np.arcsinh(in_units))


def _fit(values: FloatArray, rows: FloatArray, tail_rows: float) -> tuple[float, float]:
    """Give the mean and the spread of the normal that has the upper tail of these ascending values.

    It has as many rows beyond a threshold, and they lie as far beyond it on average.
    """
    rows_above = rows.sum() - np.cumsum(rows)
    threshold = max(int((rows_above[:-1] >= tail_rows).sum()) - 1, 0)
    beyond = slice(threshold + 1, None)
    mean_excess = np.average(values[beyond] - values[threshold], weights=rows[beyond])

    share = rows[beyond].sum() / rows.sum()
    score = -ndtri(share)
    normal_excess = np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi) / share - score
    _, whole_spread = _mean_and_spread(values, rows)
    spread = max(mean_excess / normal_excess, _LEAST_SPREAD * whole_spread)
    return values[threshold] - score * spread, spread


def _mean_and_spread(values: FloatArray, rows: FloatArray) -> tuple[float, float]:
    shares = rows / rows.sum()
    mean = shares @ values
    return float(mean), float(np.sqrt(shares @ (values - mean) ** 2))

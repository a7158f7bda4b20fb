"""The likelihood and the prior of a multinomial regression, and their mode.

Coefficients are (contrast, term). The K - 1 contrasts are orthonormal, so the prior treats all
classes alike. The first term is the constant, whose prior does not depend on the learned scale.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import scipy

from pymc_decide._runtime.blocks import slices
from pymc_decide._types import BoolArray, FloatArray, IntArray

INTERCEPT_SD = 10.0
#: The log-normal prior on what all terms together add to a contrast: its median, and its log's sd.
SIGNAL, SIGNAL_SPREAD = 1.5, 1.25
_MOST_STEPS = 200
_SURE = 500.0  #: log odds that still have an exponential


@dataclass(frozen=True)
class Regression:
    design: FloatArray  #: (obs, term)
    codes: IntArray
    n_labels: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_labels - 1, self.design.shape[1]

    @cached_property
    def to_odds(self) -> FloatArray:
        """(K - 1, contrast): gives the log odds of each further label against the first."""
        contrasts = scipy.linalg.helmert(self.n_labels).T
        return contrasts[1:] - contrasts[0]

    @cached_property
    def slopes(self) -> BoolArray:
        """Which of the flattened coefficients are not intercepts."""
        return np.tile(np.arange(self.shape[1]) > 0, self.shape[0])

    @cached_property
    def log_scale_center(self) -> float:
        return float(np.log(SIGNAL) - np.log(self.design[:, 1:].var(axis=0).sum()) / 2)

    def log_scale_prior(self, log_scale: FloatArray) -> FloatArray:
        return -0.5 * ((log_scale - self.log_scale_center) / SIGNAL_SPREAD) ** 2

    def as_odds(self, points: FloatArray) -> FloatArray:
        """Flattened coefficients (point, D) -> those of the log odds (point, K - 1, term)."""
        return self.to_odds @ points.reshape(len(points), *self.shape)

    def at(self, points: FloatArray, values: bool = True) -> tuple[FloatArray, FloatArray]:
        """(point, D) -> the log likelihood (point,), if `values` are wanted, and its gradient."""
        odds = self.as_odds(points).reshape(-1, self.shape[1])
        total, gradient = np.zeros(len(points)), np.zeros_like(odds)
        for block in slices(len(self.codes), 4 * len(odds)):
            design, own = self.design[block], self._indicators[:, block]
            logits = (odds @ design.T).reshape(len(points), *own.shape)
            np.clip(logits, -_SURE, _SURE, out=logits)
            fitted = np.exp(logits)
            norm = 1 + fitted.sum(axis=1, keepdims=True)
            if values:
                total += logits.reshape(len(points), -1) @ own.ravel()
                total -= np.log(norm).sum(axis=(1, 2))
            fitted /= norm
            gradient += (own - fitted).reshape(len(odds), -1) @ design
        gradient = self.to_odds.T @ gradient.reshape(len(points), *self.shape)
        return total, gradient.reshape(points.shape)

    def curvature(self, points: FloatArray) -> FloatArray:
        """(D, D): minus the second derivative of the log likelihood, averaged over the points."""
        odds, result = self.as_odds(points), np.zeros((*self.shape, *self.shape))
        for block in slices(len(self.codes), len(points) * self.n_labels):
            design = self.design[block]
            fitted = np.exp(np.clip(odds @ design.T, -_SURE, _SURE))
            fitted /= 1 + fitted.sum(axis=1, keepdims=True)
            means, average = self.to_odds.T @ fitted, fitted.mean(axis=0)
            for a, b in combinations_with_replacement(range(self.shape[0]), 2):
                weights = (self.to_odds[:, a] * self.to_odds[:, b]) @ average
                weights -= (means[:, a] * means[:, b]).mean(axis=0)
                result[a, :, b] += (design.T * weights) @ design
                result[b, :, a] = result[a, :, b]
        return result.reshape(points.shape[1], -1)

    def precision(self, scale: float) -> FloatArray:
        """(D,), of the prior."""
        return np.where(self.slopes, scale**-2, INTERCEPT_SD**-2)

    def mode(self, precision: FloatArray, start: FloatArray, tolerance: float) -> FloatArray:
        """By Newton's method with halved steps, until one gains less than `tolerance`."""

        def objective(at: FloatArray) -> tuple[float, FloatArray]:
            value, gradient = self.at(at[None])
            return value[0] - precision @ at**2 / 2, gradient[0] - precision * at

        point, (value, gradient) = start, objective(start)
        for _ in range(_MOST_STEPS):
            step = np.linalg.solve(self.curvature(point[None]) + np.diag(precision), gradient)
            while (trial := objective(point + step))[0] < value - 1e-9 * abs(value):
                step /= 2
            point, gain, (value, gradient) = point + step, step @ gradient / 2, trial
            if gain < tolerance:
                break
        return point

    @cached_property
    def _indicators(self) -> FloatArray:
        return 1.0 * (self.codes == np.arange(1, self.n_labels)[:, None])

"""The regression of new labels on an old model's log probabilities.

The new ones are intercept + slope * old, renormalised. Three models are averaged: no change, new
intercepts alone, and a new slope too. So a few rows change little, and many change what they must.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import log_softmax, ndtri, softmax

from pymc_decide._fitting.mixtures import apportion
from pymc_decide._results import spread_out
from pymc_decide._saving.record import Layout
from pymc_decide._types import FloatArray, IntArray

#: The priors' standard deviations: of the change in the log odds of an average case, which may well
#: be a factor of three; and of the slope around 1, which may well be halved.
SHIFT_SD, SLOPE_SD = 1.0, 0.5
CHANGES = "nothing", "intercept", "intercept and slope"  #: each with the same prior probability
DRAWS = 1024
#: What a probability of 0 stands for: half the least other one that occurs, within these limits.
_FLOORS = np.finfo(float).tiny, 0.01


@dataclass(frozen=True)
class Adjustment:
    intercept: FloatArray  #: (label, draw)
    slope: FloatArray  #: (draw,)
    chances: FloatArray  #: of the `CHANGES`, given the rows
    floor: FloatArray  #: (1,): the log probability that stands for one of 0

    @classmethod
    def learn(cls, logs: FloatArray, codes: IntArray, counts: FloatArray) -> "Adjustment":
        """From the old model's log probabilities (obs, label), by Laplace's approximation."""
        floor = _floor(logs)
        regression = _Regression.of(_bounded(logs, floor), codes, counts)
        n_labels = logs.shape[1]
        fits = [regression.laplace(size) for size in (0, n_labels - 1, n_labels)]
        chances = softmax([evidence for *_, evidence in fits])
        normal = ndtri(scipy.stats.qmc.Sobol(n_labels, rng=0).random(DRAWS))
        points = np.zeros((DRAWS, n_labels))
        ends = np.cumsum([0, *apportion(chances, DRAWS)])
        for (mode, root, _), start, stop in zip(fits, ends, ends[1:], strict=False):
            points[start:stop, : len(mode)] = mode + normal[start:stop, : len(mode)] @ root.T
        intercept, slope = regression.coefficients(np.random.default_rng(0).permutation(points))
        return cls(intercept.T.copy(), slope, chances, np.array([floor]))

    def apply(self, logs: FloatArray, draws: IntArray) -> FloatArray:
        """Log probabilities (obs, label, draw or 1) -> (obs, label, draw), under these `draws`."""
        adjusted = self.slope[draws] * _bounded(logs, self.floor.item()) + self.intercept[:, draws]
        return log_softmax(adjusted, axis=1)

    def thinned(self, most: int) -> "Adjustment":
        kept = spread_out(min(most, len(self.slope)), len(self.slope))
        return Adjustment(self.intercept[:, kept], self.slope[kept], self.chances, self.floor)


ADJUSTMENT: Layout = Adjustment, ("intercept", "slope", "chances", "floor")


def _bounded(logs: FloatArray, floor: float) -> FloatArray:
    return np.where(np.isneginf(logs), floor, np.maximum(logs, np.log(_FLOORS[0])))


def _floor(logs: FloatArray) -> float:
    """A forest's 0 says only that no tree voted so, and one such row would decide the slope."""
    return float(np.clip(logs[np.isfinite(logs)].min() - np.log(2), *np.log(_FLOORS)))


@dataclass(frozen=True)
class _Regression:
    """A point is K - 1 contrasts of the shift and then the slope's change, all standard normal."""

    logs: FloatArray
    center: FloatArray  #: (label,): the average case, around which the slope turns
    codes: IntArray
    counts: FloatArray
    contrasts: FloatArray  #: (K - 1, label)

    @classmethod
    def of(cls, logs: FloatArray, codes: IntArray, counts: FloatArray) -> "_Regression":
        contrasts = scipy.linalg.helmert(logs.shape[1]) * SHIFT_SD / np.sqrt(2)
        return cls(logs, np.average(logs, 0, counts), codes, counts, contrasts)

    def coefficients(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """(..., K) -> the intercepts (..., label), and the slope."""
        change = SLOPE_SD * points[..., -1]
        return points[..., :-1] @ self.contrasts - change[..., None] * self.center, 1 + change

    def laplace(self, size: int) -> tuple[FloatArray, FloatArray, float]:
        """For the first `size` parameters: the mode, a root of the covariance, and the evidence."""
        point = np.zeros(size)
        if size:
            point = scipy.optimize.minimize(
                lambda at: self._energy(at)[:2],
                point,
                method="trust-exact",
                jac=True,
                hess=lambda at: self._energy(at)[2],
            ).x
        energy, _, curvature = self._energy(point)
        root = np.linalg.cholesky(np.linalg.inv(curvature))
        return point, root, np.log(np.diag(root)).sum() - energy

    def _energy(self, point: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Minus the log posterior, with its gradient and its Hessian."""
        size, counts, rows = len(point), self.counts, np.arange(len(self.codes))
        intercept, slope = self.coefficients(np.pad(point, (0, len(self.center) - size)))
        logs = log_softmax(intercept + slope * self.logs, axis=1)
        expected = counts[:, None] * (fitted := np.exp(logs))
        terms = SLOPE_SD * (self.logs - self.center)
        terms -= (fitted * terms).sum(axis=1, keepdims=True)
        excess = expected.sum(axis=0) - np.bincount(self.codes, counts, len(self.center))
        gradient = np.r_[self.contrasts @ excess, -counts @ terms[rows, self.codes]]
        shifts = self.contrasts @ (np.diag(expected.sum(axis=0)) - expected.T @ fitted)
        mixed = self.contrasts @ (expected * terms).sum(axis=0)
        curvature = np.block(
            [[shifts @ self.contrasts.T, mixed[:, None]], [mixed, (expected * terms**2).sum()]]
        )
        value = point @ point / 2 - counts @ logs[rows, self.codes]
        return value, gradient[:size] + point, curvature[:size, :size] + np.eye(size)

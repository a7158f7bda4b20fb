"""Laplace's approximation, for every scale of the prior at once.

The likelihood is taken as normal, around the mode at the most probable scale. Along its principal
axes the coordinates are then independent given the scale, which so integrates out on a grid.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from pymc_decide._families.logistic.regression import SIGNAL_SPREAD, Regression
from pymc_decide._types import BoolArray, FloatArray

_GRID = np.linspace(-6, 6, 241) * SIGNAL_SPREAD
_MOST_ROUNDS = 12


@dataclass(frozen=True)
class Laplace:
    regression: Regression
    axes: FloatArray  #: (D, axis). Those of the slopes are orthonormal, so their prior stays round
    curvature: FloatArray  #: (axis,)
    pull: FloatArray  #: (axis,): the gradient of the normal log likelihood at the origin

    @classmethod
    def of(cls, regression: Regression) -> "Laplace":
        point: FloatArray = np.zeros(len(regression.slopes))
        log_scale = regression.log_scale_center
        for _ in range(_MOST_ROUNDS):
            point = regression.mode(regression.precision(np.exp(log_scale)), point, 0.01)
            found = cls.around(regression, point[None])
            previous, log_scale = log_scale, float(found.scale_weights @ found.grid)
            if abs(log_scale - previous) < 0.05:
                break
        return found

    @classmethod
    def around(cls, regression: Regression, points: FloatArray) -> "Laplace":
        """With the likelihood's mean gradient and curvature over these points (point, D).

        The intercepts, with their prior, are profiled out of the slopes' curvature.
        """
        slopes, whole = regression.slopes, regression.curvature(points)
        pull = (regression.at(points, values=False)[1] + points @ whole).mean(axis=0)
        own = whole[np.ix_(~slopes, ~slopes)] + np.diag(regression.precision(1)[~slopes])
        across = whole[np.ix_(~slopes, slopes)]
        follow = np.linalg.solve(own, across)
        values, vectors = np.linalg.eigh(whole[np.ix_(slopes, slopes)] - across.T @ follow)
        axes, curvature = np.zeros_like(whole), np.ones(len(whole))
        axes[np.ix_(slopes, slopes)], axes[np.ix_(~slopes, slopes)] = vectors, -follow @ vectors
        axes[np.ix_(~slopes, ~slopes)] = np.linalg.inv(np.linalg.cholesky(own)).T
        curvature[slopes] = np.maximum(values, 0)
        return cls(regression, axes, curvature, pull @ axes)

    @property
    def slopes(self) -> BoolArray:
        return self.regression.slopes

    @property
    def grid(self) -> FloatArray:
        return self.regression.log_scale_center + _GRID

    @property
    def scale_weights(self) -> FloatArray:
        return softmax(self.log_scale_density(self.grid))

    def given(self, log_scale: FloatArray) -> tuple[FloatArray, FloatArray]:
        """(point,) -> the means and the deviations of the coordinates (point, axis)."""
        variance = 1 / (self.curvature + np.exp(-2 * log_scale)[:, None] * self.slopes)
        return self.pull * variance, np.sqrt(variance)

    def log_scale_density(self, log_scale: FloatArray) -> FloatArray:
        mean, spread = self.given(log_scale)
        evidence = (mean * self.pull / 2 + np.log(spread)).sum(axis=1)
        return evidence - self.slopes.sum() * log_scale + self.regression.log_scale_prior(log_scale)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """Standard normals (draw, axis), and log scales."""
        log_scale = rng.choice(self.grid, size, p=self.scale_weights)
        jitter = (rng.random(size) - 0.5) * (_GRID[1] - _GRID[0])
        return rng.standard_normal((size, len(self.pull))), log_scale + jitter

    def coordinates(self, normal: FloatArray, log_scale: FloatArray) -> FloatArray:
        mean, spread = self.given(log_scale)
        return mean + spread * normal

    def normal(self, coordinates: FloatArray, log_scale: FloatArray) -> FloatArray:
        mean, spread = self.given(log_scale)
        return (coordinates - mean) / spread

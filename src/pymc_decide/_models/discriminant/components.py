"""Classes that differ only in the leading principal components of many correlated features.

In standard units a row is ``loadings @ scores + residual``. The k scores are normal in each class,
with one covariance, and get the usual prior. The residual is normal too, but alike in all classes,
so it cancels from every probability. Its distribution and the axes are taken as known.

There are d features. Moments and parameters are in the block layout of a shared covariance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._runtime import require_memory
from pymc_decide._statistics.moments import Moments
from pymc_decide._types import BoolArray, FloatArray

#: Of a feature's variance: the least that is left for a direction, and for a component's within
#: the classes. Rows that lie exactly in a plane then still have a density.
_LEAST_VARIANCE = 1e-8
#: A feature's noise is what so many components leave of it, or a quarter of the rows or features.
_SIGNAL_COMPONENTS = 16
_NOISE_ROUNDS = 2  #: in which the noise and the axes are found in turn
#: Of a feature's variance. Less noise than this does no harm, and earns it no further weight.
_SLIGHT_NOISE = 1e-3


class View(NamedTuple):
    """What some features tell of the scores.

    Less their `offset`, `weights` sum them up in at most k numbers, which hold all of it. Those
    numbers are ``mixing @ scores``, plus a normal error of the covariance `noise`.
    """

    offset: FloatArray
    weights: FloatArray
    mixing: FloatArray
    noise: FloatArray


@dataclass(frozen=True)
class PrincipalAxes:
    """All principal components of the rows of all classes, with each feature over its `scale`.

    That scale is the feature's noise, as in factor analysis. So the axes depend on no unit, and
    the flat parts of a spectrum, which are all noise, do not drown its peaks.
    """

    mean: FloatArray  #: (d,)
    scale: FloatArray  #: (d,)
    axes: FloatArray  #: (d, component), the leading one first
    variances: FloatArray  #: (component,)
    n_rows: float

    @classmethod
    def of(cls, moments: Moments) -> "PrincipalAxes":
        counts = moments.count[:, 0]
        n_rows = counts.sum()
        mean = counts @ moments.mean[:, 0] / n_rows
        gaps = moments.mean[:, 0] - mean
        covariance = (moments.scatter[0, 0] + (gaps.T * counts) @ gaps) / n_rows
        total = np.maximum(np.diag(covariance), _LEAST_VARIANCE)

        def over(scale: FloatArray) -> PrincipalAxes:
            variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
            return cls(mean, scale, axes[:, ::-1], np.maximum(variances[::-1], 0), n_rows)

        principal = over(np.sqrt(total))
        n_signal = int(min(_SIGNAL_COMPONENTS, n_rows / 4, len(mean) / 4))
        for _ in range(_NOISE_ROUNDS):
            left_over = principal.axes[:, n_signal:] ** 2 @ principal.variances[n_signal:]
            principal = over(np.sqrt(left_over * principal.scale**2 + _SLIGHT_NOISE * total))
        return principal

    def leading(self, n_components: int, moments: Moments) -> "Components":
        """Keep so many, scaled to a variance of 1 within the classes of these `moments`."""
        kept = self.axes[:, :n_components]
        weights = kept.T / self.scale
        within = (weights @ moments.scatter[0, 0] * weights).sum(axis=1) / max(
            moments.dof.item(), 1
        )
        spread = np.sqrt(np.maximum(within, _LEAST_VARIANCE))
        loadings = self.scale[:, None] * kept

        # The other variances are shrunk to their mean, by a row for each, since few rows leave
        # most of them at 0.
        others = self.variances[n_components:]
        others = (self.n_rows * others + others.sum()) / (self.n_rows + len(others))
        roots = (
            self.scale[:, None] * self.axes[:, n_components:] * np.sqrt(others + _LEAST_VARIANCE)
        )
        return Components(
            loadings=loadings * spread,
            weights=np.ascontiguousarray(weights / spread[:, None]),
            residual_mean=self.mean - loadings @ (weights @ self.mean),
            residual_cov=roots @ roots.T,
        )


@dataclass(frozen=True)
class Components:
    """The way from the features to the scores, and back."""

    loadings: FloatArray  #: (d, k)
    weights: FloatArray  #: (k, d): they give the scores, and take any residual to 0
    residual_mean: FloatArray  #: (d,)
    residual_cov: FloatArray  #: (d, d)

    def __len__(self) -> int:
        return len(self.weights)

    def project_mean(self, mean: FloatArray) -> FloatArray:
        return mean @ self.weights.T

    def project_cov(self, cov: FloatArray) -> FloatArray:
        return self.weights @ cov @ self.weights.T

    def project(self, moments: Moments) -> Moments:
        """Give the moments of the scores."""
        return Moments(
            moments.count, self.project_mean(moments.mean), self.project_cov(moments.scatter)
        )

    def lift_mean(self, mean: FloatArray) -> FloatArray:
        return mean @ self.loadings.T + self.residual_mean

    def lift_cov(self, cov: FloatArray) -> FloatArray:
        return self.loadings @ cov @ self.loadings.T + self.residual_cov

    def lift(self, draws: Gaussians) -> Gaussians:
        """Turn draws of the scores' parameters into those of the features."""
        require_memory(
            3 * len(draws) * self.residual_cov.size,
            f"{len(draws):,} draws of the covariances of {len(self.loadings):,} features",
            "Decisions and ROC curves need no such draws; for the rest, fit with fewer draws=.",
        )
        return Gaussians(self.lift_mean(draws.mean), self.lift_cov(draws.cov))

    def view(self, observed: BoolArray) -> View:
        """Say what the `observed` features tell of the scores."""
        loadings = self.loadings[observed]
        residual_cov = self.residual_cov[np.ix_(observed, observed)]
        # Whitened by any covariance of this form, the features say all in the span of the loadings.
        root = np.linalg.cholesky(loadings @ loadings.T + residual_cov)
        span, _ = np.linalg.qr(scipy.linalg.solve_triangular(root, loadings, lower=True))
        weights = scipy.linalg.solve_triangular(root, span, lower=True, trans="T").T
        return View(
            offset=self.residual_mean[observed],
            weights=np.ascontiguousarray(weights),
            mixing=weights @ loadings,
            noise=weights @ residual_cov @ weights.T,
        )

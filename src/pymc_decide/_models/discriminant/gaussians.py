"""Class densities under draws of their parameters, in standard units and block layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtrc, digamma, fdtrc, gammaln, polygamma

from pymc_decide import _kernels
from pymc_decide._kernels import DOF_SCALE, DOF_SHAPE, LEAST_DOF
from pymc_decide._results import spread_out
from pymc_decide._statistics.moments import (
    flat,
    pass_on_whitening,
    select,
    squared_distances,
    variances,
    whitening,
)
from pymc_decide._types import BoolArray, FloatArray

_SIMULATED_ROWS = 2**13  #: of each class, to match two moments of a distance for `typicality`
#: On which that match is read off: from as good as normal to heavier tails than any fit has.
_DOF_GRID = np.geomspace(1e5, 0.5, 400)
_FAR = 1e100


def prior_dof(size: int, rng: np.random.Generator) -> FloatArray:
    return LEAST_DOF + rng.gamma(DOF_SHAPE, DOF_SCALE, size)


@dataclass(frozen=True)
class Gaussians:
    """Normal classes; or Student-t ones, with `cov` as their scale. One draw means known values."""

    mean: FloatArray  #: (draw, K, B, p)
    cov: FloatArray  #: (draw, G, B, p, p)
    dof: FloatArray | None = None  #: (draw,)

    @classmethod
    def join(cls, parts: Sequence["Gaussians"], n_covariances: int) -> "Gaussians":
        """One after another. A part with one covariance has it repeated."""
        covs = [part.cov.repeat(n_covariances // part.cov.shape[1], axis=1) for part in parts]
        dofs = [part.dof for part in parts if part.dof is not None]
        mean = np.concatenate([part.mean for part in parts])
        return cls(mean, np.concatenate(covs), np.concatenate(dofs) if dofs else None)

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def n_labels(self) -> int:
        return self.mean.shape[1]

    @property
    def width(self) -> int:
        return self.mean.shape[2] * self.mean.shape[3]

    @property
    def linear(self) -> bool:
        """Whether log odds between labels are linear in x."""
        return self.cov.shape[1] == 1 and self.dof is None

    @cached_property
    def whiten(self) -> FloatArray:
        return whitening(self.cov)

    def take(self, draws: Any) -> "Gaussians":
        return Gaussians(
            self.mean[draws], self.cov[draws], None if self.dof is None else self.dof[draws]
        )

    def thinned(self, most: int) -> "Gaussians":
        return self.take(spread_out(min(most, len(self)), len(self)))

    def marginal(self, observed: BoolArray) -> "Gaussians":
        found = Gaussians(select(self.mean, observed, 1), select(self.cov, observed, 2), self.dof)
        pass_on_whitening(self, found, observed)
        return found

    def average(self) -> "Gaussians":
        mean, cov = (values.mean(axis=0, keepdims=True) for values in (self.mean, self.cov))
        return Gaussians(mean, cov, None if self.dof is None else self.dof.mean(keepdims=True))

    def simulate(self, label: int, normal: FloatArray, mixing: Any = 1.0) -> FloatArray:
        """(draw or 1, n, d) standard normals -> (draw, n, d) rows of one class.

        `mixing` (draw, n) is χ²(dof) / dof, for Student-t classes.
        """
        root = np.linalg.cholesky(self.cov[:, label % self.cov.shape[1]])
        spread = normal @ root[:, 0].mT if root.shape[1] == 1 else normal * root[:, None, :, 0, 0]
        return flat(self.mean[:, [label]]) + spread / np.sqrt(mixing)[..., None]

    def aligned(self, normal: FloatArray, label: int) -> FloatArray:
        """Reflect the first axis of (n, d) standard normals toward the nearest other class.

        Quasi-random points cover that axis best. The first draw says where the classes are.
        """
        whiten = self.whiten[0, label % self.cov.shape[1]]
        gaps = flat((whiten @ (self.mean[0] - self.mean[0, label])[..., None])[..., 0])
        lengths = np.linalg.norm(gaps, axis=1)
        if not lengths.any():
            return normal
        nearest = np.argmin(np.where(lengths > 0, lengths, np.inf))
        mirror = gaps[nearest] / lengths[nearest]
        mirror[0] += np.copysign(1, mirror[0])
        return normal - np.outer(normal @ mirror, 2 * mirror / (mirror @ mirror))

    def sample(self, label: int, size: int, rng: np.random.Generator) -> FloatArray:
        """(draw, size, d) random rows of one class."""
        shape, mixing = (len(self), size), np.ones(())
        normal = rng.standard_normal((*shape, self.width))
        if self.dof is not None:
            mixing = rng.chisquare(self.dof[:, None], shape) / self.dof[:, None]
        return self.simulate(label, normal, mixing)

    def squares(self, rows: FloatArray) -> FloatArray:
        """(obs, K, draw): squared Mahalanobis distances, each row on its own."""
        mean, whiten = self.mean, self.whiten
        if len(self) > 1:
            whiten = np.broadcast_to(whiten, (*mean.shape[:2], *whiten.shape[2:]))
        count = len(self) * self.n_labels
        stacked = (a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]) for a in (mean, whiten))
        squares = squared_distances(rows, *stacked).sum(axis=-1).reshape(len(rows), count)
        return np.ascontiguousarray(squares.reshape(len(rows), len(self), self.n_labels).mT)

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        """(obs, K, draw), up to a term that labels share. Equal rows give equal bits."""
        if not self.linear:
            return self._from_squares(self.squares(rows))
        slope, intercept = self.planes
        products = _kernels.normal.project(rows, slope.reshape(intercept.size, self.width))
        return products.reshape(len(rows), *intercept.shape) + intercept

    def log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """What is particular to each label (obs, K, draw), and what they share (obs, draw).

        All draws are evaluated in one matrix product over the quadratic terms of x.
        """
        shape = (len(rows), self.n_labels, len(self))
        reach = abs(rows).max(axis=1, keepdims=True, initial=_FAR)
        rows = rows * (_FAR / reach)
        first, second = self._pairs
        terms = np.c_[rows[:, first] * rows[:, second], rows, np.ones(len(rows))]
        if self.linear:
            specific = terms[:, len(first) :] @ self._coefficients[0]
            return specific.reshape(shape), terms @ self._coefficients[1]
        values, common = (terms @ self._coefficients[0]).reshape(shape), np.zeros(shape[::2])
        return values if self.dof is None else self._from_squares(np.maximum(values, 0)), common

    def typicality(self, rows: FloatArray) -> FloatArray:
        """(obs,): the largest over labels of the predictive probability of a row further out."""
        if self.width == 0:
            return np.ones(len(rows))
        if len(self) > 1:
            center, scale, dof = self._predictive_distance
            squares = center.squares(rows)[..., 0] / scale
            return fdtrc(self.width, dof, squares / self.width).max(axis=1)
        nearest = self.squares(rows).min(axis=(1, 2))
        if self.dof is None:
            return chdtrc(self.width, nearest)
        return fdtrc(self.width, self.dof[0], nearest / self.width)

    @cached_property
    def planes(self) -> tuple[FloatArray, FloatArray]:
        """Σ⁻¹ μ (K, draw, d), and -μ' Σ⁻¹ μ / 2 (K, draw)."""
        whitened = self.whiten @ self.mean[..., None]
        slope = flat((self.whiten.mT @ whitened)[..., 0]).swapaxes(0, 1)
        return np.ascontiguousarray(slope), -0.5 * (whitened**2).sum(axis=(2, 3, 4)).T

    @cached_property
    def _log_peak(self) -> FloatArray:
        """(G, draw): the log density at the mean."""
        d, log_det = self.width, np.log(variances(self.whiten)).sum(axis=-1).T
        if (dof := self.dof) is None:
            return log_det - d / 2 * np.log(2 * np.pi)
        return log_det + gammaln((dof + d) / 2) - gammaln(dof / 2) - d / 2 * np.log(dof * np.pi)

    def _from_squares(self, squares: FloatArray) -> FloatArray:
        if self.dof is None:
            return self._log_peak - squares / 2
        return self._log_peak - (self.dof + self.width) / 2 * np.log1p(squares / self.dof)

    @cached_property
    def _pairs(self) -> tuple[Any, Any]:
        n_blocks, p = self.mean.shape[2:]
        first, second = (p * np.arange(n_blocks)[:, None] + side for side in np.triu_indices(p))
        return first.ravel(), second.ravel()

    @cached_property
    def _coefficients(self) -> list[FloatArray]:
        """(term, K * draw) matrices: of log densities, or of squares for Student-t classes."""
        first, second = np.triu_indices(self.mean.shape[3])
        precision = (self.whiten.mT @ self.whiten)[..., first, second].swapaxes(0, 1)
        quadratic = flat(precision * np.where(first == second, -0.5, -1.0))
        slope, intercept = self.planes
        if self.linear:
            shared = [quadratic, 0 * slope[:1], self._log_peak[..., None]]
            return [_columns([slope, intercept[..., None]]), _columns(shared)]
        quadratic = np.broadcast_to(quadratic, (*intercept.shape, quadratic.shape[-1]))
        if self.dof is None:
            return [_columns([quadratic, slope, (intercept + self._log_peak)[..., None]])]
        return [-2 * _columns([quadratic, slope, intercept[..., None]])]

    @cached_property
    def _predictive_distance(self) -> tuple["Gaussians", FloatArray, FloatArray]:
        """The average classes, and a scaled F distribution for a new row's distance from each.

        It matches the mean and variance of the log distance of simulated rows, and is exact in
        form for a conjugate posterior.
        """
        center, d = self.average(), self.width
        size, logs = -(-_SIMULATED_ROWS // len(self)), []
        normal = np.random.default_rng(0).standard_normal((len(self) * size, d))
        plain = np.log((normal**2).sum(axis=1))  # the same normals, as a control variate
        for k in range(self.n_labels):
            rows = self.sample(k, size, np.random.default_rng(0)).reshape(-1, d)
            own = center.mean[0, [k]], center.whiten[0, [k % center.cov.shape[1]]]
            logs.append(np.log(squared_distances(rows, *own).sum(axis=(1, 2))))
        dof = np.interp(np.var(logs, axis=1) - plain.var(), polygamma(1, _DOF_GRID / 2), _DOF_GRID)
        log_scale = np.mean(logs, axis=1) - plain.mean() + digamma(dof / 2) - np.log(dof / 2)
        return center, np.exp(log_scale), dof


def _columns(parts: list[FloatArray]) -> FloatArray:
    joined = np.concatenate(parts, axis=-1)
    return np.ascontiguousarray(joined.reshape(-1, joined.shape[-1]).T)

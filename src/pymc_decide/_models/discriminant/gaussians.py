"""Normal and Student-t classes under draws of their parameters: densities, tails and simulation.

All is in standard units and in the block layout of `_statistics.moments`: K labels, G covariances
among them, and d features in B independent blocks of p.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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
from pymc_decide._types import BoolArray, FloatArray, IntArray

_SIMULATED_ROWS = 2**13  #: of each class, to match two moments of a distance for `typicality`
#: On which that match is read off: from as good as normal to heavier tails than any fit has.
_DOF_GRID = np.geomspace(1e5, 0.5, 400)
_FURTHEST = 1e100  #: a row that lies further out is drawn in, so that its squares stay finite


def prior_dof(size: int, rng: np.random.Generator) -> FloatArray:
    """Draw the degrees of freedom of Student-t classes from their prior."""
    return LEAST_DOF + rng.gamma(DOF_SHAPE, DOF_SCALE, size)


@dataclass(frozen=True)
class Gaussians:
    """Draws of the parameters of normal classes, or of Student-t ones with `cov` as their scale.

    A single draw means that the values are known.
    """

    mean: FloatArray  #: (draw, K, B, p)
    cov: FloatArray  #: (draw, G, B, p, p)
    dof: FloatArray | None = None  #: (draw,), for Student-t classes

    @classmethod
    def join(cls, runs: Sequence["Gaussians"], n_covariances: int) -> "Gaussians":
        """Put runs of draws end to end. A run with a single covariance has it repeated."""
        covs = [run.cov.repeat(n_covariances // run.cov.shape[1], axis=1) for run in runs]
        dofs = [run.dof for run in runs if run.dof is not None]
        return cls(
            mean=np.concatenate([run.mean for run in runs]),
            cov=np.concatenate(covs),
            dof=np.concatenate(dofs) if dofs else None,
        )

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def n_labels(self) -> int:
        return self.mean.shape[1]

    @property
    def width(self) -> int:
        """The number d of features."""
        return self.mean.shape[2] * self.mean.shape[3]

    @property
    def linear(self) -> bool:
        """Whether log odds between labels are linear in x."""
        return self.cov.shape[1] == 1 and self.dof is None

    @cached_property
    def whiten(self) -> FloatArray:
        """(draw, G, B, p, p): the lower triangular W with W cov W' = I."""
        return whitening(self.cov)

    def take(self, draws: IntArray | list[int] | slice) -> "Gaussians":
        dof = None if self.dof is None else self.dof[draws]
        return Gaussians(self.mean[draws], self.cov[draws], dof)

    def thinned(self, most: int) -> "Gaussians":
        """Keep at most so many draws, evenly spaced."""
        return self.take(spread_out(min(most, len(self)), len(self)))

    def marginal(self, observed: BoolArray) -> "Gaussians":
        """Keep the `observed` features."""
        marginal = Gaussians(
            mean=select(self.mean, observed, 1),
            cov=select(self.cov, observed, 2),
            dof=self.dof,
        )
        pass_on_whitening(self, marginal, observed)
        return marginal

    def seen_through(self, mixing: FloatArray, noise: FloatArray) -> "Gaussians":
        """Give the classes of ``mixing @ x``, plus a normal error of the covariance `noise`."""
        return Gaussians(self.mean @ mixing.T, mixing @ self.cov @ mixing.T + noise, self.dof)

    def average(self) -> "Gaussians":
        """Give the mean of each parameter, as a single draw."""
        return Gaussians(
            mean=self.mean.mean(axis=0, keepdims=True),
            cov=self.cov.mean(axis=0, keepdims=True),
            dof=None if self.dof is None else self.dof.mean(keepdims=True),
        )

    def _covariance_of(self, label: int) -> int:
        """Give the place of a label's covariance, which is 0 if all labels share it."""
        return label % self.cov.shape[1]

    def simulate(
        self, label: int, normal: FloatArray, mixing: FloatArray | float = 1.0
    ) -> FloatArray:
        """Turn standard normals (draw or 1, n, d) into rows (draw, n, d) of one class.

        `mixing` (draw, n) is χ²(dof) / dof, for Student-t classes.
        """
        cov_root = np.linalg.cholesky(self.cov[:, self._covariance_of(label)])
        if cov_root.shape[1] == 1:
            offsets = normal @ cov_root[:, 0].mT
        else:  # each block is one feature
            offsets = normal * cov_root[:, None, :, 0, 0]
        return flat(self.mean[:, [label]]) + offsets / np.sqrt(mixing)[..., None]

    def aligned(self, normal: FloatArray, label: int) -> FloatArray:
        """Reflect the first axis of (n, d) standard normals toward the nearest other class.

        Quasi-random points cover that axis best. The first draw says where the classes are.
        """
        whiten = self.whiten[0, self._covariance_of(label)]
        gaps = self.mean[0] - self.mean[0, label]
        whitened_gaps = flat((whiten @ gaps[..., None])[..., 0])
        lengths = np.linalg.norm(whitened_gaps, axis=1)
        if not lengths.any():
            return normal
        nearest = np.argmin(np.where(lengths > 0, lengths, np.inf))

        # A Householder reflection, in the plane to which `mirror` is perpendicular.
        mirror = whitened_gaps[nearest] / lengths[nearest]
        mirror[0] += np.copysign(1, mirror[0])
        return normal - np.outer(normal @ mirror, 2 * mirror / (mirror @ mirror))

    def sample(self, label: int, size: int, rng: np.random.Generator) -> FloatArray:
        """Draw random rows (draw, size, d) of one class."""
        shape = (len(self), size)
        normal = rng.standard_normal((*shape, self.width))
        if self.dof is None:
            return self.simulate(label, normal)
        mixing = rng.chisquare(self.dof[:, None], shape) / self.dof[:, None]
        return self.simulate(label, normal, mixing)

    def squares(self, rows: FloatArray) -> FloatArray:
        """(obs, K, draw): the squared Mahalanobis distances, of each row on its own."""
        whiten = self.whiten
        if len(self) > 1:
            whiten = np.broadcast_to(whiten, (*self.mean.shape[:2], *whiten.shape[2:]))
        # One call serves all draws, if each pair of a draw and a label counts as a class.
        mean = _merge_leading_axes(self.mean)
        squares = squared_distances(rows, mean, _merge_leading_axes(whiten)).sum(axis=-1)
        return np.ascontiguousarray(squares.reshape(len(rows), len(self), self.n_labels).mT)

    def relative_log_density(self, rows: FloatArray) -> FloatArray:
        """(obs, K, draw): log densities, up to a term that labels share.

        Equal rows give equal bits.
        """
        if not self.linear:
            return self._log_density_at(self.squares(rows))
        slope, intercept = self.planes
        products = _kernels.normal.project(rows, slope.reshape(intercept.size, self.width))
        return products.reshape(len(rows), *intercept.shape) + intercept

    def log_density(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Give log densities as each label's term (obs, K, draw) and the shared term (obs, draw).

        All draws are evaluated in one matrix product over the quadratic terms of x.
        """
        reach = abs(rows).max(axis=1, keepdims=True, initial=_FURTHEST)
        rows = rows * (_FURTHEST / reach)
        first, second = self._feature_pairs
        terms = np.c_[rows[:, first] * rows[:, second], rows, np.ones(len(rows))]

        shape = (len(rows), self.n_labels, len(self))
        if self.linear:
            specific_coefficients, common_coefficients = self._linear_coefficients
            specific = terms[:, len(first) :] @ specific_coefficients
            return specific.reshape(shape), terms @ common_coefficients

        quadratic_form = (terms @ self._quadratic_coefficients).reshape(shape)
        common = np.zeros((len(rows), len(self)))
        if self.dof is None:
            return quadratic_form, common
        return self._log_density_at(np.maximum(quadratic_form, 0)), common

    def typicality(self, rows: FloatArray) -> FloatArray:
        """(obs,): the largest over labels of the predictive probability of a row further out."""
        if self.width == 0:
            return np.ones(len(rows))
        if len(self) > 1:
            average, scale, dof = self._predictive_distance
            squares = average.squares(rows)[..., 0] / scale
            return fdtrc(self.width, dof, squares / self.width).max(axis=1)
        least_square = self.squares(rows).min(axis=(1, 2))
        if self.dof is None:
            return chdtrc(self.width, least_square)
        return fdtrc(self.width, self.dof[0], least_square / self.width)

    @cached_property
    def planes(self) -> tuple[FloatArray, FloatArray]:
        """The slopes Σ⁻¹ μ (K, draw, d), and the intercepts -μ' Σ⁻¹ μ / 2 (K, draw)."""
        whitened_mean = self.whiten @ self.mean[..., None]
        slope = flat((self.whiten.mT @ whitened_mean)[..., 0]).swapaxes(0, 1)
        intercept = -0.5 * (whitened_mean**2).sum(axis=(2, 3, 4)).T
        return np.ascontiguousarray(slope), intercept

    @cached_property
    def _log_peak(self) -> FloatArray:
        """(G, draw): the log density at the mean."""
        d = self.width
        dof = self.dof
        log_det = np.log(variances(self.whiten)).sum(axis=-1).T  # of the whitening
        if dof is None:
            return log_det - d / 2 * np.log(2 * np.pi)
        return log_det + gammaln((dof + d) / 2) - gammaln(dof / 2) - d / 2 * np.log(dof * np.pi)

    def _log_density_at(self, squares: FloatArray) -> FloatArray:
        """Turn squared Mahalanobis distances (obs, K, draw) into log densities."""
        if self.dof is None:
            return self._log_peak - squares / 2
        return self._log_peak - (self.dof + self.width) / 2 * np.log1p(squares / self.dof)

    @cached_property
    def _feature_pairs(self) -> tuple[IntArray, IntArray]:
        """The two features of each quadratic term: the upper triangle of every block."""
        n_blocks, p = self.mean.shape[2:]
        block_starts = p * np.arange(n_blocks)[:, None]
        first, second = np.triu_indices(p)
        return (block_starts + first).ravel(), (block_starts + second).ravel()

    def _pair_coefficients(self) -> FloatArray:
        """(G, draw, pair): the coefficient in -x' Σ⁻¹ x / 2 of each of the `_feature_pairs`."""
        first, second = np.triu_indices(self.mean.shape[3])
        precision = (self.whiten.mT @ self.whiten)[..., first, second].swapaxes(0, 1)
        return flat(precision * np.where(first == second, -0.5, -1.0))

    @cached_property
    def _linear_coefficients(self) -> tuple[FloatArray, FloatArray]:
        """The coefficients of the log densities of normal classes that share a covariance.

        Those of the labels are (d + 1, K * draw), and those that they share are (term, draw).
        """
        pairs = self._pair_coefficients()
        slope, intercept = self.planes
        specific = _coefficient_matrix([slope, intercept[..., None]])
        common = _coefficient_matrix([pairs, 0 * slope[:1], self._log_peak[..., None]])
        return specific, common

    @cached_property
    def _quadratic_coefficients(self) -> FloatArray:
        """(term, K * draw): the coefficients of log densities, or of Student-t classes' squares."""
        pairs = self._pair_coefficients()
        slope, intercept = self.planes
        pairs = np.broadcast_to(pairs, (*intercept.shape, pairs.shape[-1]))
        if self.dof is None:
            return _coefficient_matrix([pairs, slope, (intercept + self._log_peak)[..., None]])
        return -2 * _coefficient_matrix([pairs, slope, intercept[..., None]])

    @cached_property
    def _predictive_distance(self) -> tuple["Gaussians", FloatArray, FloatArray]:
        """The average classes, and a scaled F distribution for a new row's distance from each.

        Its scale (K,) and its second degrees of freedom (K,) match the mean and variance of the log
        distance of simulated rows. It is exact in form for a conjugate posterior.
        """
        average = self.average()
        rows_per_draw = math.ceil(_SIMULATED_ROWS / len(self))
        # The same normals as those behind the simulated rows serve as a control variate.
        normal = np.random.default_rng(0).standard_normal((len(self) * rows_per_draw, self.width))
        log_chi_squares = np.log((normal**2).sum(axis=1))

        log_squares = []
        for label in range(self.n_labels):
            rows = self.sample(label, rows_per_draw, np.random.default_rng(0))
            mean = average.mean[0, [label]]
            whiten = average.whiten[0, [average._covariance_of(label)]]
            squares = squared_distances(rows.reshape(-1, self.width), mean, whiten)
            log_squares.append(np.log(squares.sum(axis=(1, 2))))

        # What is left is the log of the F's denominator, χ²(dof) / dof, and of the scale.
        excess_variance = np.var(log_squares, axis=1) - log_chi_squares.var()
        excess_mean = np.mean(log_squares, axis=1) - log_chi_squares.mean()
        dof = np.interp(excess_variance, polygamma(1, _DOF_GRID / 2), _DOF_GRID)
        log_scale = excess_mean + digamma(dof / 2) - np.log(dof / 2)
        return average, np.exp(log_scale), dof


def _merge_leading_axes(array: FloatArray) -> FloatArray:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _coefficient_matrix(groups: list[FloatArray]) -> FloatArray:
    """Join groups of coefficients, each (label, draw, term), into a matrix (term, label * draw)."""
    joined = np.concatenate(groups, axis=-1)
    return np.ascontiguousarray(joined.reshape(-1, joined.shape[-1]).T)

"""The variational normal approximation of the softmax likelihood (Opper and Archambeau 2009).

Each row's likelihood is replaced by a normal *site* in its C contrasts. It has the likelihood's
gradient and negative Hessian, averaged over the posterior (Khan and Lin 2017). Laplace's method
takes them at the mode, which leaves well separated classes far too unsure.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import scipy

from pymc_decide._fitting.posterior import class_shares
from pymc_decide._models.regression.likelihood import Regression
from pymc_decide._runtime import slices
from pymc_decide._types import FloatArray

_POINTS = 32  #: quasi-random ones for each average, at least, and symmetric about 0
_FLOOR = 1e-7  #: on a site's precision, so that it has an inverse
_FIRST_SD = 0.5
_BLOCK_ROWS = 2048
RATE = 0.7  #: the share of the way that sites move in a step. Whole steps may oscillate
MOST_STEPS = 40
_SETTLED = 0.1  #: posterior standard deviations: the root mean square change of the rows' contrasts


class Marginals(NamedTuple):
    """Of each row's contrasts."""

    mean: FloatArray  #: (obs, C)
    cov: FloatArray  #: (obs, C, C)

    @classmethod
    def first(cls, rows: Regression) -> "Marginals":
        """Around the classes' shares."""
        logs, n_rows = np.log(class_shares(rows.counted.sum(axis=1)).mean), len(rows.codes)
        mean = np.linalg.solve(rows.to_odds, logs[1:] - logs[0])
        cov = _FIRST_SD**2 * np.eye(len(mean))
        return cls(np.tile(mean, (n_rows, 1)), np.tile(cov, (n_rows, 1, 1)))

    def is_near(self, other: "Marginals") -> bool:
        squares = (self.mean - other.mean) ** 2 / np.diagonal(self.cov, axis1=1, axis2=2)
        return bool(squares.mean() < _SETTLED**2)


@dataclass(frozen=True)
class Sites:
    """A row's log likelihood at the contrasts f is shift'f - f' precision f / 2."""

    precision: FloatArray  #: (obs, C, C)
    shift: FloatArray  #: (obs, C)

    @classmethod
    def at(
        cls, rows: Regression, marginals: Marginals, spread: FloatArray | None = None
    ) -> "Sites":
        """`spread` (incomplete row, imputation, C) is how far each imputation moves the contrasts.
        Without it, an incomplete row is taken as complete."""
        gradient, hessian = _derivatives(rows, marginals)
        if spread is not None:
            own = np.flatnonzero(rows.pattern >= 0)
            some = Marginals(marginals.mean[own], marginals.cov[own])
            gradient[own], hessian[own] = _derivatives_of_a_mean(rows.take(own), some, spread)
        precision = rows.counts[:, None, None] * hessian
        precision += _FLOOR * np.maximum(rows.counts, 1)[:, None, None] * np.eye(rows.shape[1])
        at_mean = np.einsum("nab,nb->na", precision, marginals.mean)
        return cls(precision, rows.counts[:, None] * gradient + at_mean)

    def toward(self, other: "Sites", rate: float) -> "Sites":
        return Sites(
            self.precision + rate * (other.precision - self.precision),
            self.shift + rate * (other.shift - self.shift),
        )

    @cached_property
    def root(self) -> FloatArray:
        """(obs, C, C): S, with S S' the precision."""
        return np.linalg.cholesky(self.precision)

    @cached_property
    def inverse_root(self) -> FloatArray:
        return np.linalg.inv(self.root)

    @property
    def observed(self) -> FloatArray:
        """(obs C,): the sites are as if S'f had been observed so, with standard normal noise."""
        return np.einsum("nab,nb->na", self.inverse_root, self.shift).ravel()

    @cached_property
    def products(self) -> FloatArray:
        """(obs, C, obs, C): S' of one row times S of another."""
        flat = self.root.mT.reshape(self.shift.size, -1)
        return (flat @ flat.T).reshape(*self.shift.shape, *self.shift.shape)


def _logits(rows: Regression, marginals: Marginals, block: slice) -> FloatArray:
    """(label, obs, point): at points that stand for each row's marginal."""
    width, to_logits = rows.shape[1], rows.to_logits
    roots = to_logits @ np.linalg.cholesky(marginals.cov[block] + _FLOOR * np.eye(width))
    logits = np.tensordot(roots, _normal_points(width), (2, 1)).transpose(1, 0, 2).copy()
    return logits + (to_logits @ marginals.mean[block].T)[..., None]


def _derivatives(rows: Regression, marginals: Marginals) -> tuple[FloatArray, FloatArray]:
    """Each row's mean gradient (obs, C) and negative Hessian (obs, C, C) of log softmax."""
    gradient, hessian = np.empty_like(marginals.mean), np.empty_like(marginals.cov)
    to_logits, n_points = rows.to_logits, len(_normal_points(rows.shape[1]))
    for block in slices(len(gradient), n_points * rows.n_labels):
        fitted = scipy.special.softmax(_logits(rows, marginals, block), axis=0)
        chances, means = fitted.mean(axis=2).T, fitted.transpose(1, 2, 0) @ to_logits
        gradient[block] = to_logits[rows.codes[block]] - chances @ to_logits
        hessian[block] = (to_logits.T * chances[:, None]) @ to_logits - means.mT @ means / n_points
    return gradient, hessian


def _derivatives_of_a_mean(
    rows: Regression, marginals: Marginals, spread: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The same for the log of the softmax's mean over imputations. That need not be concave, so
    its Fisher information stands for the negative Hessian."""
    gradient, hessian = np.empty_like(marginals.mean), np.empty_like(marginals.cov)
    to_logits, n_points = rows.to_logits, len(_normal_points(rows.shape[1]))
    for block in slices(len(gradient), n_points * rows.n_labels * spread[0].size):
        logits = _logits(rows, marginals, block).transpose(1, 2, 0)[:, :, None]
        fitted = scipy.special.softmax(logits + (spread[block] @ to_logits.T)[:, None], axis=3)
        fitted += np.finfo(float).tiny  # (obs, point, imputation, label)
        chances = fitted.mean(axis=2)[..., None]
        scores = to_logits - fitted.mT @ (fitted @ to_logits) / (spread.shape[1] * chances)
        gradient[block] = scores[np.arange(len(scores)), :, rows.codes[block]].mean(axis=1)
        hessian[block] = (scores.mT @ (chances * scores)).mean(axis=1)
    return gradient, hessian


@cache
def _normal_points(width: int) -> FloatArray:
    """(point, width), with exactly the mean and covariance of a standard normal."""
    size = _POINTS if width == 1 else max(_POINTS // 2, 2 ** int(np.ceil(np.log2(2 * width))))
    ranks = scipy.stats.qmc.Sobol(width, rng=0).random(size).argsort(axis=0).argsort(axis=0)
    points = scipy.special.ndtri((ranks + 0.5) / size)
    points = points if width == 1 else np.r_[points, -points]
    return points @ np.linalg.inv(np.linalg.cholesky(points.T @ points / len(points))).T


def _factor(matrix: FloatArray) -> FloatArray:
    """The lower Cholesky factor of I + matrix, which is symmetric and is overwritten."""
    matrix.flat[:: len(matrix) + 1] += 1
    return scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)


def _inverse(factor: FloatArray) -> FloatArray:
    half = scipy.linalg.lapack.dpotri(factor, lower=True)[0]
    whole = half + half.T
    whole.flat[:: len(whole) + 1] /= 2
    return whole


class ByRows:
    """The posterior given the sites, from the prior covariance (obs, obs) of each contrast. It
    costs the cube of the rows."""

    def __init__(self, kernel: FloatArray, sites: Sites) -> None:
        self.kernel, self.sites = kernel, sites
        self.factor = _factor((sites.products * kernel[:, None, :, None]).reshape(self.size, -1))

    @property
    def size(self) -> int:
        return self.sites.shift.size

    @cached_property
    def inverse(self) -> FloatArray:
        """(obs C, obs C): of the covariance of what the sites observe."""
        return _inverse(self.factor)

    def dual(self, observed: FloatArray) -> FloatArray:
        """(obs C, m) -> (obs, C, m), which the kernel turns into the posterior mean."""
        solved = scipy.linalg.cho_solve((self.factor, True), observed, check_finite=False)
        return self.sites.root @ solved.reshape(*self.sites.shift.shape, -1)

    @cached_property
    def own_dual(self) -> FloatArray:
        return self.dual(self.sites.observed)[..., 0]

    def marginals(self) -> Marginals:
        back, (n_rows, width) = self.sites.inverse_root, self.sites.shift.shape
        own = np.einsum("iaib->iab", self.inverse.reshape(n_rows, width, n_rows, width))
        return Marginals(self.kernel @ self.own_dual, back.mT @ (np.eye(width) - own) @ back)


class WeightsByRows(ByRows):
    """For standard normal weights on a design (obs, function) that has fewer rows than columns."""

    def __init__(self, design: FloatArray, sites: Sites) -> None:
        super().__init__(design @ design.T, sites)
        self.design = design

    @property
    def mean(self) -> FloatArray:
        """(function, C)."""
        return self.design.T @ self.own_dual

    def residuals(self, size: int, rng: np.random.Generator) -> FloatArray:
        """(function, C, draw), around the mean: draws of the prior, less what their own simulated
        observations would show of them (Matheron's rule)."""
        shape = self.sites.shift.shape
        prior = rng.standard_normal((self.design.shape[1], shape[1] * size))
        seen = self.sites.root.mT @ (self.design @ prior).reshape(*shape, size)
        seen = seen.reshape(self.size, size) + rng.standard_normal((self.size, size))
        shown = self.design.T @ self.dual(seen).reshape(shape[0], -1)
        return (prior - shown).reshape(-1, shape[1], size)


class WeightsByFunctions:
    """The same for a design of many rows, in a time that is linear in them."""

    def __init__(self, design: FloatArray, sites: Sites) -> None:
        self.design, self.shape = design, (design.shape[1], sites.shift.shape[1])
        hessian = np.zeros(self.shape * 2)
        for block, (a, b) in self._parts():
            own = design[block]
            hessian[:, a, :, b] += (own.T * sites.precision[block, a, b]) @ own
            hessian[:, b, :, a] = hessian[:, a, :, b]
        self.factor = _factor(hessian.reshape(np.prod(self.shape), -1))
        solved = scipy.linalg.cho_solve((self.factor, True), (design.T @ sites.shift).ravel())
        self.mean = solved.reshape(self.shape)

    def _parts(self) -> list[tuple[slice, tuple[int, ...]]]:
        pairs = list(combinations_with_replacement(range(self.shape[1]), 2))
        return [
            (block, pair) for block in slices(len(self.design), 1, _BLOCK_ROWS) for pair in pairs
        ]

    def marginals(self) -> Marginals:
        whole = _inverse(self.factor).reshape(self.shape * 2)
        cov = np.empty((len(self.design), self.shape[1], self.shape[1]))
        for block, (a, b) in self._parts():
            own = self.design[block]
            cov[block, a, b] = np.einsum("nd,nd->n", own @ whole[:, a, :, b].copy(), own)
            cov[block, b, a] = cov[block, a, b]
        return Marginals(self.design @ self.mean, cov)

    def residuals(self, size: int, rng: np.random.Generator) -> FloatArray:
        noise = rng.standard_normal((len(self.factor), size))
        found = scipy.linalg.solve_triangular(self.factor, noise, trans="T", lower=True)
        return found.reshape(*self.shape, size)


def weights_given(design: FloatArray, sites: Sites) -> WeightsByRows | WeightsByFunctions:
    return (WeightsByRows if len(design) <= design.shape[1] else WeightsByFunctions)(design, sites)


def settled_sites(
    rows: Regression,
    design: FloatArray,
    sites: Sites,
    spread_of: Callable[[FloatArray], FloatArray] | None = None,
) -> Sites:
    """From these first ones. `spread_of` takes the weights, and gives what `Sites.at` needs."""
    marginals = None
    for _ in range(MOST_STEPS):
        given = weights_given(design, sites)
        before, marginals = marginals, given.marginals()
        spread = None if spread_of is None else spread_of(given.mean)
        sites = sites.toward(Sites.at(rows, marginals, spread), RATE)
        if before is not None and marginals.is_near(before):
            break
    return sites

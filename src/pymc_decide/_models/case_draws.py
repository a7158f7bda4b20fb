"""Exact draws of one case's class probabilities under a conjugate posterior, given that case.

All rows share the variates. The draws are right for each row on its own, not jointly across rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_decide import _kernels
from pymc_decide._inputs.prevalence import Prevalence, log
from pymc_decide._models.conjugate import NormalInverseWishart, bartlett_factor
from pymc_decide._prediction.scorer import log_posterior
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import BoolArray, FloatArray

_JOINED = np.array([0.0, 1.0])[:, None, None]


@dataclass(frozen=True)
class CaseDraws:
    posterior: NormalInverseWishart
    prior: Prevalence
    size: int
    seed: int

    def marginal(self, observed: BoolArray) -> "CaseDraws":
        return CaseDraws(self.posterior.marginal(observed), self.prior, self.size, self.seed)

    def probabilities(self, rows: FloatArray) -> FloatArray:
        """(obs, label, draw). Each label is supposed true in its predictive share of the draws."""
        posterior = self.posterior
        distances = posterior.distances(rows)
        shares = np.exp(log_posterior(posterior.log_predictive(distances), self.prior.mean))
        edges = np.zeros((len(rows), shares.shape[1] + 1), dtype=np.int64)
        edges[:, 1:] = np.rint(np.cumsum(shares, axis=1) * self.size)
        if posterior.pooled:
            points = self._coordinates(rows)
            result = _kernels.bartlett.pooled(
                *points, posterior.kappa.ravel(), edges, *self._variates
            )
        else:
            distances = np.ascontiguousarray(distances)
            result = _kernels.bartlett.separate(distances, posterior.kappa, edges, *self._variates)
        _kernels.weights.normalise(result)
        return result

    @cached_property
    def _variates(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        n_labels, n_blocks, p = self.posterior.mean.shape
        rank = min(n_labels, p) if self.posterior.pooled else n_blocks
        require_memory(
            6 * n_labels * (rank + 1) * self.size,
            f"{self.size:,} draws a case, of {n_labels:,} labels and {n_blocks * p:,} features,",
            "Pass ci_prob=None for the decisions alone, or fit with fewer draws=.",
        )
        rng = np.random.default_rng([self.seed, 2])
        base = self._log_prevalence(rng)
        return self._pooled(base, rank, rng) if self.posterior.pooled else self._separate(base, rng)

    def _log_prevalence(self, rng: np.random.Generator) -> FloatArray:
        """(2, label, draw), not normalised."""
        shape = (2, len(self.prior.mean), self.size)
        if self.prior.counts is None:
            return np.broadcast_to(log(self.prior.mean)[:, None], shape).copy()
        counts = self.prior.counts[:, None] + _JOINED
        return (
            np.log(rng.standard_gamma(counts + 1, shape)) - rng.standard_exponential(shape) / counts
        )

    def _separate(
        self, base: FloatArray, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        posterior, p = self.posterior, self.posterior.size
        kappa, nu = ((values + _JOINED)[..., None] for values in (posterior.kappa, posterior.nu))
        shape = (*kappa.shape[:3], self.size)
        square = rng.chisquare(nu, shape)
        terms = np.log(square) - posterior.log_det[..., None]
        for i in range(1, p):
            terms += np.log(rng.chisquare(nu - i, shape))
        terms -= 2 * rng.standard_gamma((p - 1) / 2, shape) / kappa
        return (
            base + terms.sum(axis=2) / 2,
            np.sqrt(square),
            rng.standard_normal(shape) / np.sqrt(kappa),
        )

    def _pooled(
        self, base: FloatArray, rank: int, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        posterior, kappa = self.posterior, self.posterior.kappa + _JOINED
        base -= rng.standard_gamma((posterior.size - rank) / 2, base.shape) / kappa
        factor = bartlett_factor(posterior.nu + 1, rank, self.size, rng)[:, 0, 0]
        noise = rng.standard_normal((*base.shape[:2], rank, self.size)) / np.sqrt(kappa)[..., None]
        return base, np.ascontiguousarray(np.moveaxis(factor, 0, -1)), noise

    @cached_property
    def _span(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The first whitened mean, a basis for the others' offsets from it, and those offsets."""
        means = self.posterior.mean[:, 0] @ self.posterior.whiten[0, 0].T
        basis = np.linalg.qr((means[1:] - means[0]).T)[0]
        return means[0], np.ascontiguousarray(basis), (means - means[0]) @ basis

    def _coordinates(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Rows and means in the whitened space of the means, plus one axis for what is left."""
        (origin, basis, means), project = self._span, _kernels.distances.project
        offsets = project(rows, self.posterior.whiten[0, 0]) - origin
        offsets *= 1e140 / abs(offsets).max(axis=1, keepdims=True, initial=1e140)
        inside = project(offsets, np.ascontiguousarray(basis.T))
        if basis.shape[1] == len(origin):
            return inside, means
        rest = np.linalg.norm(offsets - project(inside, basis), axis=1)
        return np.c_[inside, rest], np.c_[means, np.zeros(len(means))]

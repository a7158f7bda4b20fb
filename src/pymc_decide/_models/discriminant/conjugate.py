"""The normal-inverse-Wishart family and its mixtures, in standard units and block layout.

Each member keeps its closed form, so no importance weights can degenerate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.special import betainc, digamma, gammaincc, gammaln, polygamma, softmax

from pymc_decide import _kernels
from pymc_decide._data.prevalence import log
from pymc_decide._fitting.mixtures import apportion, interleaving
from pymc_decide._models.discriminant.gaussians import Gaussians
from pymc_decide._prediction.draws import log_posterior
from pymc_decide._runtime import require_memory
from pymc_decide._statistics.moments import (
    Moments,
    pass_on_whitening,
    pool,
    pooled_outer,
    select,
    squared_distances,
    whitening,
)
from pymc_decide._types import BoolArray, FloatArray, IntArray

_FEW_LABELS = 8
_SETTLED = 0.95  #: if every member gives a label this much, no weights can move it by over 0.05
_POSSIBLE = 0.01  #: a less probable label could be off severalfold, and move the others little


@dataclass(frozen=True)
class NormalInverseWishart:
    """Σ ~ InvWishart(nu, psi), and μ given Σ ~ N(mean, Σ / kappa)."""

    mean: FloatArray  #: (K, B, p)
    kappa: FloatArray  #: (K, B)
    nu: FloatArray  #: (G, B)
    psi: FloatArray  #: (G, B, p, p)

    @classmethod
    def from_reference(cls, moments: Moments) -> "NormalInverseWishart":
        """The posterior under Geisser's prior."""
        return cls(moments.mean, moments.count, moments.dof, moments.scatter)

    @classmethod
    def reference(cls, like: Moments) -> "NormalInverseWishart":
        """Geisser's improper prior, as the limit whose update is `from_reference`."""
        nu = -pool(np.ones_like(like.count), len(like.scatter))
        return cls(like.mean, 0 * like.count, nu, 0 * like.scatter)

    @property
    def size(self) -> int:
        """p."""
        return self.mean.shape[-1]

    @cached_property
    def whiten(self) -> FloatArray:
        return whitening(self.psi)

    @cached_property
    def log_det(self) -> FloatArray:
        """(G, B), of psi."""
        return -2 * np.log(np.diagonal(self.whiten, axis1=-2, axis2=-1)).sum(axis=-1)

    def updated(self, moments: Moments, tied: BoolArray | None = None) -> "NormalInverseWishart":
        """In a stack of members, each `tied` one gives all its copies of Σ all the rows."""
        n_covariances, kappa = self.nu.shape[-2], self.kappa + moments.count
        gap, share = moments.mean - self.mean, (moments.count / kappa)[..., None]
        spread = pooled_outer(np.sqrt(self.kappa[..., None] * share) * gap, n_covariances)
        spread += pool(moments.scatter, n_covariances)
        rows = np.zeros_like(self.nu) + pool(moments.count, n_covariances)
        if tied is not None and n_covariances > 1 and tied.any():
            for gain in (spread, rows):
                gain[tied] = gain[tied].sum(axis=1, keepdims=True)
        return NormalInverseWishart(
            self.mean + share * gap, kappa, self.nu + rows, self.psi + spread
        )

    def marginal(self, observed: BoolArray) -> "NormalInverseWishart":
        """For some of the features. Each one that leaves a block takes a degree of freedom."""
        mean = select(self.mean, observed, 1)
        nu = select(self.nu, observed, 0) - (self.size - mean.shape[-1])
        kappa, psi = select(self.kappa, observed, 0), select(self.psi, observed, 2)
        found = NormalInverseWishart(mean, kappa, nu, psi)
        pass_on_whitening(self, found, observed)
        return found

    def distances(self, rows: FloatArray) -> FloatArray:
        """(obs, K, B): q = (x - mean)' psi⁻¹ (x - mean)."""
        return squared_distances(rows, self.mean, self.whiten)

    def typicality(self, rows: FloatArray) -> FloatArray:
        return predictive_tail(self.distances(rows), self.kappa, self.nu, self.size)

    def require_room_for(self, size: int, n_members: int = 1) -> None:
        require_memory(
            6 * size * (self.psi.size + self.mean.size) / n_members,
            f"{size:,} draws of the covariances of {np.prod(self.mean.shape[-2:]):,} features",
            "Decisions and roc(uncertainty='sample') need no such draws; for the rest, fit with "
            "fewer draws= or features.",
        )

    def draw(self, size: int, rng: np.random.Generator) -> Gaussians:
        """Independent draws of all parameters, by Bartlett's decomposition."""
        self.require_room_for(size)
        factor = bartlett_factor(self.nu, self.size, size, rng)
        root = np.linalg.cholesky(self.psi) @ np.linalg.inv(factor).mT
        noise = rng.standard_normal((size, *self.mean.shape, 1))
        mean = self.mean + (root @ noise)[..., 0] / np.sqrt(self.kappa)[..., None]
        return Gaussians(mean, root @ root.mT)


def bartlett_factor(nu: FloatArray, p: int, size: int, rng: np.random.Generator) -> FloatArray:
    """(size, *nu.shape, p, p): lower triangular A, with A A' ~ Wishart(nu, I)."""
    factor, steps = np.zeros((size, *nu.shape, p, p)), np.arange(p)
    below = np.tril_indices(p, -1)
    factor[..., *below] = rng.standard_normal((size, *nu.shape, len(below[0])))
    factor[..., steps, steps] = np.sqrt(rng.chisquare(nu[..., None] - steps, factor.shape[:-1]))
    return factor


def log_student(
    q: FloatArray, kappa: FloatArray, nu: FloatArray, log_det: FloatArray, p: int
) -> FloatArray:
    """The predictive log density of a block of p features."""
    rho, power, log_peak = student_terms(kappa, nu, log_det, p)
    return log_peak - power * np.log1p(rho * q)


def student_terms(
    kappa: FloatArray, nu: FloatArray, log_det: FloatArray, p: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The rho, power and log peak by which that density is peak / (1 + rho q)^power."""
    rho, power = kappa / (kappa + 1), (nu + 1) / 2
    constant = gammaln(power) - gammaln((nu - p + 1) / 2) + p / 2 * np.log(rho / np.pi)
    return rho, power, constant - log_det / 2


def predictive_tail(q: FloatArray, kappa: FloatArray, nu: FloatArray, p: int) -> FloatArray:
    """(obs, K, B) -> (obs,): the largest over labels of the chance of a less likely row.

    For one block 1 / (1 + rho q) has a beta distribution. For several, the drop in log density is
    taken as gamma, with its exact mean and variance.
    """
    scaled = q * (kappa / (kappa + 1))
    if q.shape[-1] == 0:
        return np.ones(len(q))
    if q.shape[-1] == 1:
        return betainc((nu - p + 1) / 2, p / 2, 1 / (1 + scaled)).max(axis=(1, 2))
    weight, half = (nu + 1) / 2, nu / 2
    mean = (weight * (digamma(weight) - digamma(half))).sum(axis=-1)
    variance = (weight**2 * (polygamma(1, half) - polygamma(1, weight))).sum(axis=-1)
    drop = (weight * np.log1p(scaled)).sum(axis=-1)
    return gammaincc(mean**2 / variance, drop * mean / variance).max(axis=1)


@dataclass(frozen=True)
class Conjugates:
    """The arrays of `stack` lead with the member. A `tied` one has one covariance for all labels,
    which is repeated where other members have several."""

    weights: FloatArray
    stack: NormalInverseWishart
    tied: BoolArray
    #: (M, K, B, p): how far whole draws of each mean follow a common draw from N(0, Σ)
    drift: FloatArray | None = None

    @classmethod
    def of(
        cls, members: Sequence[NormalInverseWishart], weights: FloatArray, n_covariances: int
    ) -> "Conjugates":
        repeats = [n_covariances // len(one.nu) for one in members]
        stack = NormalInverseWishart(
            np.array([one.mean for one in members]),
            np.array([one.kappa for one in members]),
            np.array([one.nu.repeat(n, axis=0) for one, n in zip(members, repeats, strict=True)]),
            np.array([one.psi.repeat(n, axis=0) for one, n in zip(members, repeats, strict=True)]),
        )
        return cls(weights, stack, np.array([len(one.nu) == 1 for one in members]))

    @classmethod
    def single(cls, member: NormalInverseWishart) -> "Conjugates":
        stack = NormalInverseWishart(*(getattr(member, f.name)[None] for f in fields(member)))
        return cls(np.ones(1), stack, np.array([len(member.nu) == 1]))

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, m: int) -> NormalInverseWishart:
        stack, own = self.stack, slice(1 if self.tied[m] else None)
        return NormalInverseWishart(
            stack.mean[m], stack.kappa[m], stack.nu[m, own], stack.psi[m, own]
        )

    @property
    def n_covariances(self) -> int:
        return self.stack.nu.shape[1]

    def updated(self, moments: Moments) -> "Conjugates":
        return replace(self, stack=self.stack.updated(moments, self.tied))

    def marginal(self, observed: BoolArray) -> "Conjugates":
        return Conjugates(self.weights, self.stack.marginal(observed), self.tied)

    def fewer(self, most: int) -> "Conjugates":
        """Evenly spread over their weights, if there are over `most`."""
        if len(self) <= most:
            return self
        kept = np.searchsorted(np.cumsum(self.weights), (np.arange(most) + 0.5) / most)
        stack = NormalInverseWishart(
            *(getattr(self.stack, f.name)[kept] for f in fields(self.stack))
        )
        return Conjugates(np.full(most, 1 / most), stack, self.tied[kept])

    def distances(self, rows: FloatArray) -> FloatArray:
        """(obs, M, K, B)."""
        mean, whiten = self.stack.mean, self.stack.whiten
        n_members, n_labels, n_blocks, p = mean.shape
        if n_members == 1:
            return squared_distances(rows, mean[0], whiten[0])[:, None]
        if self.n_covariances == 1 and n_labels > _FEW_LABELS:
            return np.stack(
                [squared_distances(rows, *one) for one in zip(mean, whiten, strict=True)], 1
            )
        count, whiten = n_members * n_labels, np.broadcast_to(whiten, (*mean.shape, p))
        flat = mean.reshape(count, n_blocks, p), whiten.reshape(count, n_blocks, p, p)
        return squared_distances(rows, *flat).reshape(len(rows), n_members, n_labels, n_blocks)

    def log_joint(self, distances: FloatArray) -> FloatArray:
        """(M, K, obs): log p(x, member | label)."""
        by_member = np.ascontiguousarray(distances.transpose(1, 2, 3, 0))
        return _kernels.normal.log_densities(by_member, *self._terms)

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        """(obs, K)."""
        joint = self.log_joint(self.distances(rows))
        return (joint[0] if len(self) == 1 else _kernels.normal.log_sum(joint)).T

    def predictive_with_ess(
        self, rows: FloatArray, prevalence: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Give `log_predictive`, and the effective number of members that carry each row.

        That is the least among the labels that the row may have, since each has its own sum. A row
        whose label is the same beyond doubt under every member rests on them all.
        """
        joint = self.log_joint(self.distances(rows))
        predictive = _kernels.normal.log_sum(joint)
        ess = 1 / np.exp(2 * (joint - predictive)).sum(axis=0)
        is_possible = log_posterior(predictive.T, prevalence) > np.log(_POSSIBLE)
        by_member = softmax(joint + log(prevalence)[:, None], axis=1)
        is_settled = by_member.min(axis=0).max(axis=0) > _SETTLED
        matters = is_possible & ~is_settled[:, None]
        return predictive.T, np.where(matters, ess.T, len(self)).min(axis=1)

    @cached_property
    def _terms(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        stack = self.stack
        rho, power, log_peak = student_terms(stack.kappa, stack.nu, stack.log_det, stack.size)
        weighted = log_peak.sum(axis=-1) + np.log(self.weights)[:, None]
        return rho, np.broadcast_to(power, rho.shape).copy(), weighted

    @cached_property
    def average(self) -> NormalInverseWishart:
        """One distribution with the mixture's means, and its mean spread of μ and of Σ."""
        if len(self) == 1:
            return self[0]
        stack, least = self.stack, self.stack.size + 1

        def mean(values: FloatArray) -> FloatArray:
            return (self.weights @ values.reshape(len(self), -1)).reshape(values.shape[1:])

        # With very few rows under the reference prior, Σ has no mean: its mode stands in.
        offset = least if stack.nu.min() > least else -least
        excess = stack.nu - offset
        strength, cov = 1 / mean(1 / excess), mean(stack.psi / excess[..., None, None])
        psi = strength[..., None, None] * cov
        return NormalInverseWishart(
            mean(stack.mean), 1 / mean(1 / stack.kappa), strength + offset, psi
        )

    def draw(self, size: int, rng: np.random.Generator, by_lot: bool = False) -> Gaussians:
        """Independent draws of all parameters. Each member makes its exact share of them, which
        would lose the lesser members from a few draws, unless they are chosen `by_lot`."""
        self.stack.require_room_for(size, len(self))
        counts = rng.multinomial(size, self.weights) if by_lot else apportion(self.weights, size)
        parts = [self[m].draw(count, rng) for m, count in enumerate(counts) if count]
        draws = self.drifted(Gaussians.join(parts, self.n_covariances), counts, rng)
        return draws if len(parts) == 1 else draws.take(interleaving(counts, rng))

    def drifted(self, draws: Gaussians, lengths: IntArray, rng: np.random.Generator) -> Gaussians:
        """With the centre's uncertainty added. Each chain has runs of these `lengths`."""
        if self.drift is None:
            return draws
        members = np.resize(np.repeat(np.arange(len(self)), lengths), len(draws))
        root = np.linalg.cholesky(draws.cov.mean(axis=1, keepdims=True))
        common = (root @ rng.standard_normal((*root.shape[:-1], 1)))[..., 0]
        return replace(draws, mean=draws.mean + self.drift[members] * common)

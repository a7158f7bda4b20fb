"""The normal-inverse-Wishart family, in standard units and block layout."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betainc, digamma, gammaincc, gammaln, polygamma

from pymc_decide._families.gaussian.gaussians import Gaussians
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.structure import (
    pool,
    pooled_outer,
    select,
    squared_distances,
    whitening,
)
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import BoolArray, FloatArray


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

    def without(self, row: FloatArray, label: int) -> "NormalInverseWishart":
        """The posterior before it took in this row, whose missing blocks are NaN."""
        gap = row.reshape(self.mean.shape[1:]) - self.mean[label]
        seen, gap = ~np.isnan(gap).any(axis=1), np.nan_to_num(gap)
        mean, kappa, nu, psi = (a.copy() for a in (self.mean, self.kappa, self.nu, self.psi))
        kappa[label] -= seen
        nu[label % len(nu)] -= seen
        mean[label] -= gap / kappa[label, :, None]
        spread = np.sqrt(self.kappa[label] / kappa[label])[:, None] * gap
        psi[label % len(nu)] -= pooled_outer(spread[None], 1)[0]
        return NormalInverseWishart(mean, kappa, nu, psi)

    def marginal(self, observed: BoolArray) -> "NormalInverseWishart":
        """For some of the features. Each one that leaves a block takes a degree of freedom."""
        mean = select(self.mean, observed, 1)
        nu = select(self.nu, observed, 0) - (self.size - mean.shape[-1])
        return NormalInverseWishart(
            mean, select(self.kappa, observed, 0), nu, select(self.psi, observed, 2)
        )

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

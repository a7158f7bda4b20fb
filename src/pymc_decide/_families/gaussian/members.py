"""A mixture of conjugate distributions: over values of the prior, or over completed tables.

Each member keeps its closed form, so no importance weights can degenerate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from pymc_decide import _kernels
from pymc_decide._families.gaussian.conjugate import NormalInverseWishart, student_terms
from pymc_decide._families.gaussian.gaussians import Gaussians
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.structure import squared_distances
from pymc_decide._families.mixture import allot, interleaving
from pymc_decide._types import BoolArray, FloatArray, IntArray

_FEW_LABELS = 8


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
        return _kernels.student.log_densities(by_member, *self._terms)

    def log_predictive(self, rows: FloatArray) -> FloatArray:
        """(obs, K)."""
        joint = self.log_joint(self.distances(rows))
        return (joint[0] if len(self) == 1 else _kernels.student.log_sum(joint)).T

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

    def draw(self, size: int, rng: np.random.Generator) -> Gaussians:
        """Independent draws of all parameters."""
        self.stack.require_room_for(size, len(self))
        counts = allot(self.weights, size)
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

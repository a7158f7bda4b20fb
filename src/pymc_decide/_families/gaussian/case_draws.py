"""Exact draws of one case's log densities under conjugate posteriors, given that case."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from pymc_decide import _kernels
from pymc_decide._families.gaussian.conjugate import bartlett_factor
from pymc_decide._families.gaussian.members import Conjugates
from pymc_decide._families.mixture import boundaries
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import BoolArray, FloatArray, IntArray

_FLOATS_KEPT = 2**23
Arrays = tuple[FloatArray, ...]


@dataclass(frozen=True)
class Variates:
    """Standard variates, which depend on the degrees of freedom and the shapes alone.

    Each set starts from the same state of the generator, so none depends on which came before.
    """

    size: int
    rng: np.random.Generator
    _kept: dict[Any, tuple[Any, ...]] = field(default_factory=dict)

    def for_members(
        self, make: Callable[..., Arrays], nu: FloatArray, *shape: int
    ) -> tuple[Any, ...]:
        """Which variant each member takes, and the variants' arrays."""
        key = (make.__name__, nu.tobytes(), *shape)
        if (arrays := self._kept.get(key)) is None:
            distinct, variant = np.unique(nu, axis=0, return_inverse=True)
            n_labels, width = shape[:2]
            require_memory(
                6 * len(distinct) * n_labels * (width + 1) * self.size,
                f"{self.size:,} draws a case, of {n_labels:,} labels and "
                f"{shape[2] * nu.shape[2]:,} features,",
                "Pass ci_prob=None for the decisions alone, or fit with fewer draws=.",
            )
            if sum(a.size for kept in list(self._kept.values()) for a in kept) > _FLOATS_KEPT:
                self._kept.clear()
            made = make(distinct, *shape, self.size, deepcopy(self.rng))
            arrays = self._kept[key] = (variant.ravel(), *made)
        return arrays


def _separate(
    nu: FloatArray, n_labels: int, n_blocks: int, p: int, size: int, rng: np.random.Generator
) -> Arrays:
    """Bartlett's diagonal has nu down to nu - p + 1 degrees of freedom, and one more each with the
    row. A draw uses one of the two for each label, so they share what they have in common."""
    shape = (n_labels, n_blocks, size)

    def chi_square(freedom: FloatArray) -> FloatArray:
        return rng.chisquare(freedom[..., None], (len(nu), *shape))

    squares = np.stack([chi_square(nu), chi_square(nu + 1)], axis=1)
    log_chi = np.log(squares)
    if p > 1:
        log_chi[:, 1] += log_chi[:, 0]
        log_chi[:, 0] += np.log(chi_square(nu - p + 1))
    for i in range(1, p - 1):
        log_chi += np.log(chi_square(nu - i))[:, None]
    rest = rng.standard_gamma((p - 1) / 2, shape).sum(axis=1)
    return log_chi.sum(axis=3) / 2, np.sqrt(squares), rng.standard_normal(shape), rest


def _pooled(
    nu: FloatArray, n_labels: int, rank: int, p: int, size: int, rng: np.random.Generator
) -> Arrays:
    rest = rng.standard_gamma((p - rank) / 2, (n_labels, size))
    factor = bartlett_factor(nu[:, 0, 0] + 1, rank, size, rng)
    noise = rng.standard_normal((n_labels, rank, size))
    return np.ascontiguousarray(np.moveaxis(factor, 0, -1)), noise, rest


@dataclass(frozen=True)
class CaseDraws:
    members: Conjugates
    variates: Variates

    def marginal(self, observed: BoolArray) -> "CaseDraws":
        return CaseDraws(self.members.marginal(observed), self.variates)

    def add(self, rows: FloatArray, edges: IntArray, places: IntArray, out: FloatArray) -> None:
        """Among the draws that suppose a label, each member has its share given that label."""
        members, stack = self.members, self.members.stack
        if rows.shape[1] == 0:
            return
        distances = members.distances(rows)
        shares = softmax(members.log_joint(distances), axis=0).T
        cuts = (edges[:, :-1, None] + boundaries(shares, np.diff(edges))).mT
        spans = np.stack([cuts[:, :-1], cuts[:, 1:]], axis=-1)
        n_labels, n_blocks, p = stack.mean.shape[1:]
        if (own := self._pooled).any():
            points, means = self._coordinates(rows)
            variates = self.variates.for_members(
                _pooled, stack.nu[own], n_labels, means.shape[2], p
            )
            kappa = np.ascontiguousarray(stack.kappa[own, :, 0])
            _kernels.bartlett.pooled(points, means, kappa, variates, _some(spans, own), places, out)
        if (own := ~self._pooled).any():
            variates = self.variates.for_members(_separate, stack.nu[own], n_labels, n_blocks, p)
            parameters = stack.kappa[own], stack.log_det[own].sum(axis=-1), members.tied[own]
            _kernels.bartlett.separate(
                _some(distances, own), *parameters, variates, _some(spans, own), places, out
            )

    @property
    def _pooled(self) -> BoolArray:
        return self.members.tied & (self.members.stack.mean.shape[2] == 1)

    @cached_property
    def _span(self) -> Arrays:
        """The whitening, the first whitened mean, and a basis for the others' offsets from it."""
        whiten = self.members.stack.whiten[self._pooled, 0, 0]
        means = self.members.stack.mean[self._pooled, :, 0] @ whiten.mT
        basis = np.linalg.qr((means[:, 1:] - means[:, :1]).mT)[0]
        return whiten, means[:, :1], basis, (means - means[:, :1]) @ basis

    def _coordinates(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Rows and means in the whitened space of the means, plus one axis for what is left."""
        whiten, origin, basis, means = self._span
        offsets = rows @ whiten.mT - origin
        offsets *= 1e140 / abs(offsets).max(axis=2, keepdims=True, initial=1e140)
        inside = offsets @ basis
        if basis.shape[2] == rows.shape[1]:
            return inside, means
        rest = np.linalg.norm(offsets - inside @ basis.mT, axis=2, keepdims=True)
        return np.concatenate([inside, rest], 2), np.concatenate([means, 0 * means[..., :1]], 2)


def _some(values: Any, members: BoolArray) -> Any:
    return np.ascontiguousarray(values[:, members])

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

_JOINED = np.array([0.0, 1.0])[:, None, None]
_FLOATS_KEPT = 2**23
Arrays = tuple[FloatArray, ...]


@dataclass(frozen=True)
class Variates:
    """Standard variates, which depend on the degrees of freedom and the shapes alone.

    Each set starts from the same state of the generator, so none depends on which came before.
    """

    size: int
    rng: np.random.Generator
    _kept: dict[Any, Arrays] = field(default_factory=dict)

    def for_members(
        self, make: Callable[..., Arrays], nu: FloatArray, *shape: int
    ) -> tuple[Any, ...]:
        """Which variant each member takes, and the variants' arrays."""
        distinct, variant = np.unique(nu, axis=0, return_inverse=True)
        key = (make.__name__, distinct.tobytes(), *shape)
        if (arrays := self._kept.get(key)) is None:
            n_labels, width = shape[:2]
            require_memory(
                6 * len(distinct) * n_labels * (width + 1) * self.size,
                f"{self.size:,} draws a case, of {n_labels:,} labels and "
                f"{shape[2] * nu.shape[2]:,} features,",
                "Pass ci_prob=None for the decisions alone, or fit with fewer draws=.",
            )
            if sum(a.size for kept in list(self._kept.values()) for a in kept) > _FLOATS_KEPT:
                self._kept.clear()
            each = [make(one, *shape, self.size, deepcopy(self.rng)) for one in distinct]
            arrays = self._kept[key] = tuple(np.array(part) for part in zip(*each, strict=True))
        return variant.ravel(), *arrays


def _separate(
    nu: FloatArray, n_labels: int, n_blocks: int, p: int, size: int, rng: np.random.Generator
) -> Arrays:
    shape, nu = (2, n_labels, n_blocks, size), (nu + _JOINED)[..., None]
    square = rng.chisquare(nu, shape)
    log_chi = np.log(square)
    for i in range(1, p):
        log_chi += np.log(rng.chisquare(nu - i, shape))
    rest = rng.standard_gamma((p - 1) / 2, shape).sum(axis=2)
    return log_chi.sum(axis=2) / 2, np.sqrt(square), rng.standard_normal(shape), rest


def _pooled(
    nu: FloatArray, n_labels: int, rank: int, p: int, size: int, rng: np.random.Generator
) -> Arrays:
    rest = rng.standard_gamma((p - rank) / 2, (2, n_labels, size))
    factor = bartlett_factor(nu[0, 0] + 1, rank, size, rng)
    noise = rng.standard_normal((2, n_labels, rank, size))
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
        shares = softmax(members.log_joint(distances), axis=1).mT
        cuts = (edges[:, :-1, None] + boundaries(shares, np.diff(edges))).mT
        spans, (n_labels, n_blocks, p) = (
            np.stack([cuts[:, :-1], cuts[:, 1:]], -1),
            stack.mean.shape[1:],
        )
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

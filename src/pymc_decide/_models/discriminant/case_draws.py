"""Draws of a row's log densities under a conjugate posterior that includes that row.

By Bartlett's decomposition such a draw needs a few standard variates, and no covariance matrix.
This module makes the variates and lays out the arrays for two kernels in `_kernels.normal`:
`pooled`, for members in which all classes share one full covariance, and `separate` for the rest.
docs/mathematics.md derives both.

There are M members, K labels, and B independent blocks of p features. Members with equal degrees
of freedom share one variant of the variates.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import softmax

from pymc_decide import _kernels
from pymc_decide._fitting.mixtures import boundaries
from pymc_decide._models.discriminant.conjugate import Conjugates, bartlett_factor
from pymc_decide._models.discriminant.marginals import PatternMarginals
from pymc_decide._runtime import require_memory
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

_FLOATS_KEPT = 2**23  #: of variates, beyond which their cache is emptied
_FURTHEST = 1e140  #: a whitened row that lies further out is drawn in, so that squares stay finite

_Arrays = tuple[Array, ...]


@dataclass(frozen=True)
class _VariateCache:
    """Standard variates, which depend on the degrees of freedom and the shapes alone.

    Each set starts from the same state of the generator, so none depends on which came before.
    """

    size: int  #: the number of draws
    rng: np.random.Generator
    _sets: dict[tuple[str, bytes, int, int, int], _Arrays] = field(default_factory=dict)

    def for_members(
        self, draw: Callable[..., _Arrays], nu: FloatArray, n_labels: int, n_axes: int, p: int
    ) -> _Arrays:
        """Give the variant (M,) that each member takes, and then the arrays that `draw` makes.

        `nu` is (M, G, B), and `n_axes` is the number of normal variates for each label and draw.
        """
        key = (draw.__name__, nu.tobytes(), n_labels, n_axes, p)
        variates = self._sets.get(key)
        if variates is not None:
            return variates

        distinct_nu, variant = np.unique(nu, axis=0, return_inverse=True)
        n_features = p * nu.shape[2]
        require_memory(
            6 * len(distinct_nu) * n_labels * (n_axes + 1) * self.size,
            f"{self.size:,} draws a case, of {n_labels:,} labels and {n_features:,} features,",
            "Pass ci_prob=None for the decisions alone, or fit with fewer draws=.",
        )
        cached = list(self._sets.values())  # a copy, since another thread may add to them
        if sum(array.size for arrays in cached for array in arrays) > _FLOATS_KEPT:
            self._sets.clear()
        arrays = draw(distinct_nu, n_labels, n_axes, p, self.size, deepcopy(self.rng))
        variates = (variant.ravel(), *arrays)
        self._sets[key] = variates
        return variates


def _draw_separate_variates(
    nu: FloatArray, n_labels: int, n_blocks: int, p: int, size: int, rng: np.random.Generator
) -> _Arrays:
    """Draw the variates of the kernel `separate`, whose docstring gives their shapes.

    Bartlett's diagonal has nu down to nu - p + 1 degrees of freedom, and one more each with the
    row. A draw uses one of the two for each label, so they share what they have in common.
    """
    shape = (n_labels, n_blocks, size)

    def chi_square(dof: FloatArray) -> FloatArray:
        return rng.chisquare(dof[..., None], (len(nu), *shape))

    # The second axis is without the row, and with it.
    first_square = np.stack([chi_square(nu), chi_square(nu + 1)], axis=1)
    log_det = np.log(first_square)
    if p > 1:
        log_det[:, 1] += log_det[:, 0]
        log_det[:, 0] += np.log(chi_square(nu - p + 1))
    for step in range(1, p - 1):
        log_det += np.log(chi_square(nu - step))[:, None]
    half_log_det = log_det.sum(axis=3) / 2

    remainder = rng.standard_gamma((p - 1) / 2, shape).sum(axis=1)
    noise = rng.standard_normal(shape)
    return half_log_det, np.sqrt(first_square), noise, remainder


def _draw_pooled_variates(
    nu: FloatArray, n_labels: int, rank: int, p: int, size: int, rng: np.random.Generator
) -> _Arrays:
    """Draw the variates of the kernel `pooled`, whose docstring gives their shapes.

    A row and the class means span `rank` dimensions, so a Bartlett factor of that size will do.
    """
    remainder = rng.standard_gamma((p - rank) / 2, (n_labels, size))
    factor = bartlett_factor(nu[:, 0, 0] + 1, rank, size, rng)
    noise = rng.standard_normal((n_labels, rank, size))
    return np.ascontiguousarray(np.moveaxis(factor, 0, -1)), noise, remainder


@dataclass(frozen=True)
class _PatternSampler:
    """It makes the per-case draws of rows that are standardised and all have the same features."""

    members: Conjugates
    variates: _VariateCache

    def marginal(self, observed: BoolArray) -> "_PatternSampler":
        return _PatternSampler(self.members.marginal(observed), self.variates)

    def seen_through(self, mixing: FloatArray, noise: FloatArray) -> "_PatternSampler":
        return _PatternSampler(self.members.seen_through(mixing, noise), self.variates)

    def add(self, rows: FloatArray, edges: IntArray, places: IntArray, out: FloatArray) -> None:
        """Add draws of the rows' log densities to the lines of `out` at `places`.

        Among the draws that suppose a label, each member has its share given that label.
        """
        if rows.shape[1] == 0:
            return
        stack = self.members.stack
        n_labels, n_blocks, p = stack.mean.shape[1:]
        distances = self.members.distances(rows)
        spans = self._spans(distances, edges)

        is_pooled = self._is_pooled
        if is_pooled.any():
            points, means = self._in_span_of_means(rows)
            variates = self.variates.for_members(
                _draw_pooled_variates, stack.nu[is_pooled], n_labels, n_axes=means.shape[2], p=p
            )
            kappa = np.ascontiguousarray(stack.kappa[is_pooled, :, 0])
            pooled_spans = _of_members(spans, is_pooled)
            _kernels.normal.pooled(points, means, kappa, variates, pooled_spans, places, out)

        is_separate = ~is_pooled
        if is_separate.any():
            variates = self.variates.for_members(
                _draw_separate_variates, stack.nu[is_separate], n_labels, n_axes=n_blocks, p=p
            )
            _kernels.normal.separate(
                _of_members(distances, is_separate),
                stack.kappa[is_separate],
                stack.log_det[is_separate].sum(axis=-1),
                self.members.tied[is_separate],
                variates,
                _of_members(spans, is_separate),
                places,
                out,
            )

    def _spans(self, distances: FloatArray, edges: IntArray) -> IntArray:
        """(obs, M, K, 2): where the draws that suppose a member and a label start and stop."""
        member_shares = softmax(self.members.log_joint(distances), axis=0).T  # (obs, K, M)
        label_starts = edges[:, :-1, None]
        cuts = (label_starts + boundaries(member_shares, np.diff(edges))).mT  # (obs, M + 1, K)
        return np.stack([cuts[:, :-1], cuts[:, 1:]], axis=-1)

    @property
    def _is_pooled(self) -> BoolArray:
        """(M,): whether a member's classes share a covariance that is a single block."""
        n_blocks = self.members.stack.mean.shape[2]
        return self.members.tied & (n_blocks == 1)

    @cached_property
    def _span_of_means(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """The space that the whitened class means span, for each pooled member.

        It is given by the whitening, the first whitened mean, an orthonormal basis for the others'
        offsets from it, and the coordinates of all means in that basis.
        """
        is_pooled = self._is_pooled
        whiten = self.members.stack.whiten[is_pooled, 0, 0]
        means = self.members.stack.mean[is_pooled, :, 0] @ whiten.mT
        origin = means[:, :1]
        basis, _ = np.linalg.qr((means[:, 1:] - origin).mT)
        return whiten, origin, basis, (means - origin) @ basis

    def _in_span_of_means(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Give rows and means in the whitened space of the means, plus an axis for what is left."""
        whiten, origin, basis, means = self._span_of_means
        offsets = rows @ whiten.mT - origin
        offsets *= _FURTHEST / abs(offsets).max(axis=2, keepdims=True, initial=_FURTHEST)
        inside = offsets @ basis
        if basis.shape[2] == rows.shape[1]:
            return inside, means
        outside = np.linalg.norm(offsets - inside @ basis.mT, axis=2, keepdims=True)
        points = np.concatenate([inside, outside], axis=2)
        return points, np.concatenate([means, 0 * means[..., :1]], axis=2)


def _of_members(values: Array, is_chosen: BoolArray) -> Array:
    """Keep the chosen members of an array (obs, M, ...), in the layout that a kernel needs."""
    return np.ascontiguousarray(values[:, is_chosen])


@dataclass(frozen=True)
class ConjugateCaseSampler:
    """The `CaseSampler` of the numeric columns, for rows in the user's units."""

    marginals: PatternMarginals[_PatternSampler]

    @classmethod
    def of(
        cls, marginals: PatternMarginals[Conjugates], size: int, rng: np.random.Generator
    ) -> "ConjugateCaseSampler":
        """Prepare to make `size` draws for each row."""
        sampler = _PatternSampler(marginals.whole, _VariateCache(size, rng))
        return cls(PatternMarginals(marginals.coordinates, sampler, marginals.components))

    def add(self, rows: FloatArray, edges: IntArray, out: FloatArray) -> None:
        for sampler, standardised, places in self.marginals.groups(rows):
            sampler.add(standardised, edges[places], places, out)

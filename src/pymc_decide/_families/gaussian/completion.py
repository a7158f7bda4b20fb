"""Incomplete rows in the form that the Gibbs kernel takes, and their completion by EM."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_decide import _kernels
from pymc_decide._families.gaussian.gaps import Gaps
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.structure import pool, pooled_outer, whitening
from pymc_decide._types import FloatArray, IntArray

_MOST_STEPS = 5000
_MOST_RIDGE_STEPS = 300
Arrays = tuple[Any, ...]


@dataclass(frozen=True)
class Completion:
    """The kernel's `pieces`, and the sums of the other rows. All is measured from `anchor`, a
    point near each class's mean, so that second moments do not cancel."""

    anchor: FloatArray
    pieces: Arrays
    whole: Arrays

    @classmethod
    def of_gaps(cls, complete: Moments, gaps: Gaps | None, anchor: FloatArray) -> "Completion":
        """A group's vectors are its mean, and the principal axes of its scatter."""
        whole = _sums(complete, anchor)
        if gaps is None:
            none = np.empty((0, anchor[0].size))
            return cls(anchor, _single_rows(none, np.empty(0, np.int64), anchor), whole)
        sizes = np.minimum(gaps.count, gaps.observed.sum(axis=1) + 1).astype(np.int64)
        start = np.r_[0, np.cumsum(sizes)]
        vectors, lead = np.zeros((start[-1], *anchor.shape[1:])), np.zeros(start[-1])
        lead[start[:-1]] = np.sqrt(gaps.count)
        vectors[start[:-1], 0] = lead[start[:-1], None] * (gaps.mean - anchor[gaps.label, 0])
        several = np.flatnonzero(sizes > 1)
        values, axes = np.linalg.eigh(gaps.scatter[several])
        roots = (axes * np.sqrt(np.maximum(values, 0))[:, None]).mT
        for group, root in zip(several, roots, strict=True):
            vectors[start[group] + 1 : start[group + 1], 0] = root[1 - sizes[group] :]
        observed = np.ascontiguousarray(gaps.observed[:, None])
        return cls(
            anchor, (vectors, lead, start, gaps.label.astype(np.int64), observed, gaps.count), whole
        )

    @classmethod
    def of_rows(
        cls, rows: FloatArray, codes: IntArray, like: Moments, anchor: FloatArray
    ) -> "Completion":
        """Every row on its own, as the Student-t likelihood needs them."""
        nothing = Moments(0 * like.count, anchor, 0 * like.scatter)
        return cls(anchor, _single_rows(rows, codes, anchor), _sums(nothing, anchor))

    def sums_for(self, n_covariances: int) -> Arrays:
        weight, first, second, rows = self.whole
        parts = weight, first, pool(second, n_covariances), pool(rows, n_covariances)
        return tuple(np.array(part, order="C") for part in parts)

    def expected_moments(self, ridge: float) -> Moments | None:
        """The moments that whole rows are expected to have.

        With no `ridge` (in rows of unit variance) they give the maximum-likelihood estimate, and
        None says that there is none.
        """
        n_covariances, identity = len(self.whole[2]), np.eye(self.anchor.shape[-1])
        mean, cov = np.zeros_like(self.anchor), np.broadcast_to(identity, self.whole[2].shape)
        scale, unused = np.ones(len(self.pieces[3])), np.random.default_rng(0)
        for _ in range(_MOST_RIDGE_STEPS if ridge else _MOST_STEPS):
            try:
                whiten = whitening(cov)
            except np.linalg.LinAlgError:
                return None
            if not ridge and abs(whiten).max() > 1e5:
                return None
            count, first, second, rows = sums = self.sums_for(n_covariances)
            _kernels.gibbs.complete(
                self.pieces, scale, mean, whiten.mT @ whiten, sums, unused, False
            )
            new_mean = first / np.maximum(count, 0.5)[..., None]
            scatter = second - pooled_outer(np.sqrt(count)[..., None] * new_mean, n_covariances)
            new_cov = (scatter + ridge * identity) / np.maximum(rows + ridge, 1)[..., None, None]
            step = max(abs(new_mean - mean).max(), abs(new_cov - cov).max())
            mean, cov = new_mean, new_cov
            if step < (1e-6 if ridge else 1e-10):
                break
        moments = Moments(count.round(), mean + self.anchor, (scatter + scatter.mT) / 2)
        return moments if ridge or step < 1e-6 else None


def _sums(moments: Moments, anchor: FloatArray) -> Arrays:
    count, lead, n_covariances = moments.count, moments.mean - anchor, len(moments.scatter)
    second = moments.scatter + pooled_outer(np.sqrt(count)[..., None] * lead, n_covariances)
    return count, count[..., None] * lead, second, pool(count, n_covariances)


def _single_rows(rows: FloatArray, codes: IntArray, anchor: FloatArray) -> Arrays:
    offsets = np.ascontiguousarray(rows.reshape(len(rows), *anchor.shape[1:]) - anchor[codes])
    ones, start = np.ones(len(rows)), np.arange(len(rows) + 1)
    return np.nan_to_num(offsets), ones, start, codes.astype(np.int64), ~np.isnan(offsets), ones

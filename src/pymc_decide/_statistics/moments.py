"""Covariance structures, as one layout of arrays.

A vector of d features is cut into B independent blocks of p features, and the K labels have G
covariances among them. Means are (K, B, p) and covariances (G, B, p, p), so one formula serves all:

    full      G = K, B = 1, p = d
    shared    G = 1, B = 1, p = d
    diagonal  G = K, B = d, p = 1
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from pymc_decide import _kernels
from pymc_decide._prediction.draws import group_positions
from pymc_decide._runtime import for_each, require_memory, slices
from pymc_decide._statistics.normal_scores import Units
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

NO_ROWS = 1e-300  #: stands for a count of 0 in a denominator
_SMALL = 100  #: features, up to which a plain loop beats LAPACK
_FEW_LACKING = 0.2  #: of a block's features. Each costs p^2 steps, and a new factor p^3
_BLOCK_FLOATS = 2**17
_FEWEST_ROWS = 1024
_COPIES = 8  #: of the scatter matrices that a fit holds at its peak


@dataclass(frozen=True)
class Structure:
    name: str
    pooled: bool = False  #: the labels share one covariance
    independent: bool = False  #: each feature is a block

    def shape(self, n_labels: int, n_features: int) -> tuple[int, int, int]:
        """G, B and p."""
        block = (n_features, 1) if self.independent else (1, n_features)
        return 1 if self.pooled else n_labels, *block

    def vectors(self, values: Array) -> Array:
        """(..., d) -> (..., B, p)."""
        return values[..., None] if self.independent else values[..., None, :]

    def matrices(self, values: FloatArray) -> FloatArray:
        """(..., d, d) -> (..., B, p, p)."""
        if self.independent:
            return np.diagonal(values, axis1=-2, axis2=-1)[..., None, None].copy()
        return values[..., None, :, :]

    def from_variances(self, values: FloatArray) -> FloatArray:
        """(..., d) -> (..., B, p, p)."""
        blocks = self.vectors(values)
        return blocks[..., None] * np.eye(blocks.shape[-1])


STRUCTURES = {
    "full": Structure("full"),
    "shared": Structure("shared", pooled=True),
    "diagonal": Structure("diagonal", independent=True),
}


def flat(vectors: Array) -> Array:
    """(..., B, p) -> (..., d)."""
    return vectors.reshape(*vectors.shape[:-2], vectors.shape[-2] * vectors.shape[-1])


def variances(blocks: FloatArray) -> FloatArray:
    """(..., B, p, p) -> (..., d)."""
    return flat(np.diagonal(blocks, axis1=-2, axis2=-1))


def dense(blocks: FloatArray) -> FloatArray:
    """(..., B, p, p) -> (..., d, d)."""
    if blocks.shape[-3] == 1:
        return blocks[..., 0, :, :]
    return blocks[..., 0] * np.eye(blocks.shape[-3])


def pool(values: Array, n_covariances: int) -> Array:
    """(K, ...) -> (G, ...): the sum over the labels of each covariance."""
    return values if len(values) == n_covariances else values.sum(axis=0, keepdims=True)


def pooled_outer(vectors: FloatArray, n_covariances: int) -> FloatArray:
    """(..., K, B, p) -> (..., G, B, p, p): the sum of v v' over the labels of each covariance."""
    shape = (*vectors.shape[:-3], n_covariances, -1, *vectors.shape[-2:])
    members = vectors.reshape(shape).swapaxes(-3, -2)
    return members.mT @ members


def select(array: Array, kept: BoolArray, rank: int) -> Array:
    """Keep some features of an array whose last axes are B, and `rank` of length p."""
    if array.shape[-1 - rank] == len(kept):
        return array.compress(kept, axis=-1 - rank)
    if not kept.any():
        return np.empty((*array.shape[: -1 - rank], 0, *(1,) * rank))
    for axis in range(-rank, 0):
        array = array.compress(kept, axis=axis)
    return array


def whitening(blocks: FloatArray) -> FloatArray:
    """The lower triangular W with W C W' = I, for each matrix C."""
    if (p := blocks.shape[-1]) > _SMALL:
        return np.tril(np.linalg.inv(np.linalg.cholesky(blocks)))
    result = _kernels.normal.whiten(np.array(blocks, order="C").reshape(-1, p, p))
    if np.isnan(result[:, -1, -1]).any():
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return result.reshape(blocks.shape)


def pass_on_whitening(whole: Any, marginal: Any, observed: BoolArray) -> None:
    """Fill the cached `whiten` of a marginal from the whole's, where that is the quicker way."""
    p, lacking = whole.mean.shape[-1], int((~observed).sum())
    if 0 < lacking <= _FEW_LACKING * p:
        factors = _kernels.normal.whiten_without(whole.whiten.reshape(-1, p, p), observed)
        vars(marginal)["whiten"] = factors.reshape(*whole.whiten.shape[:-2], *factors.shape[1:])


def squared_distances(rows: FloatArray, mean: FloatArray, whiten: FloatArray) -> FloatArray:
    """(obs, d), (K, B, p), (G, B, p, p) -> (obs, K, B). Equal rows give equal bits."""
    if mean.shape[1] != 1:
        with np.errstate(over="ignore"):
            return np.minimum(((rows[:, None] - mean[..., 0]) * whiten[..., 0, 0]) ** 2, 1e300)
    centers, factors = np.ascontiguousarray(mean[:, 0]), np.ascontiguousarray(whiten[:, 0])
    if len(factors) == len(centers):
        return _kernels.normal.mahalanobis(rows, centers, factors).T[..., None]
    points = (_kernels.normal.project(one, factors[0]) for one in (rows, centers))
    return np.minimum(scipy.spatial.distance.cdist(*points, "sqeuclidean"), 1e307)[..., None]


@dataclass(frozen=True)
class Moments:
    """In block layout. A mean is 0 where its count is. A constant has a scatter of exactly 0."""

    count: FloatArray  #: (K, B)
    mean: FloatArray  #: (K, B, p)
    scatter: FloatArray  #: (G, B, p, p), around each class's own mean

    @classmethod
    def zeros(cls, structure: Structure, n_labels: int, n_features: int) -> "Moments":
        n_covariances, n_blocks, size = structure.shape(n_labels, n_features)
        require_memory(
            _COPIES * n_covariances * n_blocks * size**2,
            f"Fitting {n_covariances:,} covariance matrices of {n_features:,} features",
            "Use fewer features, or covariance='shared' or 'diagonal'.",
        )
        count, mean = np.zeros((n_labels, n_blocks)), np.zeros((n_labels, n_blocks, size))
        return cls(count, mean, np.zeros((n_covariances, n_blocks, size, size)))

    @classmethod
    def of(
        cls,
        structure: Structure,
        n_labels: int,
        values: FloatArray,
        codes: IntArray,
        weights: FloatArray | None = None,
    ) -> "Moments":
        """From the rows whose code is not negative. Only independent features may be NaN."""
        width = values.shape[1]
        total = cls.zeros(structure, n_labels, width)
        floats = max(_BLOCK_FLOATS, _FEWEST_ROWS * width)
        classes = [rows for rows in group_positions(codes) if codes[rows[0]] >= 0]
        blocks = [rows[part] for rows in classes for part in slices(len(rows), width, floats)]
        summarise = _of_features if structure.independent else _of_rows

        def work(rows: IntArray) -> tuple[int, FloatArray, FloatArray, FloatArray]:
            with np.errstate(over="ignore", invalid="ignore"):
                return codes[rows[0]], *summarise(
                    values, rows, None if weights is None else weights[rows]
                )

        threads = values.size > 4 * _BLOCK_FLOATS
        for_each(work, blocks, "Reading rows", lambda part: total.add(*part), threads=threads)
        return total

    @property
    def dof(self) -> FloatArray:
        """(G, B): the rows behind each scatter matrix, less one for each mean."""
        return pool(np.maximum(self.count - 1, 0), len(self.scatter))

    def add(self, label: int, count: FloatArray, mean: FloatArray, scatter: FloatArray) -> None:
        """Take in more rows of one class, in place, by the stable update of Chan et al."""
        share = count / np.maximum(self.count[label] + count, NO_ROWS)
        with np.errstate(over="ignore", invalid="ignore"):
            gap = mean - self.mean[label]
            self.scatter[label % len(self.scatter)] += scatter
            if self.count[label].any():
                spread = np.sqrt(self.count[label] * share)[:, None] * gap
                self.scatter[label % len(self.scatter)] += pooled_outer(spread[None], 1)[0]
            self.mean[label] += share[:, None] * gap
        self.count[label] += count

    def absorb(self, other: "Moments", places: IntArray) -> None:
        """Take in all of `other`, whose labels stand at `places`, in place."""
        for k, place in enumerate(places):
            scatter = other.scatter[k] if k < len(other.scatter) else np.zeros(())
            self.add(place, other.count[k], other.mean[k], scatter)

    def select(self, kept: BoolArray) -> "Moments":
        """A copy with some of the features."""
        arrays = (self.count, self.mean, self.scatter)
        return Moments(*(select(array, kept, rank).copy() for rank, array in enumerate(arrays)))

    def by_feature(self) -> "Moments":
        """A copy in which each feature is a block."""
        count = flat(np.broadcast_to(self.count[..., None], self.mean.shape)).copy()
        squares = variances(self.scatter)[..., None, None].copy()
        return Moments(count, flat(self.mean)[..., None].copy(), squares)

    def standardised(self, units: Units) -> "Moments":
        mean = np.where(self.count[..., None] > 0, units.mean(self.mean), 0.0)
        return Moments(self.count, mean, units.cov(self.scatter))


def _of_rows(
    values: FloatArray, at: IntArray, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Measuring from the first row keeps a large offset from cancelling."""
    first, rows = values[at[0]], _kernels.tables.offsets(values, at)
    counts = np.ones(len(rows)) if weights is None else weights
    shift = counts @ rows / (count := counts.sum())
    if weights is not None:
        rows *= np.sqrt(weights)[:, None]
    scatter = rows.T @ rows - count * np.outer(shift, shift)
    return np.array([count]), (first + shift)[None], scatter[None]


def _of_features(
    values: FloatArray, at: IntArray, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray, FloatArray]:
    rows = values[at]
    seen = ~np.isnan(rows)
    count = seen.sum(axis=0, dtype=float) if weights is None else weights @ seen
    first = np.nan_to_num(rows[seen.argmax(axis=0), np.arange(rows.shape[1])])
    offsets = np.where(seen, rows - first, 0.0)
    weighted = offsets if weights is None else offsets * weights[:, None]
    shift = weighted.sum(axis=0) / np.maximum(count, NO_ROWS)
    squares = np.einsum("nd,nd->d", weighted, offsets) - count * shift**2
    return count, (first + shift)[:, None], squares[:, None, None]

"""Covariance structures, as one layout of arrays.

A vector of d features is cut into B independent blocks of p features, and the K labels have G
covariances among them. Means are (K, B, p) and covariances (G, B, p, p), so one formula serves all:

    full      G = K, B = 1, p = d
    shared    G = 1, B = 1, p = d
    diagonal  G = K, B = d, p = 1
"""

from dataclasses import dataclass

import numpy as np
import scipy

from pymc_decide import _kernels
from pymc_decide._types import Array, BoolArray, FloatArray

_SMALL = 100  #: features, up to which a plain loop beats LAPACK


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
    result = _kernels.cholesky.whiten(np.array(blocks, order="C").reshape(-1, p, p))
    if np.isnan(result[:, -1, -1]).any():
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return result.reshape(blocks.shape)


def squared_distances(rows: FloatArray, mean: FloatArray, whiten: FloatArray) -> FloatArray:
    """(obs, d), (K, B, p), (G, B, p, p) -> (obs, K, B). Equal rows give equal bits."""
    if mean.shape[1] != 1:
        with np.errstate(over="ignore"):
            return np.minimum(((rows[:, None] - mean[..., 0]) * whiten[..., 0, 0]) ** 2, 1e300)
    centers, factors = np.ascontiguousarray(mean[:, 0]), np.ascontiguousarray(whiten[:, 0])
    if len(factors) == len(centers):
        return _kernels.distances.mahalanobis(rows, centers, factors).T[..., None]
    points = (_kernels.distances.project(one, factors[0]) for one in (rows, centers))
    return np.minimum(scipy.spatial.distance.cdist(*points, "sqeuclidean"), 1e307)[..., None]

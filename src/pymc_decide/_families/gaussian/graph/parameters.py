"""The form in which every prior hands its means and covariances to the likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pymc_decide._types import Array, FloatArray

Tensor = Any


@dataclass(frozen=True)
class Parameters:
    """With W = factor @ basis, the precision is W'W and the mean is anchor + W⁻¹ shift.

    A density needs only W (x - mean), so no inverse is taken while sampling.
    """

    anchor: FloatArray  #: (K, B, p)
    basis: FloatArray  #: (G, B, p, p)
    factor: Tensor  #: (G, B, p, p)
    log_det: Tensor  #: (G, B), of the factor
    shift: Tensor  #: (K, B, p)

    def offsets(self, points: FloatArray, labels: Array) -> FloatArray:
        """basis (point - anchor), for points (n, B, p) of these labels."""
        basis = self.basis[labels % len(self.basis)]
        return (basis @ (points - self.anchor[labels])[..., None])[..., 0]

    def recover(self, factor: Tensor, shift: Tensor, inverse: Any) -> tuple[Tensor, Tensor]:
        """The mean and the covariance: of tensors, or of arrays of their draws."""
        root = inverse(factor @ self.basis)
        return self.anchor + apply(root, shift), root @ root.swapaxes(-1, -2)


def data(name: str, values: Array) -> Tensor:
    """Values of a fixed shape, which a compiled model can swap for others."""
    return pm.Data(name, np.array(values, order="C"), shape=values.shape)


def apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    """(..., m, p), (..., p) -> (..., m). At these sizes a fused loop beats a call to BLAS."""
    return (matrices * vectors[..., None, :]).sum(axis=-1)


def multiply(left: Tensor, right: Tensor) -> Tensor:
    """left @ right' over the last two axes."""
    return (left[..., :, None, :] * right[..., None, :, :]).sum(axis=-1)


def strictly_lower(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Matrices (*shape, p), where shape ends in p, filled row by row below their diagonal."""
    if (p := shape[-1]) == 1:
        return np.zeros((*shape, p))
    below = np.broadcast_to(np.tri(p, k=-1), (*shape, p))
    places = np.maximum(np.cumsum(below).astype(int) - 1, 0)
    return values[places].reshape(below.shape) * below

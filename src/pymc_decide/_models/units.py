"""The standard units in which all computing is done."""

from dataclasses import dataclass

import numpy as np

from pymc_decide import _kernels
from pymc_decide._types import FloatArray


@dataclass(frozen=True)
class Units:
    """A feature in standard units is (x - center) / scale. Parameters are in block layout."""

    center: FloatArray
    scale: FloatArray

    def rows(self, rows: FloatArray) -> FloatArray:
        contiguous = np.require(rows, requirements=["C", "W"])
        return _kernels.distances.standardise(contiguous, self.center, self.scale)

    def mean(self, mean: FloatArray) -> FloatArray:
        shape = mean.shape[-2:]
        return (mean - self.center.reshape(shape)) / self.scale.reshape(shape)

    def cov(self, cov: FloatArray) -> FloatArray:
        return cov / self._products(cov)

    def user_mean(self, mean: FloatArray) -> FloatArray:
        shape = mean.shape[-2:]
        return mean * self.scale.reshape(shape) + self.center.reshape(shape)

    def user_cov(self, cov: FloatArray) -> FloatArray:
        return cov * self._products(cov)

    def _products(self, cov: FloatArray) -> FloatArray:
        scale = self.scale.reshape(cov.shape[-3:-1])
        return scale[:, :, None] * scale[:, None, :]

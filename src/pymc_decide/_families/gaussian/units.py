"""The standard units in which all computing is done, and the way there from the user's rows."""

from dataclasses import dataclass

import numpy as np

from pymc_decide import _kernels
from pymc_decide._data.maps import Maps
from pymc_decide._types import FloatArray, IntArray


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


@dataclass(frozen=True)
class Coordinates:
    """The numeric features of a row, after their maps, in standard units."""

    columns: IntArray  #: among the model's features
    units: Units
    maps: Maps | None = None

    def standard(self, rows: FloatArray) -> FloatArray:
        """(obs, feature) -> (obs, d)."""
        own = self._own(rows)
        return self.units.rows(own if self.maps is None else self.maps.forward(own))

    def user(self, points: FloatArray) -> FloatArray:
        """(..., d) -> (..., d): the way back."""
        values = points * self.units.scale + self.units.center
        return values if self.maps is None else self.maps.backward(values)

    def only(self, j: int) -> "Coordinates":
        """Of one of the d features."""
        kept = np.arange(len(self.columns)) == j
        units = Units(self.units.center[kept], self.units.scale[kept])
        return Coordinates(self.columns[kept], units, self.maps and self.maps.select(kept))

    def log_jacobian(self, rows: FloatArray) -> FloatArray:
        own = self._own(rows)
        slopes = 0.0 if self.maps is None else self.maps.log_slope(own)
        return np.where(np.isnan(own), 0.0, slopes - np.log(self.units.scale)).sum(axis=1)

    def _own(self, rows: FloatArray) -> FloatArray:
        return rows if len(self.columns) == rows.shape[1] else rows[:, self.columns]

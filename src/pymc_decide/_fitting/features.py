"""How a model's features are distributed in each class, for the tools that leave some out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_decide._data.rows import Schema
from pymc_decide._statistics.normal_scores import Coordinates, Units
from pymc_decide._types import FloatArray, IntArray


def indicators(schema: Schema, rows: FloatArray) -> FloatArray:
    """Give a 0/1 (obs, level) for each level of each categorical feature, or NaN if unknown."""
    blocks = [np.empty((len(rows), 0))]
    for codes, levels in zip(rows.T, schema.feature_levels, strict=True):
        if levels is not None:
            has_level = codes[:, None] == np.arange(len(levels))
            blocks.append(np.where(codes[:, None] >= 0, has_level, np.nan))
    return np.hstack(blocks)


@dataclass(frozen=True)
class FeatureModel:
    """Normal numbers, in standard units, and levels that are independent given the class.

    The d coordinates of `mean` and `cov` are the numeric features. Where the numbers depend on the
    levels, they go on with a 0/1 for each level. A *point* is a row in those coordinates.
    """

    schema: Schema
    coordinates: Coordinates
    mean: FloatArray  #: (label, d)
    cov: FloatArray  #: (label or 1, d, d)
    levels: tuple[FloatArray, ...] = ()  #: (label or 1, level) for each categorical feature
    #: A generative model's own log p(x | label), of which all this is only an outline.
    log_density: Callable[[FloatArray], FloatArray] | None = None
    #: Each numeric feature's values in some rows, ascending, for a model that may take no others.
    support: tuple[FloatArray, ...] | None = None

    @classmethod
    def spanning(cls, schema: Schema, least: FloatArray, most: FloatArray) -> "FeatureModel":
        """Make one from nothing but the numeric features' ranges, which is enough for a grid."""
        midpoint = (least + most) / 2
        half_range = np.where(most > least, (most - least) / 2, 1)
        n_numeric = len(least)
        return cls(
            schema=schema,
            coordinates=Coordinates(np.flatnonzero(schema.numeric), Units(midpoint, half_range)),
            mean=np.zeros((1, n_numeric)),
            cov=np.eye(n_numeric)[None],
            support=tuple(np.c_[least, most]),
        )

    @property
    def spread(self) -> FloatArray:
        """The standard deviations (label or 1, numeric feature)."""
        return np.sqrt(np.diagonal(self.cov, axis1=1, axis2=2))[:, : self.width]

    @property
    def width(self) -> int:
        """The number of numeric features."""
        return len(self.coordinates.columns)

    def points(self, rows: FloatArray) -> FloatArray:
        """Turn rows into points (obs, d), with NaN for what is not known."""
        numbers = self.coordinates.standard(rows)
        if self.mean.shape[1] == self.width:
            return numbers
        return np.c_[numbers, indicators(self.schema, rows)]

    def log_density_of_numbers(self, points: FloatArray, seen: IntArray) -> FloatArray:
        """Give the log density (..., label) of the `seen` numbers, given the `seen` levels.

        It lacks a constant, and takes the first covariance matrix for all labels.
        """
        numbers = seen[seen < self.width]
        levels = seen[seen >= self.width]
        slopes = self.slopes(levels, numbers)[0]
        offsets = points[..., None, :] - self.mean
        residuals = offsets[..., numbers] - np.nan_to_num(offsets[..., levels]) @ slopes

        cov = self.cov[0]
        residual_cov = cov[np.ix_(numbers, numbers)] - cov[np.ix_(numbers, levels)] @ slopes
        squared_distance = (residuals @ np.linalg.inv(residual_cov) * residuals).sum(axis=-1)
        return -squared_distance / 2

    def ranges(self, reach: float) -> FloatArray:
        """Give each numeric feature's least and greatest value (d, 2), in the user's units.

        They are those of the support, or else `reach` standard deviations beyond the class means.
        """
        if self.support is not None:
            return np.array([values[[0, -1]] for values in self.support])
        low = (self.mean - reach * self.spread).min(axis=0)
        high = (self.mean + reach * self.spread).max(axis=0)
        return self.coordinates.user(np.array([low, high])).T

    def slopes(self, seen: IntArray, hidden: IntArray) -> FloatArray:
        """Regress the `hidden` coordinates on the `seen` ones: (label or 1, seen, hidden)."""
        cov_of_seen = self.cov[:, seen]
        return np.linalg.solve(cov_of_seen[:, :, seen], cov_of_seen[:, :, hidden])

    def conditional(self, rows: FloatArray, j: int) -> tuple[FloatArray, FloatArray]:
        """Give the distribution of numeric feature `j`, in rows that all lack the same features.

        It is normal, with means (obs, label) and standard deviations (label or 1,).
        """
        points = self.points(rows)
        seen = np.flatnonzero(~np.isnan(points[0]))
        slopes = self.slopes(seen, np.array([j]))[..., 0]
        shift = ((points[:, None, seen] - self.mean[:, seen]) * slopes).sum(axis=2)
        variance = self.cov[:, j, j] - (slopes * self.cov[:, seen, j]).sum(axis=1)
        return self.mean[:, j] + shift, np.sqrt(variance)

    def in_user_units(self, points: FloatArray, j: int) -> FloatArray:
        """Give values of numeric feature `j` in the user's units, or the nearest in its support."""
        values = self.coordinates.only(j).user(points[..., None])[..., 0]
        if self.support is None:
            return values
        support = self.support[j]
        midpoints = (support[1:] + support[:-1]) / 2
        return support[np.searchsorted(midpoints, values)]

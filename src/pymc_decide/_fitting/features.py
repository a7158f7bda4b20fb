"""How a model's features are distributed in each class, for the tools that leave some out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_decide._data.rows import Schema
from pymc_decide._statistics.normal_scores import Coordinates, Units
from pymc_decide._types import FloatArray, IntArray


def indicators(schema: Schema, rows: FloatArray) -> FloatArray:
    """(obs, level): a 0/1 for each level of each categorical feature, or NaN if it is unknown."""
    parts = [
        np.where(codes[:, None] >= 0, codes[:, None] == np.arange(len(levels)), np.nan)
        for codes, levels in zip(rows.T, schema.feature_levels, strict=True)
        if levels is not None
    ]
    return np.hstack([np.empty((len(rows), 0)), *parts])


@dataclass(frozen=True)
class FeatureModel:
    """Normal numbers, in standard units, and levels that are independent given the class.

    Where the numbers depend on the levels, `mean` and `cov` go on with a 0/1 for each.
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
        """Nothing but the ranges of the numeric features, which is enough for a grid."""
        units = Units((least + most) / 2, np.where(most > least, (most - least) / 2, 1))
        coordinates, width = Coordinates(np.flatnonzero(schema.numeric), units), len(least)
        ends = tuple(np.c_[least, most])
        return cls(schema, coordinates, np.zeros((1, width)), np.eye(width)[None], support=ends)

    @property
    def spread(self) -> FloatArray:
        """(label or 1, d): the standard deviations."""
        return np.sqrt(np.diagonal(self.cov, axis1=1, axis2=2))[:, : self.width]

    @property
    def width(self) -> int:
        return len(self.coordinates.columns)

    def points(self, rows: FloatArray) -> FloatArray:
        """As `mean` has them, with NaN for what is not known."""
        numbers = self.coordinates.standard(rows)
        return (
            numbers
            if self.mean.shape[1] == self.width
            else np.c_[numbers, indicators(self.schema, rows)]
        )

    def log_density_of_numbers(self, points: FloatArray, seen: IntArray) -> FloatArray:
        """(..., label): of the `seen` numbers given the seen levels, but for a constant."""
        numbers, levels = seen[seen < self.width], seen[seen >= self.width]
        slopes, cov = self.slopes(levels, numbers)[0], self.cov[0]
        offsets = points[..., None, :] - self.mean
        residuals = offsets[..., numbers] - np.nan_to_num(offsets[..., levels]) @ slopes
        precision = np.linalg.inv(
            cov[np.ix_(numbers, numbers)] - cov[np.ix_(numbers, levels)] @ slopes
        )
        return -(residuals @ precision * residuals).sum(axis=-1) / 2

    def ranges(self, reach: float) -> FloatArray:
        """(d, 2) in the user's units: that of the support, or so many standard deviations."""
        if self.support is not None:
            return np.array([values[[0, -1]] for values in self.support])
        low, high = self.mean - reach * self.spread, self.mean + reach * self.spread
        return self.coordinates.user(np.array([low.min(axis=0), high.max(axis=0)])).T

    def slopes(self, seen: IntArray, hidden: IntArray) -> FloatArray:
        """(label or 1, seen, hidden): of the regression of some numeric features on others."""
        known = self.cov[:, seen]
        return np.linalg.solve(known[:, :, seen], known[:, :, hidden])

    def conditional(self, rows: FloatArray, j: int) -> tuple[FloatArray, FloatArray]:
        """Of one numeric feature, in rows that all lack the same ones: its means (obs, label), and
        its standard deviations (label or 1,)."""
        points = self.points(rows)
        seen = np.flatnonzero(~np.isnan(points[0]))
        slopes = self.slopes(seen, np.array([j]))[..., 0]
        shift = ((points[:, None, seen] - self.mean[:, seen]) * slopes).sum(axis=2)
        variance = self.cov[:, j, j] - (slopes * self.cov[:, seen, j]).sum(axis=1)
        return self.mean[:, j] + shift, np.sqrt(variance)

    def in_user_units(self, points: FloatArray, j: int) -> FloatArray:
        """Values of one numeric feature; within a support, the nearest of its values."""
        values = self.coordinates.only(j).user(points[..., None])[..., 0]
        if self.support is None:
            return values
        known = self.support[j]
        return known[np.searchsorted((known[1:] + known[:-1]) / 2, values)]

"""How a model's features are distributed in each class, for the tools that leave some out."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_decide._data.rows import Schema
from pymc_decide._models.normal_scores import Coordinates, Units
from pymc_decide._types import FloatArray, IntArray


@dataclass(frozen=True)
class FeatureModel:
    """Normal numbers, in standard units, and levels that are independent given the class."""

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
        return np.sqrt(np.diagonal(self.cov, axis1=1, axis2=2))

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
        points = self.coordinates.standard(rows)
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

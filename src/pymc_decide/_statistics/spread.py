"""Each feature's location and spread, from which its standard units come."""

from dataclasses import dataclass

import numpy as np

from pymc_decide._statistics.moments import NO_ROWS, Moments, variances
from pymc_decide._statistics.normal_scores import Units
from pymc_decide._types import BoolArray, FloatArray

_ROUNDING = 4 * np.finfo(float).eps  #: of a feature's centre: a spread that stands for 0
_LEAK_SPREAD = 1e-9  #: of a feature's total standard deviation: one within classes that counts as 0
_LEAST_SCALE = 1e-4  #: of a feature's total standard deviation


@dataclass(frozen=True)
class Spread:
    """Each numeric feature's location and standard deviations. All fields are (feature,)."""

    count: FloatArray  #: of the values that were observed
    center: FloatArray  #: of the class means
    within: FloatArray  #: the pooled standard deviation within the classes
    total: FloatArray  #: the standard deviation of all rows
    dof: FloatArray  #: the degrees of freedom of `within`

    @classmethod
    def of(cls, by_feature: Moments) -> "Spread":
        """Analyse the variance of each feature, from moments that have a block for each."""
        count = by_feature.count  # (label, feature)
        means = by_feature.mean[..., 0]
        is_seen = count > 0
        n_rows = np.maximum(count.sum(axis=0), NO_ROWS)
        dof = by_feature.dof.sum(axis=0)
        # All is measured from one class's mean, so that a constant has offsets of exactly 0.
        origin = means[is_seen.argmax(axis=0), np.arange(count.shape[1])]
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = (means - origin) * is_seen
            mean_offset = (count * offsets).sum(axis=0) / n_rows
            squares_between = (count * (offsets - mean_offset) ** 2).sum(axis=0)
            squares_within = np.maximum(variances(by_feature.scatter).sum(axis=0), 0)
            center = origin + offsets.sum(axis=0) / np.maximum(is_seen.sum(axis=0), 1)
            within = np.sqrt(squares_within / np.maximum(dof, 1))
            total = np.sqrt((squares_within + squares_between) / n_rows)
        return cls(count=count.sum(axis=0), center=center, within=within, total=total, dof=dof)

    @property
    def constant(self) -> BoolArray:
        """Whether each feature has one value in all rows, but for rounding."""
        return self.total <= _ROUNDING * abs(self.center)

    @property
    def leaks(self) -> BoolArray:
        """Whether each feature is constant within every class, and differs between them."""
        return (self.within <= _LEAK_SPREAD * self.total) & ~self.constant

    def units(self) -> Units:
        """Give standard units: the centre, and the spread within classes kept away from 0."""
        floor = self.total * np.where(self.leaks, 1 / (1 + self.dof), _LEAST_SCALE)
        scale = np.maximum(self.within, floor)
        return Units(self.center, np.where(scale > 0, scale, 1))

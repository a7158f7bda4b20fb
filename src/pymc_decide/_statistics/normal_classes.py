"""Normal classes with one covariance, and what they say of points that lack some coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from pymc_decide._prediction.draws import group_positions, patterns
from pymc_decide._types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Conditional:
    """The missing coordinates of some points, given those that they have."""

    shares: FloatArray  #: (obs, class): each class's probability
    means: FloatArray  #: (obs, class, missing coordinate)
    covariance: FloatArray  #: the same in all classes

    def means_by_lot(self, uniform: FloatArray) -> FloatArray:
        """Give the means (obs, draw, coordinate) of the classes that `uniform` (draw,) picks."""
        shares_below = np.cumsum(self.shares, axis=1)[:, None, :-1]
        picked = (shares_below <= uniform[:, None]).sum(axis=2)
        return self.means[np.arange(len(picked))[:, None], picked]


@dataclass(frozen=True)
class NormalClasses:
    """A mixture of normal distributions that differ in their means."""

    shares: FloatArray  #: (class,)
    means: FloatArray  #: (class, coordinate)
    precision: FloatArray

    @classmethod
    def centred(cls, precision: FloatArray) -> "NormalClasses":
        """Make a single class around 0."""
        return cls(np.ones(1), np.zeros((1, len(precision))), precision)

    def distances(self, points: FloatArray) -> FloatArray:
        """Give the squared distances (obs, class), in the coordinates that each point has."""
        distances = np.empty((len(points), len(self.shares)))
        missing = np.isnan(points)
        for places in group_positions(patterns(missing)):
            _, _, distances[places] = self._split(points[places], missing[places[0]])
        return distances

    def given(self, points: FloatArray, is_missing: BoolArray) -> Conditional:
        """Condition on points that all lack the same coordinates."""
        covariance, slopes, distances = self._split(points, is_missing)
        shift = points[:, ~is_missing] @ slopes
        intercepts = self.means[:, is_missing] - self.means[:, ~is_missing] @ slopes
        return Conditional(
            shares=softmax(np.log(self.shares) - distances / 2, axis=1),
            means=shift[:, None] + intercepts,
            covariance=covariance,
        )

    def completed(self, points: FloatArray) -> FloatArray:
        """Give the points with each missing coordinate at its expectation."""
        points = points.copy()
        for is_missing, places in missing_patterns(np.isnan(points)):
            conditional = self.given(points[places], is_missing)
            expectation = np.einsum("nk,nkm->nm", conditional.shares, conditional.means)
            points[np.ix_(places, is_missing)] = expectation
        return points

    def _split(
        self, points: FloatArray, is_missing: BoolArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Regress the missing coordinates: give their covariance and slopes, and the distances."""
        is_known = ~is_missing
        covariance = np.linalg.inv(self.precision[is_missing][:, is_missing])
        across = self.precision[is_known][:, is_missing]
        slopes = -across @ covariance
        precision = self.precision[is_known][:, is_known] + slopes @ across.T

        known = points[:, is_known]
        means = self.means[:, is_known]
        pulls = known @ precision
        distances = (pulls * known).sum(axis=1, keepdims=True) - 2 * pulls @ means.T
        distances += (means @ precision * means).sum(axis=1)
        return covariance, slopes, np.maximum(distances, 0)


def missing_patterns(missing: BoolArray) -> Iterator[tuple[BoolArray, IntArray]]:
    """Group the incomplete rows by what they lack. Give each pattern, and the rows that have it."""
    incomplete = np.flatnonzero(missing.any(axis=1))
    for group in group_positions(patterns(missing[incomplete])):
        places = incomplete[group]
        yield missing[places[0]], places

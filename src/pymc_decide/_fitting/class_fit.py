"""Fit normal classes with one covariance to columns that may have gaps, for a model of features."""

from dataclasses import dataclass

import numpy as np

from pymc_decide._checks.lone_rows import WeightedRows
from pymc_decide._checks.watchlist import Watchlist
from pymc_decide._data.rows import extremes
from pymc_decide._data.training import Training
from pymc_decide._statistics.covariance_prior import learn_strength
from pymc_decide._statistics.missing_values import Statistics, completed_moments
from pymc_decide._statistics.moments import STRUCTURES
from pymc_decide._statistics.normal_classes import NormalClasses
from pymc_decide._statistics.normal_scores import FEWEST_ROWS, Units
from pymc_decide._statistics.spread import Spread
from pymc_decide._types import FloatArray, IntArray

#: Rows of the prior on the covariance, at least. Among 100 rows it lets a column follow the others
#: to a thousandth of its spread, as the channels of a spectrum do.
_LEAST_STRENGTH = 1e-4


@dataclass(frozen=True)
class ClassFit:
    """Normal classes in standard units, whose covariance is shrunk toward its diagonal."""

    units: Units
    shares: FloatArray  #: (class,)
    class_rows: FloatArray  #: (class,): those that have any value
    means: FloatArray  #: (class, column)
    covariance: FloatArray
    divisor: float  #: by which the rows' scatter counts in the covariance
    has_lone_row: bool  #: the covariance gives a row away
    #: An incomplete row is given away, to whoever also has the moments of the observed values.
    exposes_a_row: bool

    @classmethod
    def of(cls, columns: FloatArray, classes: IntArray, training: Training) -> "ClassFit":
        """Fit the `columns` (obs, column) of the training rows, which are of these `classes`."""
        n_classes = classes.max() + 1
        statistics = Statistics.of(
            STRUCTURES["shared"], n_classes, columns, classes, False, training.mass
        )
        rows = WeightedRows(columns, classes, training.counts)
        watchlist = Watchlist.of(statistics, rows, np.array(extremes(columns)[:2]))
        if watchlist.can_hide:
            statistics = watchlist.hidden

        units = Spread.of(statistics.by_feature).units()
        moments = completed_moments(statistics, units, ridge=1.0)
        assert moments is not None
        identity = np.eye(columns.shape[1])
        strength = learn_strength(
            identity[None, None], moments.scatter, moments.dof, _LEAST_STRENGTH
        )
        divisor = moments.dof.item() + strength
        incomplete = statistics.incomplete
        return cls(
            units=units,
            shares=np.bincount(classes, training.counts) / training.counts.sum(),
            class_rows=moments.count[:, 0],
            means=moments.mean[:, 0],
            covariance=(moments.scatter[0, 0] + strength * identity) / divisor,
            divisor=divisor,
            has_lone_row=watchlist.has_lone_rows and not watchlist.can_hide,
            exposes_a_row=incomplete is not None and incomplete.expose_a_row(FEWEST_ROWS),
        )

    def classes(self) -> NormalClasses:
        return NormalClasses(self.shares, self.means, np.linalg.inv(self.covariance))

    def pooled(self) -> tuple[Units, FloatArray]:
        """Give the standard units of all classes together, and the correlations in those."""
        mean = self.shares @ self.means
        gaps = self.means - mean
        covariance = self.covariance + (gaps.T * self.shares) @ gaps
        spread = np.sqrt(np.diag(covariance))
        scale = self.units.scale
        units = Units(center=self.units.center + scale * mean, scale=scale * spread)
        return units, covariance / np.outer(spread, spread)


def classes_with_means(columns: FloatArray, training: Training) -> IntArray:
    """Give each row's class, numbered from 0.

    A label with too few values in some column would give them away by its mean. It joins the
    largest class, and if that one is short of values, all are one.
    """
    n_values = np.zeros((len(training.labels), columns.shape[1]))
    np.add.at(n_values, training.codes, ~np.isnan(columns))
    has_enough = n_values.min(axis=1) >= FEWEST_ROWS
    largest = training.class_rows.argmax()
    keeps_label = has_enough[training.codes] & has_enough[largest]
    return np.unique(np.where(keeps_label, training.codes, largest), return_inverse=True)[1]

"""Impute the terms that rows lack, from their other numbers and levels.

The numbers follow the model of the features in `_fitting/population.py`. Columns of few levels join
it as further coordinates, one for each level. A row's class is itself drawn, given what the row
has. So no label is needed, and the same model serves new rows.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

from pymc_decide._data.training import Training
from pymc_decide._fitting.class_fit import ClassFit, classes_with_means
from pymc_decide._statistics.normal_classes import NormalClasses
from pymc_decide._types import BoolArray, FloatArray, IntArray

#: Quasi-random imputations of each row. With a power of 2, each missing value's are evenly spread.
IMPUTATIONS = 64
#: Of each level of a column, for it to inform missing values. A saved covariance would tell the
#: numbers of a rarer level's rows.
_FEWEST_ROWS = 5
_MOST_LEVELS = 40  #: of all such columns together, since EM's cost grows with the square
_RIDGE = 1e-6  #: a column's indicators add up to 0, so their covariance has no inverse without it


class Variates(NamedTuple):
    """The random numbers behind some imputations, which all rows share."""

    normal: FloatArray  #: (imputation, numeric feature)
    uniform: FloatArray  #: (imputation, categorical feature)
    of_class: FloatArray  #: (imputation,), uniform
    are_even: bool = False  #: they stand for the whole distribution, and so keep its mean

    @classmethod
    def random(cls, size: int, is_numeric: BoolArray, rng: np.random.Generator) -> "Variates":
        normal = rng.standard_normal((size, is_numeric.sum()))
        uniform = rng.random((size, (~is_numeric).sum()))
        return cls(normal, uniform, of_class=rng.random(size))

    def stratified(self) -> "Variates":
        """Move each variate to the quantile of its rank, since all rows would share its error."""
        normal = scipy.special.ndtri(_even_ranks(self.normal))
        return Variates(normal, _even_ranks(self.uniform), _even_ranks(self.of_class))

    @classmethod
    def even(cls, is_numeric: BoolArray) -> "Variates":
        points = _even_points(len(is_numeric))
        normal = scipy.special.ndtri(points[:, is_numeric])
        of_class = _even_points(len(is_numeric) + 1)[:, -1]
        return cls(normal / normal.std(axis=0), points[:, ~is_numeric], of_class, are_even=True)


@cache
def _even_points(width: int) -> FloatArray:
    """Give quasi-random points (imputation, width), evenly spaced within (0, 1) on each axis."""
    return _even_ranks(scipy.stats.qmc.Sobol(width, rng=0).random(IMPUTATIONS))


def _even_ranks(values: FloatArray) -> FloatArray:
    return (values.argsort(axis=0).argsort(axis=0) + 0.5) / len(values)


@dataclass(frozen=True)
class Relations:
    """How the numbers' points and the terms of some levels go together, in this order."""

    classes: NormalClasses
    level_terms: IntArray  #: the places of those levels among the terms

    @classmethod
    def of_numbers(cls, classes: NormalClasses) -> "Relations":
        """Take the levels to be independent of all else."""
        return cls(classes, np.empty(0, int))

    def with_levels(
        self, training: Training, points: FloatArray, design: FloatArray, columns: list[IntArray]
    ) -> "Relations":
        """Learn them anew with the terms of these `columns`.

        The `points` and the `design` are those of the training rows, with NaN for what they lack.
        """
        if not columns or len(columns) + points.shape[1] < 2:
            return self
        # A column's last term is minus the sum of its others, which are free.
        free = np.c_[points, design[:, np.concatenate([terms[:-1] for terms in columns])]]
        to_last = [
            np.vstack([np.eye(len(terms) - 1), -np.ones(len(terms) - 1)]) for terms in columns
        ]
        from_free = scipy.linalg.block_diag(np.eye(points.shape[1]), *to_last)

        fit = ClassFit.of(free, classes_with_means(free, training), training)
        if fit.has_lone_row:  # so few rows show little of how the levels go together in any case
            return self
        from_standard = from_free * fit.units.scale
        covariance = from_standard @ fit.covariance @ from_standard.T
        classes = NormalClasses(
            shares=fit.shares,
            means=fit.means @ from_standard.T + from_free @ fit.units.center,
            precision=np.linalg.inv(covariance + _RIDGE * np.diag(np.diag(covariance))),
        )
        return replace(self, classes=classes, level_terms=np.concatenate(columns))


def columns_that_inform(training: Training, level_shares: tuple[FloatArray, ...]) -> list[int]:
    """Choose the categorical columns that can inform missing values, those of few levels first."""
    n_observed = training.counts @ ~np.isnan(training.rows.values[:, ~training.rows.schema.numeric])
    chosen = []
    n_levels = 0
    for column in np.argsort([len(shares) for shares in level_shares], kind="stable").tolist():
        shares = level_shares[column]
        if n_levels + len(shares) > _MOST_LEVELS:
            continue
        rows_of_rarest = n_observed[column] * shares[shares > 0].min()
        if rows_of_rarest >= _FEWEST_ROWS and shares.max() < 1:
            chosen.append(column)
            n_levels += int((shares > 0).sum())
    return chosen


def level_residuals(shares: FloatArray, variances: FloatArray, uniform: FloatArray) -> FloatArray:
    """Draw a missing level by the `shares`, and give its centred indicators (draw, level).

    They are shrunk to the variance that the row's other terms leave unexplained. `variances` has
    that for each indicator, and is empty for a column that informs nothing.
    """
    levels = np.searchsorted(np.cumsum(shares)[:-1], uniform, "right")
    indicators = levels[:, None] == np.arange(len(shares))
    unexplained = 1.0
    if len(variances):
        total_variance = 1 - shares @ shares
        unexplained = min(variances.sum() / total_variance, 1)
    return (indicators - shares) * np.sqrt(unexplained)

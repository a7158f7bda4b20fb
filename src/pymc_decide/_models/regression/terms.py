"""Rows as the terms of a regression, and the model of the terms that are missing.

The columns of the design matrix are, in this order:

1. the constant;
2. each numeric feature, in standard units;
3. a centred 0/1 for each level of each categorical feature;
4. a standardised 0/1 for each feature that is informatively missing, which means that its absence
   depends on the label.

A missing term is linear in the row's other numbers and levels. That model does not look at the
label, so the same one serves new rows.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import scipy

from pymc_decide._checks.lone_rows import WeightedRows
from pymc_decide._checks.watchlist import Watchlist
from pymc_decide._data.columns import find_level
from pymc_decide._data.names import find, places_of, plain, quote
from pymc_decide._data.repeats import totals
from pymc_decide._data.rows import Schema, extremes
from pymc_decide._data.training import Training
from pymc_decide._fitting.level_names import level_names
from pymc_decide._prediction.draws import group_positions, patterns
from pymc_decide._saving.record import TRANSFORM, Layout, Record
from pymc_decide._statistics.covariance_prior import learn_covariances
from pymc_decide._statistics.missing_values import Statistics, completed_moments
from pymc_decide._statistics.moments import STRUCTURES
from pymc_decide._statistics.normal_scores import Coordinates, NormalScores, Units
from pymc_decide._statistics.spread import Spread
from pymc_decide._types import BoolArray, FloatArray, IntArray

_UNITS: Layout = Units, ("center", "scale")
_FURTHEST = 1e100  #: standard units, at which a number is clipped
#: Of each level of a column, for it to inform missing values. A saved covariance would tell the
#: numbers of a rarer level's rows.
_FEWEST_ROWS = 5
_MOST_LEVELS = 40  #: of all such columns together, since EM's cost grows with the square
#: Quasi-random imputations of each pattern of missing values. With a power of 2, each missing
#: value's are evenly spread.
IMPUTATIONS = 64
_RIDGE = 1e-6  #: a column's indicators add up to 0, so their covariance has no inverse without it

#: For one pattern of missing values: its rows, the terms that they lack, and draws of those terms
#: around their expectation (draw, term).
PatternResiduals = tuple[IntArray, IntArray, FloatArray]


@dataclass(frozen=True)
class Terms:
    """What turns rows into a design matrix, as it was learned from the training rows."""

    schema: Schema
    coordinates: Coordinates  #: put the numeric features in standard units
    precision: FloatArray  #: of the numeric terms
    level_shares: tuple[FloatArray, ...]  #: of each categorical feature's levels
    informatively_missing: IntArray  #: the features whose absence is a term
    absent_shares: FloatArray  #: the share of rows that lack each of those
    #: The terms that predict one another: the numeric ones, and those of the columns of few levels.
    related: IntArray
    related_precision: FloatArray
    has_lone_row: bool  #: `precision` gives a training row away
    left_out: BoolArray | None = None  #: the features in which a NaN is no absence, but unknown
    #: Whether numbers that are left out are imputed. If not, Bayes' rule takes them out.
    imputes_unknown: bool = False

    # Learning

    @classmethod
    def learn(
        cls, training: Training, gaussianize: bool, informatively_missing: list[int]
    ) -> "Terms":
        """Learn the terms' units, and how they go together."""
        values = training.rows.values
        schema = training.rows.schema
        weights = training.counts

        numbers = values[:, schema.numeric]
        transforms = None
        if gaussianize and numbers.size:
            transforms = NormalScores.learn(numbers, weights)
            numbers = transforms.forward(numbers)
        level_shares = _level_shares(training)
        units, covariance, has_lone_row = _joint_normal(numbers, training)
        precision = np.linalg.inv(covariance)

        terms = cls(
            schema=schema,
            coordinates=Coordinates(np.flatnonzero(schema.numeric), units, transforms),
            precision=precision,
            level_shares=level_shares,
            informatively_missing=np.array(informatively_missing, int),
            absent_shares=weights @ np.isnan(values[:, informatively_missing]) / weights.sum(),
            related=1 + np.arange(len(covariance)),
            related_precision=precision,
            has_lone_row=has_lone_row,
        )
        return terms._with_related_levels(training)

    def _with_related_levels(self, training: Training) -> "Terms":
        """Add to the related terms the categorical columns that can inform missing values."""
        columns = self._columns_that_inform(training)
        if not columns or len(columns) + len(self.related) < 2:
            return self

        # A column's last term is minus the sum of its others, which are free.
        related = np.concatenate([self.related, *columns])
        free = np.concatenate([self.related, *(level_terms[:-1] for level_terms in columns)])
        free_to_related = (related[:, None] == free).astype(float)
        for level_terms in columns:
            free_to_related[np.ix_(related == level_terms[-1], np.isin(free, level_terms))] = -1

        rows = training.rows.values
        design = np.where(self._unknown_terms(rows), np.nan, self._known_design(rows))
        units, free_covariance, has_lone_row = _joint_normal(design[:, free], training)
        if has_lone_row:  # so few rows show little of how the levels go together in any case
            return self
        standard_to_related = free_to_related * units.scale
        covariance = standard_to_related @ free_covariance @ standard_to_related.T
        precision = np.linalg.inv(covariance + _RIDGE * np.diag(np.diag(covariance)))
        return replace(self, related=related, related_precision=precision)

    def _columns_that_inform(self, training: Training) -> list[IntArray]:
        """Choose categorical columns, those of fewest levels first, and list the terms of each.

        A level that no row has is left out.
        """
        n_observed = training.counts @ ~np.isnan(training.rows.values[:, ~self.schema.numeric])
        n_levels = [len(shares) for shares in self.level_shares]
        chosen: list[IntArray] = []
        for column in np.argsort(n_levels, kind="stable"):
            shares = self.level_shares[column]
            if sum(map(len, chosen)) + len(shares) > _MOST_LEVELS:
                continue
            rows_of_rarest = n_observed[column] * shares[shares > 0].min()
            if rows_of_rarest >= _FEWEST_ROWS and shares.max() < 1:
                chosen.append(self._level_terms(column)[shares > 0])
        return chosen

    # Where each term stands, and what it is called

    @cached_property
    def edges(self) -> IntArray:
        """Where the terms of each categorical feature start, and where the last ones end."""
        return 1 + np.cumsum([len(self.precision), *map(len, self.level_shares)])

    @property
    def width(self) -> int:
        """The number of terms, with the constant."""
        return int(self.edges[-1]) + len(self.informatively_missing)

    @property
    def numeric(self) -> slice:
        """Where the numeric terms stand."""
        return slice(1, self.edges[0])

    def _level_terms(self, column: int) -> IntArray:
        """List the terms of a column, which is counted among the categorical ones."""
        return np.arange(self.edges[column], self.edges[column + 1])

    @property
    def names(self) -> list[str]:
        """The names of all terms but the constant."""
        numeric = self.schema.features[self.schema.numeric].tolist()
        return [*map(str, numeric), *level_names(self.schema), *self._absence_names]

    @property
    def column_names(self) -> list[str]:
        """The names of the features, and then of the absences that are terms."""
        return [*map(str, self.schema.features.tolist()), *self._absence_names]

    @property
    def _absence_names(self) -> list[str]:
        features = self.schema.features[self.informatively_missing].tolist()
        return [f"{name} is missing" for name in features]

    @cached_property
    def owners(self) -> IntArray:
        """(term,): the place of each term's column among `column_names`; -1 for the constant."""
        is_numeric = self.schema.numeric
        of_numbers = np.flatnonzero(is_numeric)
        of_levels = np.repeat(np.flatnonzero(~is_numeric), np.diff(self.edges))
        of_absences = len(self.schema.features) + np.arange(len(self.informatively_missing))
        return np.r_[-1, of_numbers, of_levels, of_absences]

    def feature_named(self, name: Hashable, owner: str) -> int | None:
        """Give a column's place among the features, or None if the model leaves it out.

        `owner` is the argument that names it, for the message.
        """
        place = find(name, places_of(self.schema.names))
        if place is None:
            raise ValueError(
                f"{owner} names the column {name!r}, which X lacks. Its columns are "
                f"{quote(self.schema.names)}."
            )
        if not self.schema.used[place]:
            return None
        return int(self.schema.used[:place].sum())

    def first(self, feature: int) -> int:
        """Give the code of the level that a feature's other levels are set against."""
        return int(self.schema.level_order(feature)[0])

    def level_named(self, feature: int, name: Any, owner: str) -> int:
        """Give the code of a feature's level. `owner` is the argument that names it."""
        levels = self.schema.feature_levels[feature]
        assert levels is not None
        code = find_level(name, levels, plain(self.schema.features[feature]))
        if code is None:
            raise ValueError(
                f"{owner} names the level {name!r}, which the column "
                f"{quote(self.schema.features[[feature]])} lacks. Its levels are {quote(levels)}."
            )
        return code

    @property
    def to_user(self) -> FloatArray:
        """(term, term): turns coefficients into those of the features as they were given."""
        units = self.coordinates.units
        n_levels = self.edges[-1] - self.edges[0]
        scale = np.r_[1, units.scale, np.ones(n_levels), self._absence_sd]
        center = np.r_[0, units.center, *self.level_shares, self.absent_shares]
        matrix = np.diag(1 / scale)
        matrix[0] -= center / scale
        return matrix

    @property
    def _absence_sd(self) -> FloatArray:
        return np.sqrt(self.absent_shares * (1 - self.absent_shares))

    # The design matrix

    def design(self, rows: FloatArray) -> FloatArray:
        """Give the design matrix (obs, term), with each missing value at its expectation."""
        design = self._known_design(rows)
        if not self.schema.unknown(rows).any():
            return design
        related, precision = self._relations
        for is_missing, places in missing_patterns(self._unknown_terms(rows)[:, related]):
            precision_rows = precision[is_missing]
            pull = precision_rows @ design[places[:, None], related].T  # missing terms are still 0
            expectation = -np.linalg.solve(precision_rows[:, is_missing], pull)
            design[places[:, None], related[is_missing]] = expectation.T
        return design

    def _known_design(self, rows: FloatArray) -> FloatArray:
        """Give the design matrix (obs, term), with 0 for what is missing."""
        design = np.zeros((len(rows), self.width))
        design[:, 0] = 1

        if len(self.precision):
            numbers = np.clip(self.coordinates.standard(rows), -_FURTHEST, _FURTHEST)
            design[:, self.numeric] = np.nan_to_num(numbers)

        columns = rows[:, ~self.schema.numeric].T
        for start, codes, shares in zip(self.edges, columns, self.level_shares, strict=False):
            observed = np.flatnonzero(codes >= 0)
            design[observed, start : start + len(shares)] = -shares
            design[observed, start + codes[observed].astype(int)] += 1

        is_nan = np.isnan(rows[:, self.informatively_missing])
        is_left_out = is_nan & ~self.absences(rows)
        absence_terms = (is_nan - self.absent_shares) / self._absence_sd
        design[:, self.edges[-1] :] = np.where(is_left_out, 0, absence_terms)
        return design

    def typicality(self, rows: FloatArray, n_rows: float) -> FloatArray:
        """Give each row's chance of numbers further out, under one Student-t for all `n_rows`."""
        chance = np.ones(len(rows))
        if not len(self.precision):
            return chance
        # At its expectation given the other numbers, a missing one adds nothing.
        numbers_alone = replace(
            self, related=np.arange(1, self.edges[0]), related_precision=self.precision
        )
        numbers = numbers_alone.design(rows)[:, self.numeric]
        squared_distance = np.einsum("nd,nd->n", numbers @ self.precision, numbers)

        n_observed = (~np.isnan(rows[:, self.schema.numeric])).sum(axis=1)
        has_numbers = n_observed > 0
        dof = n_observed[has_numbers]
        f_statistic = squared_distance[has_numbers] / dof / (1 + 1 / n_rows)
        chance[has_numbers] = scipy.special.fdtrc(dof, n_rows, f_statistic)
        return chance

    # Missing values

    def absences(self, rows: FloatArray) -> BoolArray:
        """Mark the absences that are evidence, as (obs, informatively missing feature)."""
        is_nan = np.isnan(rows[:, self.informatively_missing])
        if self.left_out is None:
            return is_nan
        return is_nan & ~self.left_out[self.informatively_missing]

    def unknown_numbers(self, rows: FloatArray) -> BoolArray:
        """Mark the missing numbers whose absence is no evidence, as (obs, numeric feature)."""
        unknown = np.isnan(rows)
        unknown[:, self.informatively_missing] &= ~self.absences(rows)
        return unknown[:, self.schema.numeric]

    def _unknown_terms(self, rows: FloatArray) -> BoolArray:
        """Mark the terms of the numbers and levels that each row lacks, as (obs, term)."""
        unknown = np.zeros((len(rows), self.width), bool)
        feature_terms = slice(1, self.edges[-1])
        unknown[:, feature_terms] = self.schema.unknown(rows)[:, self.owners[feature_terms]]
        return unknown

    @property
    def _relations(self) -> tuple[IntArray, FloatArray]:
        """The terms that predict one another, and their precision.

        The tools that leave features out take the levels to be independent of all else.
        """
        if self.left_out is None:
            return self.related, self.related_precision
        return np.arange(1, self.edges[0]), self.precision

    def imputations(self, rows: FloatArray) -> Iterator[PatternResiduals]:
        """Give `residuals` at fixed points, which stand for the whole distribution."""
        if not self.schema.unknown(rows).any():
            return
        normal, uniform = self._even_variates
        for places, missing_terms, residuals in self.residuals(rows, normal, uniform):
            yield places, missing_terms, residuals - residuals.mean(axis=0)

    @cached_property
    def _even_variates(self) -> tuple[FloatArray, FloatArray]:
        """Quasi-random normal variates for the numbers, and uniform ones for the levels."""
        is_numeric = self.schema.numeric
        points = _even_points(len(is_numeric))
        normal = scipy.special.ndtri(points[:, is_numeric])
        return normal / normal.std(axis=0), points[:, ~is_numeric]

    def residuals(
        self, rows: FloatArray, normal: FloatArray, uniform: FloatArray
    ) -> Iterator[PatternResiduals]:
        """Draw the missing terms around their expectation, for each pattern of missing values.

        The variates are `normal` (draw, numeric feature) and `uniform` (draw, categorical feature).
        """
        is_numeric = self.schema.numeric
        related, precision = self._relations
        unknown = self.schema.unknown(rows)
        if self.left_out is not None and not self.imputes_unknown:
            unknown[:, is_numeric] &= ~self.unknown_numbers(rows)

        for lacks_feature, places in missing_patterns(unknown):
            lacks_term = lacks_feature[self.owners[related]]
            covariance = np.linalg.inv(precision[lacks_term][:, lacks_term])  # given the others

            numbers = np.flatnonzero(lacks_feature[is_numeric])
            root = np.linalg.cholesky(covariance[: len(numbers), : len(numbers)])
            terms: list[IntArray] = [1 + numbers]
            residuals = [normal[:, numbers] @ root.T]

            for column in np.flatnonzero(lacks_feature[~is_numeric]).tolist():
                level_terms = self._level_terms(column)
                variances = np.diag(covariance)[np.isin(related[lacks_term], level_terms)]
                terms.append(level_terms)
                residuals.append(
                    _level_residuals(self.level_shares[column], variances, uniform[:, column])
                )
            yield places, np.concatenate(terms), np.hstack(residuals)

    # Saving

    def add_to(self, record: Record) -> None:
        record.put_schema(self.schema)
        record.put("units", self.coordinates.units, _UNITS)
        record.put("maps", self.coordinates.transforms, TRANSFORM)
        record.put_list("level_shares", self.level_shares)
        record.arrays["precision"] = self.precision
        record.values["has_lone_row"] = self.has_lone_row
        if len(self.related) > len(self.precision):
            record.arrays["related"] = self.related
            record.arrays["joint"] = self.related_precision
        if len(self.informatively_missing):
            record.arrays["telling"] = self.informatively_missing
            record.arrays["absent"] = self.absent_shares

    @classmethod
    def read(cls, record: Record) -> "Terms":
        """Read back what `add_to` wrote."""
        schema = record.get_schema()
        units = record.get("units", _UNITS)
        transforms = record.get("maps", TRANSFORM)
        arrays = record.arrays
        precision = arrays["precision"]
        return cls(
            schema=schema,
            coordinates=Coordinates(np.flatnonzero(schema.numeric), units, transforms),
            precision=precision,
            level_shares=record.get_list("level_shares"),
            informatively_missing=arrays.get("telling", np.empty(0, int)),
            absent_shares=arrays.get("absent", np.empty(0)),
            related=arrays.get("related", 1 + np.arange(len(precision))),
            related_precision=arrays.get("joint", precision),
            has_lone_row=record.values.get("has_lone_row", False),
        )

    def disclosure(self) -> str | None:
        """Say what the saved model of the features would tell of a single row, if anything."""
        if not self.has_lone_row:
            return None
        return (
            "the numeric columns of few values are about as many as the rows, so that they single "
            "most rows out, and their covariance holds those. Name them in categorical="
        )


def missing_patterns(missing: BoolArray) -> Iterator[tuple[BoolArray, IntArray]]:
    """Group the incomplete rows by what they lack. Give each pattern, and the rows that have it."""
    incomplete = np.flatnonzero(missing.any(axis=1))
    for group in group_positions(patterns(missing[incomplete])):
        places = incomplete[group]
        yield missing[places[0]], places


@cache
def _even_points(width: int) -> FloatArray:
    """Give quasi-random points (imputation, width), evenly spaced within (0, 1) on each axis."""
    points = scipy.stats.qmc.Sobol(width, rng=0).random(IMPUTATIONS)
    ranks = points.argsort(axis=0).argsort(axis=0)
    return (ranks + 0.5) / IMPUTATIONS


def _level_shares(training: Training) -> tuple[FloatArray, ...]:
    """Give the weighted shares of each categorical feature's levels."""
    rows = training.rows
    weights = training.counts
    shares = []
    for codes, levels in zip(rows.values.T, rows.schema.feature_levels, strict=True):
        if levels is not None:
            is_observed = ~np.isnan(codes)
            counts = totals(codes[is_observed].astype(int), weights[is_observed], len(levels))
            shares.append(counts / counts.sum())
    return tuple(shares)


def _level_residuals(shares: FloatArray, variances: FloatArray, uniform: FloatArray) -> FloatArray:
    """Draw a missing level by the `shares`, and give its centred indicators (draw, level).

    They are shrunk to the variance that the row's other terms leave unexplained. `variances` has
    that for each indicator, and is empty for a column that is not among the related terms.
    """
    levels = np.searchsorted(np.cumsum(shares)[:-1], uniform, "right")
    indicators = levels[:, None] == np.arange(len(shares))
    unexplained = 1.0
    if len(variances):
        total_variance = 1 - shares @ shares
        unexplained = min(variances.sum() / total_variance, 1)
    return (indicators - shares) * np.sqrt(unexplained)


def _joint_normal(numbers: FloatArray, training: Training) -> tuple[Units, FloatArray, bool]:
    """Fit one normal distribution to the columns, with a covariance shrunk as a shared one is.

    Give the columns' units, their covariance in those, and whether that gives a row away. Values
    may be missing more often in one class, so EM sees the labels as further columns.
    """
    width = numbers.shape[1]
    if not width:
        return Units(np.empty(0), np.empty(0)), np.empty((0, 0)), False
    if np.isnan(numbers).any():
        numbers = np.c_[numbers, _label_indicators(training)]

    one_class = np.zeros(len(numbers), int)
    statistics = Statistics.of(STRUCTURES["shared"], 1, numbers, one_class, False, training.mass)
    rows = WeightedRows(numbers, one_class, training.counts)
    watchlist = Watchlist.of(statistics, rows, np.array(extremes(numbers)[:2]))
    if watchlist.can_hide:
        statistics = watchlist.hidden
    has_lone_row = width > 1 and watchlist.has_lone_rows and not watchlist.can_hide

    units = Spread.of(statistics.by_feature).units()
    moments = completed_moments(statistics, units, ridge=1.0)
    assert moments is not None
    prior_strength = learn_covariances(None, None, moments).average.strength[0]
    scatter = moments.scatter[0, 0, :width, :width] + prior_strength * np.eye(width)
    covariance = scatter / (moments.dof.item() + prior_strength)
    center = units.user_mean(moments.mean).ravel()
    return Units(center[:width], units.scale[:width]), covariance, has_lone_row


def _label_indicators(training: Training) -> BoolArray:
    """Give a 0/1 (obs, label) for each class but the largest, within the limits on levels."""
    class_rows = training.class_rows
    labels = np.argsort(-class_rows, kind="stable")[1 : 1 + _MOST_LEVELS]
    labels = labels[class_rows[labels] >= _FEWEST_ROWS]
    return training.codes[:, None] == labels

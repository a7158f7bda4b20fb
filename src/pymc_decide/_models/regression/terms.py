"""Rows as the terms of a regression, and the model of those that are missing."""

from collections.abc import Iterator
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
from pymc_decide._fitting.posterior import level_names
from pymc_decide._fitting.sufficient import Spread
from pymc_decide._prediction.draws import group_positions, patterns
from pymc_decide._saving.record import TRANSFORM, Layout, Record
from pymc_decide._statistics.covariance_prior import learn_covariances
from pymc_decide._statistics.missing_values import Statistics, whole_moments
from pymc_decide._statistics.moments import STRUCTURES
from pymc_decide._statistics.normal_scores import Coordinates, NormalScores, Units
from pymc_decide._types import BoolArray, FloatArray, IntArray

_UNITS: Layout = Units, ("center", "scale")
_FURTHEST = 1e100
#: Of each level of a column, for it to inform missing values. A saved covariance would tell the
#: numbers of a rarer level's rows.
_FEWEST_ROWS = 5
_MOST_LEVELS = 40  #: of all such columns together, since EM's cost grows with the square
#: Quasi-random imputations of each pattern of missing values. With a power of 2, each missing
#: value's are evenly spread.
IMPUTATIONS = 64
_RIDGE = 1e-6  #: a column's indicators add up to 0, so their covariance has no inverse without it


@dataclass(frozen=True)
class Terms:
    """The constant, each numeric feature in standard units, and a centred 0/1 for each level.

    Missing terms are linear in the row's other numbers and levels. That does not look at the label,
    so the same model serves new rows. Last comes a standardised 0/1 for each column whose absence
    depends on the label.
    """

    schema: Schema
    coordinates: Coordinates
    precision: FloatArray  #: of the numeric terms
    shares: tuple[FloatArray, ...]  #: of each categorical feature's levels
    telling: IntArray  #: the features whose absence is a term
    absent: FloatArray  #: the share of rows that lack each of those
    #: The numeric terms and those of the columns of few levels, and their precision.
    related: IntArray
    joint: FloatArray
    has_lone_row: bool  #: `precision` gives a training row away
    left_out: BoolArray | None = None  #: the features in which a NaN is no absence, but unknown
    #: Whether numbers that are left out are imputed. If not, Bayes' rule takes them out.
    imputes_unknown: bool = False

    @classmethod
    def learn(cls, training: Training, gaussianize: bool, telling: list[int]) -> "Terms":
        values, schema, weights = training.rows.values, training.rows.schema, training.counts
        numbers, transforms, shares = values[:, schema.numeric], None, []
        if gaussianize and numbers.size:
            transforms = NormalScores.learn(numbers, weights)
            numbers = transforms.forward(numbers)
        for column, levels in zip(values.T, schema.feature_levels, strict=True):
            if levels is not None:
                seen = ~np.isnan(column)
                counts = totals(column[seen].astype(int), weights[seen], len(levels))
                shares.append(counts / counts.sum())
        units, covariance, has_lone_row = _joint_normal(numbers, training)
        coordinates = Coordinates(np.flatnonzero(schema.numeric), units, transforms)
        absent = weights @ np.isnan(values[:, telling]) / weights.sum()
        precision = np.linalg.inv(covariance)
        terms = cls(
            schema=schema,
            coordinates=coordinates,
            precision=precision,
            shares=tuple(shares),
            telling=np.array(telling, int),
            absent=absent,
            related=1 + np.arange(len(covariance)),
            joint=precision,
            has_lone_row=has_lone_row,
        )
        return terms._with_levels(training)

    def _with_levels(self, training: Training) -> "Terms":
        """With the categorical columns that can inform missing values, the smallest first."""
        rows, chosen = training.rows.values, list[IntArray]()
        seen = training.counts @ ~np.isnan(rows[:, ~self.schema.numeric])
        for j in np.argsort([len(one) for one in self.shares], kind="stable"):
            shares, own = self.shares[j], np.arange(self.edges[j], self.edges[j + 1])
            fits = sum(map(len, chosen)) + len(own) <= _MOST_LEVELS
            if fits and seen[j] * shares[shares > 0].min() >= _FEWEST_ROWS and shares.max() < 1:
                chosen.append(own[shares > 0])
        if not chosen or len(chosen) + len(self.related) < 2:
            return self
        # A column's last term is minus the sum of its others.
        related = np.concatenate([self.related, *chosen])
        free = np.concatenate([self.related, *(own[:-1] for own in chosen)])
        to_all = 1.0 * (related[:, None] == free)
        for own in chosen:
            to_all[np.ix_(related == own[-1], np.isin(free, own))] = -1
        terms = np.where(self._unknown_terms(rows), np.nan, self._known(rows))
        units, covariance, has_lone_row = _joint_normal(terms[:, free], training)
        if has_lone_row:  # so few rows show little of how the levels go together in any case
            return self
        covariance = (to_all * units.scale) @ covariance @ (to_all * units.scale).T
        joint = np.linalg.inv(covariance + _RIDGE * np.diag(np.diag(covariance)))
        return replace(self, related=related, joint=joint)

    @cached_property
    def edges(self) -> IntArray:
        """Where the terms of each categorical feature start, and where the last ones end."""
        return 1 + np.cumsum([len(self.precision), *map(len, self.shares)])

    @property
    def width(self) -> int:
        return int(self.edges[-1]) + len(self.telling)

    @property
    def names(self) -> list[str]:
        """Of all but the constant."""
        numeric = self.schema.features[self.schema.numeric].tolist()
        absent = [f"{name} is missing" for name in self.schema.features[self.telling].tolist()]
        return [*map(str, numeric), *level_names(self.schema), *absent]

    @cached_property
    def owners(self) -> IntArray:
        """(term,): the place of each one's column among `column_names`; -1 for the constant."""
        numeric, n_features = self.schema.numeric, len(self.schema.features)
        levels = np.repeat(np.flatnonzero(~numeric), np.diff(self.edges))
        return np.r_[-1, np.flatnonzero(numeric), levels, n_features + np.arange(len(self.telling))]

    @property
    def column_names(self) -> list[str]:
        """The features, and then the absences that are terms."""
        return [*map(str, self.schema.features.tolist()), *self.names[self.edges[-1] - 1 :]]

    def feature_named(self, name: Any, owner: str) -> int | None:
        """Its place among the features; None for a column that the model leaves out."""
        if (at := find(name, places_of(self.schema.names))) is None:
            raise ValueError(
                f"{owner} names the column {name!r}, which X lacks. Its columns are "
                f"{quote(self.schema.names)}."
            )
        return int(self.schema.used[:at].sum()) if self.schema.used[at] else None

    def first(self, feature: int) -> int:
        """Give the code of the level that a feature's other levels are set against."""
        return int(self.schema.level_order(feature)[0])

    def level_named(self, feature: int, name: Any, owner: str) -> int:
        levels = self.schema.feature_levels[feature]
        assert levels is not None
        if (at := find_level(name, levels, plain(self.schema.features[feature]))) is None:
            raise ValueError(
                f"{owner} names the level {name!r}, which the column "
                f"{quote(self.schema.features[[feature]])} lacks. Its levels are {quote(levels)}."
            )
        return at

    def design(self, rows: FloatArray) -> FloatArray:
        """(obs, term), with each missing value at its expectation."""
        result, (related, joint) = self._known(rows), self._relations
        if self.schema.unknown(rows).any():
            for hidden, places in incomplete(self._unknown_terms(rows)[:, related]):
                own, at = joint[hidden], places[:, None]
                known = own @ result[at, related].T  # the hidden terms are still 0
                result[at, related[hidden]] = -np.linalg.solve(own[:, hidden], known).T
        return result

    def _known(self, rows: FloatArray) -> FloatArray:
        """(obs, term), with 0 for what is missing."""
        result, width = np.zeros((len(rows), self.width)), len(self.precision)
        result[:, 0] = 1
        terms = (np.isnan(rows[:, self.telling]) - self.absent) / self._absent_scale
        result[:, self.edges[-1] :] = np.where(
            np.isnan(rows[:, self.telling]) & ~self.absences(rows), 0, terms
        )
        if width:
            numbers = np.clip(self.coordinates.standard(rows), -_FURTHEST, _FURTHEST)
            result[:, 1 : 1 + width] = np.nan_to_num(numbers)
        columns = rows[:, ~self.schema.numeric].T
        for start, codes, shares in zip(self.edges, columns, self.shares, strict=False):
            seen = np.flatnonzero(codes >= 0)
            result[seen, start : start + len(shares)] = -shares
            result[seen, start + codes[seen].astype(int)] += 1
        return result

    def _unknown_terms(self, rows: FloatArray) -> BoolArray:
        result = np.zeros((len(rows), self.width), bool)
        own = slice(1, self.edges[-1])
        result[:, own] = self.schema.unknown(rows)[:, self.owners[own]]
        return result

    @property
    def _relations(self) -> tuple[IntArray, FloatArray]:
        """The tools that leave features out take the levels to be independent of all else."""
        if self.left_out is None:
            return self.related, self.joint
        return np.arange(1, self.edges[0]), self.precision

    def imputations(self, rows: FloatArray) -> Iterator[tuple[IntArray, IntArray, FloatArray]]:
        """As `residuals`, at fixed points that stand for the whole distribution."""
        if self.schema.unknown(rows).any():
            for places, hidden, values in self.residuals(rows, *self._even_variates):
                yield places, hidden, values - values.mean(axis=0)

    @cached_property
    def _even_variates(self) -> tuple[FloatArray, FloatArray]:
        numeric = self.schema.numeric
        points = _even_points(len(numeric))
        normal = scipy.special.ndtri(points[:, numeric])
        return normal / normal.std(axis=0), points[:, ~numeric]

    def residuals(
        self, rows: FloatArray, normal: FloatArray, uniform: FloatArray
    ) -> Iterator[tuple[IntArray, IntArray, FloatArray]]:
        """For each pattern of missing values: its rows, the terms that it hides, and draws of those
        around their expectation (draw, term). The variates are (draw, numeric) and (draw,
        categorical)."""
        numeric, (related, joint) = self.schema.numeric, self._relations
        unknown = self.schema.unknown(rows)
        if self.left_out is not None and not self.imputes_unknown:
            unknown[:, numeric] &= ~self.unknown_numbers(rows)
        for missing, places in incomplete(unknown):
            hidden, own = np.flatnonzero(missing[numeric]), missing[self.owners[related]]
            covariance = np.linalg.inv(joint[own][:, own])
            root = np.linalg.cholesky(covariance[: len(hidden), : len(hidden)])
            terms, parts = [1 + hidden], [normal[:, hidden] @ root.T]
            for j in np.flatnonzero(missing[~numeric]):
                shares = self.shares[j]
                levels = np.searchsorted(np.cumsum(shares)[:-1], uniform[:, j], "right")
                terms.append(np.arange(self.edges[j], self.edges[j + 1]))
                left = np.diag(covariance)[np.isin(related[own], terms[-1])]
                unexplained = min(left.sum() / (1 - shares @ shares), 1) if len(left) else 1
                indicators = levels[:, None] == np.arange(len(shares))
                parts.append((indicators - shares) * np.sqrt(unexplained))
            yield places, np.concatenate(terms), np.hstack(parts)

    def unknown_numbers(self, rows: FloatArray) -> BoolArray:
        """(obs, numeric): the missing ones whose absence is no evidence."""
        unknown = np.isnan(rows)
        unknown[:, self.telling] &= ~self.absences(rows)
        return unknown[:, self.schema.numeric]

    def absences(self, rows: FloatArray) -> BoolArray:
        """(obs, telling): those that are evidence."""
        missing = np.isnan(rows[:, self.telling])
        return missing if self.left_out is None else missing & ~self.left_out[self.telling]

    def typicality(self, rows: FloatArray, n_rows: float) -> FloatArray:
        """(obs,): the chance of numbers further out, under one Student-t for all `n_rows` rows."""
        result = np.ones(len(rows))
        if not len(self.precision):
            return result
        # At its expectation given the other numbers, a missing one adds nothing.
        alone = replace(self, related=np.arange(1, self.edges[0]), joint=self.precision)
        numbers = alone.design(rows)[:, 1 : self.edges[0]]
        squares = np.einsum("nd,nd->n", numbers @ self.precision, numbers)
        width = (~np.isnan(rows[:, self.schema.numeric])).sum(axis=1)
        seen = width > 0
        result[seen] = scipy.special.fdtrc(
            width[seen], n_rows, squares[seen] / width[seen] / (1 + 1 / n_rows)
        )
        return result

    @property
    def to_user(self) -> FloatArray:
        """(term, term): turns coefficients into those of the features as they were given."""
        units = self.coordinates.units
        scale = np.r_[1, units.scale, np.ones(self.edges[-1] - self.edges[0]), self._absent_scale]
        matrix = np.diag(1 / scale)
        matrix[0] -= np.r_[0, units.center, *self.shares, self.absent] / scale
        return matrix

    @property
    def _absent_scale(self) -> FloatArray:
        return np.sqrt(self.absent * (1 - self.absent))

    def add_to(self, record: Record) -> None:
        record.put_schema(self.schema)
        record.put("units", self.coordinates.units, _UNITS)
        record.put("maps", self.coordinates.transforms, TRANSFORM)
        record.put_list("level_shares", self.shares)
        record.arrays["precision"] = self.precision
        record.values["has_lone_row"] = self.has_lone_row
        if len(self.related) > len(self.precision):
            record.arrays.update(related=self.related, joint=self.joint)
        if len(self.telling):
            record.arrays.update(telling=self.telling, absent=self.absent)

    @classmethod
    def read(cls, record: Record) -> "Terms":
        schema = record.get_schema()
        units = record.get("units", _UNITS)
        transforms = record.get("maps", TRANSFORM)
        coordinates = Coordinates(np.flatnonzero(schema.numeric), units, transforms)
        arrays, shares = record.arrays, record.get_list("level_shares")
        precision = arrays["precision"]
        return cls(
            schema=schema,
            coordinates=coordinates,
            precision=precision,
            shares=shares,
            telling=arrays.get("telling", np.empty(0, int)),
            absent=arrays.get("absent", np.empty(0)),
            related=arrays.get("related", 1 + np.arange(len(precision))),
            joint=arrays.get("joint", precision),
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


@cache
def _even_points(width: int) -> FloatArray:
    """(imputation, width), within (0, 1)."""
    points = scipy.stats.qmc.Sobol(width, rng=0).random(IMPUTATIONS)
    return (points.argsort(axis=0).argsort(axis=0) + 0.5) / IMPUTATIONS


def incomplete(missing: BoolArray) -> Iterator[tuple[BoolArray, IntArray]]:
    holed = np.flatnonzero(missing.any(axis=1))
    for group in group_positions(patterns(missing[holed])):
        yield missing[holed[group[0]]], holed[group]


def _joint_normal(numbers: FloatArray, training: Training) -> tuple[Units, FloatArray, bool]:
    """Give the columns' units; in those, their covariance, shrunk as a shared one is; and whether
    that gives a row away.

    Values may be missing more often in one class, so EM sees the labels as further columns.
    """
    if not (width := numbers.shape[1]):
        return Units(np.empty(0), np.empty(0)), np.empty((0, 0)), False
    if np.isnan(numbers).any():
        sizes = training.class_rows
        others = np.argsort(-sizes, kind="stable")[1 : 1 + _MOST_LEVELS]
        numbers = np.c_[numbers, training.codes[:, None] == others[sizes[others] >= _FEWEST_ROWS]]
    codes = np.zeros(len(numbers), int)
    statistics = Statistics.of(STRUCTURES["shared"], 1, numbers, codes, False, training.mass)
    rows = WeightedRows(numbers, codes, training.counts)
    watchlist = Watchlist.of(statistics, rows, np.array(extremes(numbers)[:2]))
    if watchlist.can_hide:
        statistics = watchlist.hidden
    units = Spread.of(statistics.by_feature).units()
    moments = whole_moments(statistics, units, ridge=1.0)
    assert moments is not None
    strength = learn_covariances(None, None, moments).average.strength[0]
    scatter = moments.scatter[0, 0, :width, :width] + strength * np.eye(width)
    center = units.user_mean(moments.mean).ravel()
    return (
        Units(center[:width], units.scale[:width]),
        scatter / (moments.dof.item() + strength),
        width > 1 and watchlist.has_lone_rows and not watchlist.can_hide,
    )

"""Leave features out of any classifier, by filling them in from background rows.

A missing feature is drawn given the known ones, as Aas, Jullum and Løland (2021) urge for Shapley
values. Each background row lends its own values, shifted by their regression on what is known, and
counts by how well its class and the levels that it lends agree with the case.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.rows import Schema
from pymc_decide._data.training import sampled_rows
from pymc_decide._fitting.features import FeatureModel, indicators
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._prediction.draws import (
    Scorer,
    WeightedDraws,
    group_positions,
    log_probability,
    patterns,
)
from pymc_decide._statistics.normal_scores import Coordinates, Units
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

#: Rows that lend their values, and draws that classify each result. Their product is the cost.
DONORS, _DRAWS = 128, 200
_FEWEST_ROWS = 10
_LEVEL_PRIOR = 0.5  #: Jeffreys'


@dataclass(frozen=True)
class WithBackground(Posterior):
    labels: Array
    schema: Schema
    prevalence: Prevalence
    seed: int
    whole: Posterior
    features: FeatureModel
    donors: FloatArray  #: (donor, feature)
    shares: FloatArray  #: (label, donor): each one's share of each class
    takes_missing: BoolArray  #: the features in which the model has its own way with a NaN
    left_out: BoolArray | None = None
    typicality = None

    @classmethod
    def of(cls, whole: Posterior, rows: FloatArray) -> "WithBackground":
        """The rows have no labels, so each belongs to every class by its probability."""
        if len(rows) < _FEWEST_ROWS or np.isnan(rows).all(axis=0).any():
            raise ValueError(
                f"background needs at least {_FEWEST_ROWS} rows and some values of every feature, "
                "to show how the features are distributed."
            )
        rows = rows[sampled_rows(len(rows))]
        scorer = whole.thinned(_DRAWS).scorer()
        try:
            membership = np.exp(log_probability(scorer, rows)) + 1e-12
        except ValueError as error:
            raise ValueError(f"The model must be able to classify background. {error}") from error
        # Evenly spaced in the order of their probabilities, so that they are like all the rows.
        order = np.lexsort([*rows.T, membership.max(axis=1), membership.argmax(axis=1)])
        size = min(DONORS, len(rows))
        chosen = order[((np.arange(size) + 0.5) * len(rows) / size).astype(int)]
        shares = (membership[chosen] / membership[chosen].sum(axis=0)).T
        features = _fit_features(whole.schema, rows, membership)
        own = whole.labels, whole.schema, whole.prevalence, whole.seed
        return cls(*own, whole, features, rows[chosen], shares, _takes_missing(scorer, rows[0]))

    @property
    def unknown_prevalence(self) -> str | None:
        return self.whole.unknown_prevalence

    def feature_model(self) -> FeatureModel:
        return self.features

    def leaving_out(self, features: BoolArray) -> Posterior:
        features = features | ~self.takes_missing
        return replace(self, left_out=features) if features.any() else self.whole

    def informative_absences(self) -> BoolArray:
        return self.takes_missing

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        if self.left_out is None:
            return self.whole.scorer(prevalence)
        return _Imputing(self, prevalence or replace(self.prevalence, samples=None), self.seed)

    def own_actions(self, rows: FloatArray) -> IntArray | None:
        return self.whole.own_actions(rows) if self.left_out is None else None

    @cached_property
    def inner(self) -> Scorer:
        return self.whole.thinned(_DRAWS).scorer()

    @property
    def n_draws(self) -> int:
        return self.inner.n_draws

    @property
    def floats_per_row(self) -> int:
        return len(self.donors) * self.inner.floats_per_row

    def log_density(
        self, rows: FloatArray, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        joint = np.empty((len(rows), len(self.labels), self.n_draws))
        for places, filled, weights in self.imputed(rows):
            probability, draw_weights = self.inner.case_draws(filled)
            each = (probability * draw_weights[:, None]).reshape(*weights.shape, *joint.shape[1:])
            joint[places] = np.einsum("nm,nmks->nks", weights, each)
        specific = log(joint if draws is None else joint[..., draws])
        return specific - np.log(self.prevalence.mean)[:, None], np.zeros(specific.shape[::2])

    def imputed(self, rows: FloatArray) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
        """For each pattern: its places, a copy of each row for each donor, and their weights."""
        unknown = self.schema.unknown(rows)
        for places in group_positions(patterns(np.c_[unknown, np.isnan(rows)])):
            own = rows[places]
            if (hidden := np.isnan(own[0]) & self.left_out).any():
                filled, weights = self._filled(own, hidden)
                yield places, filled.reshape(-1, rows.shape[1]), weights
            else:
                yield places, own, np.ones((len(own), 1))

    def _filled(self, rows: FloatArray, hidden: BoolArray) -> tuple[FloatArray, FloatArray]:
        """(obs, donor, feature), and the weights (obs, donor)."""
        features, columns = self.features, self.features.coordinates.columns
        filled = np.where(hidden, self.donors, rows[:, None])
        points = features.points(filled.reshape(-1, rows.shape[1])).reshape(*filled.shape[:2], -1)
        lent, wanted = features.points(self.donors), np.flatnonzero(hidden[columns])
        # The numbers that are known, and the levels that are known or lent.
        given = np.setdiff1d(np.flatnonzero(~np.isnan(points[0]).all(axis=0)), wanted)
        apart = np.nan_to_num(points[..., given] - lent[:, given])
        shifted = lent[:, wanted] + apart @ features.slopes(given, wanted)[0]
        for values, j in zip(np.moveaxis(shifted, 2, 0), wanted.tolist(), strict=True):
            known = features.in_user_units(values, j)
            filled[..., columns[j]] = np.where(np.isnan(values), np.nan, known)
        logs = features.log_density_of_numbers(points, given) + log(
            self.shares.T * self.prevalence.mean
        )
        for codes, shares in zip(rows[:, ~self.schema.numeric].T, features.levels, strict=True):
            logs[codes >= 0] += np.log(shares.T[codes[codes >= 0].astype(int), None])
        return filled, softmax(logs, axis=(1, 2)).sum(axis=2)


@dataclass
class _Imputing(WeightedDraws):
    """Probabilities need no draws of each case, which for some models are slow and inexact."""

    densities: WithBackground

    def integrate(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        model = self.densities
        mean = np.empty((len(rows), len(model.labels)))
        for places, filled, weights in model.imputed(rows):
            scorer = model.inner if weights.shape[1] > 1 else model.whole.scorer()
            each = np.exp(log_probability(scorer, filled)).reshape(*weights.shape, -1)
            mean[places] = np.einsum("nm,nmk->nk", weights, each)
        return log(mean / model.prevalence.mean), np.full(len(rows), float(self.n_draws))


def _takes_missing(scorer: Scorer, row: FloatArray) -> BoolArray:
    def takes(holed: FloatArray) -> bool:
        try:
            return bool(np.isfinite(log_probability(scorer, holed[None])).any())
        except (TypeError, ValueError):
            return False

    return np.array([takes(one) for one in np.where(np.eye(len(row)), np.nan, row)])


def _fit_features(schema: Schema, rows: FloatArray, membership: FloatArray) -> FeatureModel:
    """Classes with one covariance. Its correlations are shrunk by one row for each feature."""
    numbers, weights = rows[:, schema.numeric], membership / membership.sum(axis=0)
    scale = np.nanstd(numbers, axis=0)
    units = Units(np.nanmean(numbers, axis=0), np.where(scale > 0, scale, 1))
    points = np.c_[units.rows(numbers), indicators(schema, rows)]
    points = np.nan_to_num(points) + np.isnan(points) * np.nanmean(points, axis=0)
    mean, (n_rows, width) = weights.T @ points, points.shape
    within = points.T @ points - (mean.T * membership.sum(axis=0)) @ mean
    cov = (within + np.diag(np.diag(within) * width / n_rows + 1e-6)) / (n_rows + width)
    levels = []
    for codes, known in zip(rows.T, schema.feature_levels, strict=True):
        if known is not None:
            counts = membership.T @ (codes[:, None] == np.arange(len(known))) + _LEVEL_PRIOR
            levels.append(counts / counts.sum(axis=1, keepdims=True))
    coordinates = Coordinates(np.flatnonzero(schema.numeric), units)
    support = tuple(np.unique(column[~np.isnan(column)]) for column in numbers.T)
    return FeatureModel(schema, coordinates, mean, cov[None], tuple(levels), support=support)

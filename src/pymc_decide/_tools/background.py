"""Leave features out of any classifier, by filling them in from background rows.

A missing feature is drawn given the known ones, as Aas, Jullum and Løland (2021) urge for Shapley
values. Each background row, or *donor*, lends its values, shifted by their regression on what is
known, and counts by how well its class and the levels that it lends agree with the case.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from pymc_decide._data.arguments import Estimator, TableLike
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.rows import Schema, read_rows_for
from pymc_decide._data.training import sampled_rows
from pymc_decide._fitting.features import FeatureModel, indicators
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._models.base import Model
from pymc_decide._models.outside.adapter import posterior_of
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
_MOST_DONORS = 128
_MOST_DRAWS = 200
_FEWEST_ROWS = 10
_LEVEL_PRIOR = 0.5  #: Jeffreys'
_LEAST_MEMBERSHIP = 1e-12  #: so that no class is left without rows
_RIDGE = 1e-6  #: so that the covariance has an inverse even with a constant column


def with_background(
    model: Model | Estimator, background: TableLike | None, *tables: TableLike
) -> Posterior:
    """Give any fitted classifier's posterior, which with `background` can leave features out.

    The `tables` are those that it is to classify.
    """
    if background is None:
        return posterior_of(model)
    posterior = posterior_of(model, background, *tables)
    rows = read_rows_for(background, posterior.schema).in_memory()
    return WithBackground.of(posterior, rows.values)


@dataclass(frozen=True)
class WithBackground(Posterior):
    """A classifier that averages its probabilities over donors' values for what is left out."""

    labels: Array
    schema: Schema
    prevalence: Prevalence
    seed: int
    wrapped: Posterior  #: the classifier itself
    features: FeatureModel
    donors: FloatArray  #: (donor, feature)
    donor_shares: FloatArray  #: (label, donor): each donor's share of each class
    takes_missing: BoolArray  #: the features in which the classifier has a way with a NaN
    left_out: BoolArray | None = None  #: the features in which a NaN is filled in
    typicality = None

    @classmethod
    def of(cls, posterior: Posterior, rows: FloatArray) -> "WithBackground":
        """Choose donors among the background rows, and learn how the features go together.

        The rows have no labels, so each belongs to every class by its probability.
        """
        if len(rows) < _FEWEST_ROWS or np.isnan(rows).all(axis=0).any():
            raise ValueError(
                f"background needs at least {_FEWEST_ROWS} rows and some values of every feature, "
                "to show how the features are distributed."
            )
        rows = rows[sampled_rows(len(rows))]
        scorer = posterior.thinned(_MOST_DRAWS).scorer()
        try:
            membership = np.exp(log_probability(scorer, rows)) + _LEAST_MEMBERSHIP
        except ValueError as error:
            raise ValueError(f"The model must be able to classify background. {error}") from error

        chosen = _choose_donors(rows, membership)
        return cls(
            labels=posterior.labels,
            schema=posterior.schema,
            prevalence=posterior.prevalence,
            seed=posterior.seed,
            wrapped=posterior,
            features=_fit_features(posterior.schema, rows, membership),
            donors=rows[chosen],
            donor_shares=(membership[chosen] / membership[chosen].sum(axis=0)).T,
            takes_missing=_takes_missing(scorer, rows[0]),
        )

    @property
    def unknown_prevalence(self) -> str | None:
        return self.wrapped.unknown_prevalence

    def feature_model(self) -> FeatureModel:
        return self.features

    def leaving_out(self, features: BoolArray) -> Posterior:
        """Fill in these features, and any in which the classifier cannot take a NaN."""
        left_out = features | ~self.takes_missing
        if not left_out.any():
            return self.wrapped
        return replace(self, left_out=left_out)

    def informative_absences(self) -> BoolArray:
        return self.takes_missing

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        if self.left_out is None:
            return self.wrapped.scorer(prevalence)
        if prevalence is None:
            prevalence = replace(self.prevalence, samples=None)
        return _DonorScorer(self, prevalence, self.seed)

    def preset_actions(self, rows: FloatArray) -> IntArray | None:
        if self.left_out is not None:
            return None
        return self.wrapped.preset_actions(rows)

    @cached_property
    def thinned_scorer(self) -> Scorer:
        """The classifier with few draws, which classifies the filled rows."""
        return self.wrapped.thinned(_MOST_DRAWS).scorer()

    @property
    def n_draws(self) -> int:
        return self.thinned_scorer.n_draws

    @property
    def floats_per_row(self) -> int:
        return len(self.donors) * self.thinned_scorer.floats_per_row

    def log_density(
        self, rows: FloatArray, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Give log p(x | label) up to a constant for each row (obs, label, draw).

        The second array (obs, draw) is the term that labels share, which is 0 here.
        """
        joint = np.empty((len(rows), len(self.labels), self.n_draws))
        for positions, filled, donor_weights in self.imputed(rows):
            probability, draw_weights = self.thinned_scorer.case_draws(filled)
            weighted = probability * draw_weights[:, None]
            by_donor = weighted.reshape(*donor_weights.shape, *joint.shape[1:])
            joint[positions] = np.einsum("nm,nmks->nks", donor_weights, by_donor)
        if draws is not None:
            joint = joint[..., draws]
        log_likelihood = log(joint) - np.log(self.prevalence.mean)[:, None]
        return log_likelihood, np.zeros((len(rows), joint.shape[2]))

    def imputed(self, rows: FloatArray) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
        """Fill in the rows, one pattern of missing values at a time.

        For each pattern, yield its rows' positions, a copy of each row for each donor
        (obs * donor, feature), and the copies' weights (obs, donor). A row with nothing to fill in
        is its only copy.
        """
        unknown = self.schema.unknown(rows)
        for positions in group_positions(patterns(np.c_[unknown, np.isnan(rows)])):
            alike = rows[positions]
            hidden = np.isnan(alike[0]) & self.left_out
            if hidden.any():
                filled, weights = self._fill(alike, hidden)
                yield positions, filled.reshape(-1, rows.shape[1]), weights
            else:
                yield positions, alike, np.ones((len(alike), 1))

    def _fill(self, rows: FloatArray, hidden: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Give the rows with each donor's `hidden` features, and the donors' weights.

        The shapes are (obs, donor, feature) and (obs, donor).
        """
        features = self.features
        numeric_columns = features.coordinates.columns
        filled = np.where(hidden, self.donors, rows[:, None])
        points = features.points(filled.reshape(-1, rows.shape[1]))
        points = points.reshape(*filled.shape[:2], -1)
        donor_points = features.points(self.donors)

        # The predictors are the numbers that are known, and the levels that are known or lent.
        hidden_numbers = np.flatnonzero(hidden[numeric_columns])
        has_values = ~np.isnan(points[0]).all(axis=0)
        predictors = np.setdiff1d(np.flatnonzero(has_values), hidden_numbers)
        offsets = np.nan_to_num(points[..., predictors] - donor_points[:, predictors])
        slopes = features.slopes(predictors, hidden_numbers)[0]
        shifted = donor_points[:, hidden_numbers] + offsets @ slopes
        for standard, j in zip(np.moveaxis(shifted, 2, 0), hidden_numbers.tolist(), strict=True):
            values = features.in_user_units(standard, j)
            filled[..., numeric_columns[j]] = np.where(np.isnan(standard), np.nan, values)

        log_weights = features.log_density_of_numbers(points, predictors)  # (obs, donor, label)
        log_weights = log_weights + log(self.donor_shares.T * self.prevalence.mean)
        categorical = rows[:, ~self.schema.numeric]
        for codes, level_shares in zip(categorical.T, features.levels, strict=True):
            is_known = codes >= 0
            log_weights[is_known] += np.log(level_shares.T[codes[is_known].astype(int), None])
        return filled, softmax(log_weights, axis=(1, 2)).sum(axis=2)


@dataclass
class _DonorScorer(WeightedDraws):
    """A scorer that averages the classifier's probabilities over the donors.

    So they need no draws of each case, which for some models are slow and inexact.
    """

    densities: WithBackground

    def integrate(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        model = self.densities
        probability = np.empty((len(rows), len(model.labels)))
        for positions, filled, weights in model.imputed(rows):
            has_donors = weights.shape[1] > 1
            scorer = model.thinned_scorer if has_donors else model.wrapped.scorer()
            by_donor = np.exp(log_probability(scorer, filled)).reshape(*weights.shape, -1)
            probability[positions] = np.einsum("nm,nmk->nk", weights, by_donor)
        log_likelihood = log(probability / model.prevalence.mean)
        return log_likelihood, np.full(len(rows), float(self.n_draws))


def _choose_donors(rows: FloatArray, membership: FloatArray) -> IntArray:
    """Choose rows evenly spaced in the order of their probabilities, to be like all the rows."""
    order = np.lexsort([*rows.T, membership.max(axis=1), membership.argmax(axis=1)])
    n_donors = min(_MOST_DONORS, len(rows))
    ranks = (np.arange(n_donors) + 0.5) * len(rows) / n_donors
    return order[ranks.astype(int)]


def _takes_missing(scorer: Scorer, row: FloatArray) -> BoolArray:
    """Find by trial the features in which the classifier takes a NaN."""

    def can_classify(incomplete_row: FloatArray) -> bool:
        try:
            return bool(np.isfinite(log_probability(scorer, incomplete_row[None])).any())
        except (TypeError, ValueError):
            return False

    incomplete_rows = np.where(np.eye(len(row)), np.nan, row)
    return np.array([can_classify(incomplete_row) for incomplete_row in incomplete_rows])


def _fit_features(schema: Schema, rows: FloatArray, membership: FloatArray) -> FeatureModel:
    """Fit normal classes with one covariance to rows with a `membership` (obs, label).

    The correlations are shrunk by one row for each feature.
    """
    numbers = rows[:, schema.numeric]
    scale = np.nanstd(numbers, axis=0)
    units = Units(np.nanmean(numbers, axis=0), np.where(scale > 0, scale, 1))
    points = np.c_[units.rows(numbers), indicators(schema, rows)]
    # A missing value stands at its column's mean.
    points = np.nan_to_num(points) + np.isnan(points) * np.nanmean(points, axis=0)

    n_rows, n_columns = points.shape
    class_sizes = membership.sum(axis=0)
    mean = (membership / class_sizes).T @ points
    scatter = points.T @ points - (mean.T * class_sizes) @ mean
    prior_scatter = np.diag(np.diag(scatter) * n_columns / n_rows + _RIDGE)
    cov = (scatter + prior_scatter) / (n_rows + n_columns)

    level_shares = []
    for codes, levels in zip(rows.T, schema.feature_levels, strict=True):
        if levels is not None:
            counts = membership.T @ (codes[:, None] == np.arange(len(levels))) + _LEVEL_PRIOR
            level_shares.append(counts / counts.sum(axis=1, keepdims=True))

    return FeatureModel(
        schema=schema,
        coordinates=Coordinates(np.flatnonzero(schema.numeric), units),
        mean=mean,
        cov=cov[None],
        levels=tuple(level_shares),
        support=tuple(np.unique(column[~np.isnan(column)]) for column in numbers.T),
    )

"""Draws of a logistic regression's coefficients, and the probabilities that they give to rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from pymc_decide._fitting.features import FeatureModel
from pymc_decide._models.regression.likelihood import LARGEST_LOG_ODDS
from pymc_decide._models.regression.posterior import LogOddsPosterior, normalised
from pymc_decide._models.regression.terms import missing_patterns
from pymc_decide._results import spread_out
from pymc_decide._runtime import slices
from pymc_decide._statistics.normal_scores import GAUSSIANIZED
from pymc_decide._types import FloatArray, IntArray

_IMPUTATION_STREAM = 3  #: joins the seed, to keep these random numbers apart from all others


@dataclass(frozen=True, kw_only=True)
class Coefficients(LogOddsPosterior):
    """A posterior whose log odds are linear in the terms."""

    def as_linear(self) -> "Coefficients":
        return self

    def thinned(self, most: int) -> "Coefficients":
        kept = spread_out(min(most, self.n_draws), self.n_draws)
        return replace(self, odds=self.odds[kept])

    def feature_model(self) -> FeatureModel:
        """Give the normal classes that have these slopes, and together the features' covariance T.

        With a shared covariance W and centred slopes B, their means are B W. So W solves
        W + W A W = T, where A is the covariance of the slopes over the labels.
        """
        terms = self.terms
        class_shares = self.prevalence.mean
        slopes = np.pad(self.odds.mean(axis=0)[:, terms.numeric], [(1, 0), (0, 0)])
        slopes -= class_shares @ slopes

        # Where T is the identity and A is diagonal, each axis has the quadratic w + a w^2 = 1.
        root = np.linalg.cholesky(np.linalg.inv(terms.precision))
        eigenvalues, axes = np.linalg.eigh(root.T @ (slopes.T * class_shares) @ slopes @ root)
        directions = root @ axes
        within = (directions * 2 / (1 + np.sqrt(1 + 4 * eigenvalues))) @ directions.T

        means = slopes @ within
        level_shares = tuple(shares[None] for shares in terms.level_shares)
        return FeatureModel(self.schema, terms.coordinates, means, within[None], level_shares)

    def log_probability(self, rows: FloatArray, draws: IntArray | None, fill: bool) -> FloatArray:
        """Give log p(label | row) as (obs, label, draw).

        Known coefficients take missing values at their expectation.
        """
        coefficients = self._by_term
        if draws is not None and self.n_draws > 1:
            coefficients = coefficients[..., draws]

        logits: FloatArray = np.zeros((len(rows), len(self.labels), coefficients.shape[2]))
        design = self.terms.design(rows)
        logits[:, 1:] = np.tensordot(design, coefficients, 1)
        if self.terms.left_out is not None:
            logits -= self._log_density_of_unknown(rows, design)[..., None]
        if self.n_draws == 1:
            return normalised(logits)

        is_filled = np.zeros(len(rows), bool)
        if fill:
            is_filled[:] = ~self.terms.absences(rows).any(axis=1)

        filled = np.flatnonzero(is_filled)
        normal, uniform = self._variates
        for places, missing, residuals in self.terms.residuals(rows[filled], normal, uniform):
            shift = np.einsum("st,tks->ks", residuals, coefficients[missing])  # (K - 1, draw)
            logits[filled[places], 1:] += shift
        log_probability = normalised(logits)

        averaged = np.flatnonzero(~is_filled)
        for places, missing, residuals in self.terms.imputations(rows[averaged]):
            shifts = np.tensordot(residuals, coefficients[missing], 1)
            shifts = np.pad(shifts, [(0, 0), (1, 0), (0, 0)])  # (imputation, label, draw)
            pattern_rows = averaged[places]
            log_probability[pattern_rows] = _averaged(log_probability[pattern_rows], shifts)
        return log_probability

    def _log_density_of_unknown(self, rows: FloatArray, design: FloatArray) -> FloatArray:
        """Give the log density (obs, label) of the numbers that stand for unknown ones.

        It is given the other numbers and the label. For any such stand-in u, p(label | known) is
        proportional to p(label | known, u) over this density.
        """
        features = self.feature_model()
        precision = np.linalg.inv(features.cov[0])
        log_density = np.zeros((len(rows), len(self.labels)))
        for is_unknown, places in missing_patterns(self.terms.unknown_numbers(rows)):
            offsets = design[places, None, self.terms.numeric] - features.mean
            pull = offsets @ precision[:, is_unknown]  # (obs, label, unknown number)
            conditional_cov = np.linalg.inv(precision[np.ix_(is_unknown, is_unknown)])
            log_density[places] = -((pull @ conditional_cov) * pull).sum(axis=2) / 2
        return log_density

    def dataset(self) -> xr.Dataset:
        """Give ``intercept`` and ``coef`` along ``sample``, for the features as they were given."""
        odds = self.odds @ self.terms.to_user.T
        attrs = {"against": str(self.labels[0])}
        if self.terms.coordinates.transforms is not None:
            attrs |= GAUSSIANIZED
        variables = {
            "intercept": (("sample", "other_label"), odds[..., 0], attrs),
            "coef": (("sample", "other_label", "feature"), odds[..., 1:], attrs),
        }
        return xr.Dataset(variables, {"other_label": self.labels[1:], "feature": self.terms.names})

    @cached_property
    def _by_term(self) -> FloatArray:
        """The coefficients as (term, K - 1, draw)."""
        return np.ascontiguousarray(self.odds.T)

    @cached_property
    def _variates(self) -> tuple[FloatArray, FloatArray]:
        """Each draw's normal variates for missing numbers, and uniform ones for missing levels."""
        rng = np.random.default_rng([self.seed, _IMPUTATION_STREAM])
        is_numeric = self.schema.numeric
        normal = rng.standard_normal((self.n_draws, is_numeric.sum()))
        uniform = rng.random((self.n_draws, (~is_numeric).sum()))
        return normal, uniform


def _averaged(log_probability: FloatArray, shifts: FloatArray) -> FloatArray:
    """Average probabilities over shifts of their logits, in place.

    `log_probability` is (obs, label, draw), and `shifts` is (imputation, label, draw). A shift
    multiplies each label's probability by a factor, and divides all by their new total.
    """
    factors = np.exp(np.maximum(normalised(shifts), -LARGEST_LOG_ODDS))
    factors = factors.transpose(2, 1, 0).copy()  # (draw, label, imputation)
    for block in slices(len(log_probability), factors[:, 0].size):
        probability = np.exp(log_probability[block]).transpose(2, 0, 1).copy()
        totals = probability @ factors  # (draw, obs, imputation)
        mean_factor = (1 / totals) @ factors.mT / len(shifts)  # (draw, obs, label)
        log_probability[block] += np.log(mean_factor).transpose(1, 2, 0)
    return log_probability

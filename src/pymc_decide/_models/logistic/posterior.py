"""Draws of a regression's coefficients, applied to rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from pymc_decide._fitting.features import FeatureModel
from pymc_decide._models.regression.likelihood import SURE
from pymc_decide._models.regression.model import LogOdds, normalised
from pymc_decide._models.regression.terms import incomplete
from pymc_decide._results import spread_out
from pymc_decide._runtime import slices
from pymc_decide._statistics.normal_scores import GAUSSIANIZED
from pymc_decide._types import FloatArray, IntArray


@dataclass(frozen=True)
class Coefficients(LogOdds):
    """The log odds are linear in the terms."""

    def as_linear(self) -> "Coefficients":
        return self

    def thinned(self, most: int) -> "Coefficients":
        return replace(self, odds=self.odds[spread_out(min(most, self.n_draws), self.n_draws)])

    def feature_model(self) -> FeatureModel:
        """The normal classes that have these slopes, and together the features' covariance T.

        With a shared covariance W and centred slopes B, their means are B W. So W solves
        W + W A W = T, where A is the covariance of the slopes over the labels.
        """
        terms, shares = self.terms, self.prevalence.mean
        slopes = np.pad(self.odds.mean(axis=0)[:, 1 : terms.edges[0]], [(1, 0), (0, 0)])
        slopes -= shares @ slopes
        root = np.linalg.cholesky(np.linalg.inv(terms.precision))
        values, axes = np.linalg.eigh(root.T @ (slopes.T * shares) @ slopes @ root)
        within = (root @ axes * 2 / (1 + np.sqrt(1 + 4 * values))) @ (root @ axes).T
        levels = tuple(one[None] for one in terms.shares)
        return FeatureModel(self.schema, terms.coordinates, slopes @ within, within[None], levels)

    def log_probability(self, rows: FloatArray, draws: IntArray | None, fill: bool) -> FloatArray:
        """Known coefficients take missing values at their expectation."""
        by_term = self._by_term
        if draws is not None and self.n_draws > 1:
            by_term = by_term[..., draws]
        logs: FloatArray = np.zeros((len(rows), len(self.labels), by_term.shape[2]))
        design = self.terms.design(rows)
        logs[:, 1:] = np.tensordot(design, by_term, 1)
        if self.terms.left_out is not None:
            logs -= self._log_density_of_unknown(rows, design)[..., None]
        if self.n_draws == 1:
            return normalised(logs)
        filled = ~self.terms.absences(rows).any(axis=1) & fill
        own, others = np.flatnonzero(filled), np.flatnonzero(~filled)
        for places, hidden, values in self.terms.residuals(rows[own], *self._variates):
            logs[own[places], 1:] += np.einsum("st,tks->ks", values, by_term[hidden])
        logs = normalised(logs)
        for places, hidden, values in self.terms.imputations(rows[others]):
            shifts = np.pad(np.tensordot(values, by_term[hidden], 1), [(0, 0), (1, 0), (0, 0)])
            logs[others[places]] = _averaged(logs[others[places]], shifts)
        return logs

    def _log_density_of_unknown(self, rows: FloatArray, design: FloatArray) -> FloatArray:
        """(obs, label): of the numbers that stand for unknown ones, given the others and the label.

        For any such u, p(label | known) is proportional to p(label | known, u) over this density.
        """
        features, result = self.feature_model(), np.zeros((len(rows), len(self.labels)))
        precision = np.linalg.inv(features.cov[0])
        for hidden, places in incomplete(self.terms.unknown_numbers(rows)):
            offsets = design[places, None, 1 : self.terms.edges[0]] - features.mean
            pulled = offsets @ precision[:, hidden]
            inverse = np.linalg.inv(precision[np.ix_(hidden, hidden)])
            result[places] = -(pulled @ inverse * pulled).sum(axis=2) / 2
        return result

    def dataset(self) -> xr.Dataset:
        """Along ``sample``, for the features as they were given."""
        odds = self.odds @ self.terms.to_user.T
        attrs = {"against": str(self.labels[0])}
        attrs |= {} if self.terms.coordinates.transforms is None else GAUSSIANIZED
        variables = {
            "intercept": (("sample", "other_label"), odds[..., 0], attrs),
            "coef": (("sample", "other_label", "feature"), odds[..., 1:], attrs),
        }
        return xr.Dataset(variables, {"other_label": self.labels[1:], "feature": self.terms.names})

    @cached_property
    def _by_term(self) -> FloatArray:
        return np.ascontiguousarray(self.odds.T)

    @cached_property
    def _variates(self) -> tuple[FloatArray, FloatArray]:
        rng, numeric = np.random.default_rng([self.seed, 3]), self.schema.numeric
        normal = rng.standard_normal((self.n_draws, numeric.sum()))
        return normal, rng.random((self.n_draws, (~numeric).sum()))


def _averaged(logs: FloatArray, shifts: FloatArray) -> FloatArray:
    """Log probabilities (obs, label, draw), averaged over `shifts` (imputation, label, draw)."""
    factors = np.exp(np.maximum(normalised(shifts), -SURE)).transpose(2, 1, 0).copy()
    for block in slices(len(logs), factors[:, 0].size):
        totals = np.exp(logs[block]).transpose(2, 0, 1).copy() @ factors
        logs[block] += np.log((1 / totals) @ factors.mT / len(shifts)).transpose(1, 2, 0)
    return logs

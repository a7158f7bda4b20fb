"""Draws of the coefficients, applied to rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._families.gaussian.blocks import GAUSSIANIZED
from pymc_decide._families.logistic.terms import Terms
from pymc_decide._prediction.scorer import Scorer, WeightedDraws
from pymc_decide._types import Array, FloatArray, IntArray


@dataclass(frozen=True)
class Coefficients:
    """p(label | x) over the training rows' mix of classes is p(x | label) / p(x), and so stands
    in for the class densities. One draw means known values."""

    labels: Array
    terms: Terms
    prevalence: Prevalence
    odds: FloatArray  #: (draw, K - 1, term): of each further label against the first
    seed: int
    n_rows: float  #: in training

    @property
    def schema(self) -> Schema:
        return self.terms.schema

    @property
    def n_draws(self) -> int:
        return len(self.odds)

    @property
    def floats_per_row(self) -> int:
        return max(len(self.labels) * self.n_draws, self.odds.shape[2])

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        return WeightedDraws(self, prevalence or self.prevalence, self.seed)

    def typicality(self, rows: FloatArray) -> FloatArray:
        return self.terms.typicality(rows, self.n_rows)

    def log_density(
        self, rows: FloatArray, draws: IntArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Each draw fills a row's gaps anew. Chosen `draws` serve many rows at once, whose gaps
        must not move together, so there they stay at their expectation."""
        logs = self.log_probability(rows, draws, fill=draws is None and self.n_draws > 1)
        logs -= np.log(self.prevalence.mean)[:, None]
        return logs, np.zeros(logs.shape[::2])

    def log_probability(self, rows: FloatArray, draws: IntArray | None, fill: bool) -> FloatArray:
        """(obs, label, draw)."""
        by_term = self._by_term
        if draws is not None and self.n_draws > 1:
            by_term = by_term[..., draws]
        logs = np.zeros((len(rows), len(self.labels), by_term.shape[2]))
        logs[:, 1:] = np.tensordot(self.terms.design(rows), by_term, 1)
        if fill:
            for places, hidden, values in self.terms.deviations(rows, *self._variates):
                logs[places, 1:] += np.einsum("st,tks->ks", values, by_term[hidden])
        logs -= logs.max(axis=1, keepdims=True)
        logs -= np.log(np.exp(logs).sum(axis=1, keepdims=True))
        return logs

    def dataset(self) -> xr.Dataset:
        """Along ``sample``, for the features as they were given."""
        odds = self.odds @ self.terms.to_user.T
        attrs = {"against": str(self.labels[0])}
        attrs |= {} if self.terms.coordinates.maps is None else GAUSSIANIZED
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

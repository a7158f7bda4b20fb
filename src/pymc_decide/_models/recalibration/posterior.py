"""An old posterior's probabilities, after an adjustment."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Schema
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._models.recalibration.adjustment import Adjustment
from pymc_decide._prediction.draws import Scorer, log_posterior
from pymc_decide._results import spread_out
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Adjusted(Posterior):
    labels: Array
    schema: Schema
    prevalence: Prevalence  #: the mean of its probabilities over the new rows
    seed: int
    old: Posterior
    adjustment: Adjustment

    def scorer(self, prevalence: Prevalence | None = None) -> "AdjustedScorer":
        own = self.prevalence
        return AdjustedScorer(self.old.scorer(), self.adjustment, own.mean, prevalence or own)

    def informative_absences(self) -> BoolArray:
        return self.old.informative_absences()

    def thinned(self, most: int) -> "Adjusted":
        return replace(self, old=self.old.thinned(most), adjustment=self.adjustment.thinned(most))


@dataclass
class AdjustedScorer(Scorer):
    """A probability is the adjusted one of the old model's own, which is what the new rows judged.
    Each draw adjusts one of the old model's draws, whose uncertainty thereby stays."""

    old: Scorer
    adjustment: Adjustment
    shares: FloatArray  #: of the classes, as the adjusted probabilities hold them
    prior: Prevalence

    @property
    def n_parameter_draws(self) -> int:
        return len(self.adjustment.slope)

    @property
    def weighted(self) -> bool:
        return self.old.weighted

    @property
    def least_ess(self) -> float:
        return min(super().least_ess, self.old.least_ess) if self.weighted else super().least_ess

    @property
    def covers(self) -> str:
        exact = "; the old model is taken as exact" if self.old.n_draws == 1 else ""
        return f"{self.old.covers}, and about the adjustment{exact}"

    @property
    def floats_per_row(self) -> int:
        return max(self.old.floats_per_row, 2 * len(self.shares) * self.n_parameter_draws)

    def integrate(self, rows: Array) -> tuple[FloatArray, FloatArray]:
        log_likelihood, ess = self.old.integrate(rows)
        old_logs = log_posterior(log_likelihood, self.old.prior.mean)[..., None]
        adjusted = self.adjustment.apply(old_logs, np.arange(self.n_draws))
        found = logsumexp(adjusted, axis=2) - np.log(self.shares)
        return found, ess if self.weighted else np.full(len(rows), float(self.n_draws))

    def case_draws(self, rows: Array) -> tuple[FloatArray, FloatArray]:
        if self.old.n_draws == 1:
            logs = self._old_logs(rows)
            weights: FloatArray = np.ones((1, 1))
        else:  # a draw's 0 is rounding
            probability, weights = self.old.case_draws(rows)
            logs = np.log(probability + 1e-300)
        own = spread_out(self.n_draws, logs.shape[2])
        logs = self._moved(logs[..., own], np.arange(self.n_draws))
        weights = (weights[:, own] + 1e-300) * np.exp(logsumexp(logs, axis=1))
        return softmax(logs, axis=1), weights / weights.sum(axis=1, keepdims=True)

    def log_joint(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        own = spread_out(self.n_draws, self.old.n_parameter_draws)[draws]
        return self._moved(log_softmax(self.old.log_joint(rows, own), axis=1), draws)

    @property
    def knows_typicality(self) -> bool:
        return self.old.knows_typicality

    def typicality(self, rows: Array) -> FloatArray:
        return self.old.typicality(rows)

    def _old_logs(self, rows: Array) -> FloatArray:
        """(obs, label, 1)."""
        return log_posterior(self.old.integrate(rows)[0], self.old.prior.mean)[..., None]

    def _moved(self, logs: FloatArray, draws: IntArray) -> FloatArray:
        """Adjusted, and then by Bayes' rule to the prevalence, but not normalised."""
        return self.adjustment.apply(logs, draws) + self._log_factors[:, draws]

    @cached_property
    def _log_factors(self) -> FloatArray:
        drawn = self.prior.log_draws(self.n_draws, np.random.default_rng(1))
        return (drawn - np.log(self.shares)).T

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

_TINY = 1e-300  #: keeps a divisor, or the argument of a logarithm, above 0


@dataclass(frozen=True)
class AdjustedPosterior(Posterior):
    """An old posterior, with the adjustment that new rows call for."""

    labels: Array
    schema: Schema
    prevalence: Prevalence  #: the mean of its probabilities over the new rows
    seed: int
    old: Posterior
    adjustment: Adjustment

    @classmethod
    def of(cls, old: Posterior, adjustment: Adjustment, shares: FloatArray) -> "AdjustedPosterior":
        """Adjust the old posterior. `shares` are the class shares that the result holds."""
        return cls(
            labels=old.labels,
            schema=old.schema,
            prevalence=Prevalence(shares),
            seed=old.seed,
            old=old,
            adjustment=adjustment,
        )

    def scorer(self, prevalence: Prevalence | None = None) -> "AdjustedScorer":
        if prevalence is None:
            prevalence = self.prevalence
        return AdjustedScorer(
            old=self.old.scorer(),
            adjustment=self.adjustment,
            shares=self.prevalence.mean,
            prior=prevalence,
        )

    def informative_absences(self) -> BoolArray:
        return self.old.informative_absences()

    def thinned(self, most: int) -> "AdjustedPosterior":
        return replace(self, old=self.old.thinned(most), adjustment=self.adjustment.thinned(most))


@dataclass
class AdjustedScorer(Scorer):
    """The old model's scorer, followed by the adjustment.

    A probability is the adjusted one of the old model's own, which is what the new rows judged.
    Each draw adjusts one of the old model's draws, whose uncertainty thereby stays.
    """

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
        if self.weighted:
            return min(super().least_ess, self.old.least_ess)
        return super().least_ess

    @property
    def covers(self) -> str:
        text = f"{self.old.covers}, and about the adjustment"
        if self.old.n_draws == 1:
            text += "; the old model is taken as exact"
        return text

    @property
    def floats_per_row(self) -> int:
        return max(self.old.floats_per_row, 2 * len(self.shares) * self.n_parameter_draws)

    def integrate(self, rows: Array) -> tuple[FloatArray, FloatArray]:
        old_logs, ess = self._old_log_probability(rows)
        adjusted = self.adjustment.apply(old_logs, np.arange(self.n_draws))
        log_likelihood = logsumexp(adjusted, axis=2) - np.log(self.shares)
        if not self.weighted:
            ess = np.full(len(rows), float(self.n_draws))
        return log_likelihood, ess

    def case_draws(self, rows: Array) -> tuple[FloatArray, FloatArray]:
        if self.old.n_draws == 1:
            old_logs, _ = self._old_log_probability(rows)
            old_weights: FloatArray = np.ones((1, 1))
        else:
            old_probability, old_weights = self.old.case_draws(rows)
            old_logs = np.log(old_probability + _TINY)  # a draw's 0 is rounding
        old_draws = spread_out(self.n_draws, old_logs.shape[2])
        log_joint = self._adjust_and_move(old_logs[..., old_draws], np.arange(self.n_draws))
        weights = (old_weights[:, old_draws] + _TINY) * np.exp(logsumexp(log_joint, axis=1))
        return softmax(log_joint, axis=1), weights / weights.sum(axis=1, keepdims=True)

    def log_joint(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        old_draws = spread_out(self.n_draws, self.old.n_parameter_draws)[draws]
        old_logs = log_softmax(self.old.log_joint(rows, old_draws), axis=1)
        return self._adjust_and_move(old_logs, draws)

    @property
    def knows_typicality(self) -> bool:
        return self.old.knows_typicality

    def typicality(self, rows: Array) -> FloatArray:
        return self.old.typicality(rows)

    def _old_log_probability(self, rows: Array) -> tuple[FloatArray, FloatArray]:
        """Give the old model's log probabilities (obs, label, 1), and their ESS."""
        log_likelihood, ess = self.old.integrate(rows)
        return log_posterior(log_likelihood, self.old.prior.mean)[..., None], ess

    def _adjust_and_move(self, old_logs: FloatArray, draws: IntArray) -> FloatArray:
        """Adjust them, and move them by Bayes' rule to the prevalence, without normalising."""
        return self.adjustment.apply(old_logs, draws) + self._log_prior_ratio[:, draws]

    @cached_property
    def _log_prior_ratio(self) -> FloatArray:
        """What Bayes' rule adds to move from `shares` to the prevalence, as (label, draw)."""
        log_prior = self.prior.log_draws(self.n_draws, np.random.default_rng(1))
        return (log_prior - np.log(self.shares)).T

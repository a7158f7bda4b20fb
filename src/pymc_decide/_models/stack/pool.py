"""A weighted pool of posteriors of any family."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_decide import _kernels
from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.rows import Schema
from pymc_decide._fitting.features import FeatureModel
from pymc_decide._fitting.mixtures import apportion, interleaving
from pymc_decide._fitting.posterior import Posterior
from pymc_decide._prediction.draws import Scorer, log_posterior
from pymc_decide._results import spread_out
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray

PRIOR_ROWS = 0.5  #: on each member, so that a few held-out rows cannot put its weight at 0
_MOST_STEPS, _LAST_STEP = 2000, 1e-6  #: of EM. The weights are far less sure than that


def stacking_weights(logs: FloatArray, counts: FloatArray) -> FloatArray:
    """(member, obs) held-out log p(label | x) -> the weights of the best log score, by EM.

    The marginal likelihood would reward the fit to x, and not to the label.
    """
    chances, weights = softmax(logs, axis=0), np.full(len(logs), 1 / len(logs))
    for _ in range(_MOST_STEPS):
        rows = weights * (chances @ (counts / (weights @ chances))) + PRIOR_ROWS
        previous, weights = weights, rows / rows.sum()
        if abs(weights - previous).max() < _LAST_STEP:
            break
    return weights


@dataclass(frozen=True)
class Pool(Posterior):
    labels: Array
    schema: Schema
    prevalence: Prevalence
    members: tuple[Posterior, ...]
    weights: FloatArray
    seed: int

    def scorer(self, prevalence: Prevalence | None = None) -> Scorer:
        return PoolScorer(self, prevalence or self.prevalence)

    @property
    def unknown_prevalence(self) -> str | None:
        return next(filter(None, (member.unknown_prevalence for member in self.members)), None)

    def leaving_out(self, features: BoolArray) -> "Pool":
        members = (m.leaving_out(features[m.schema.used[self.schema.used]]) for m in self.members)
        return replace(self, members=tuple(members))

    def informative_absences(self) -> BoolArray:
        found = np.zeros(len(self.schema.names), bool)
        for member in self.members:
            found[member.schema.used] |= member.informative_absences()
        return found[self.schema.used]

    def thinned(self, most: int) -> "Pool":
        return replace(self, members=tuple(member.thinned(most) for member in self.members))

    def feature_model(self) -> FeatureModel | None:
        """That of the member of most weight which has one of all the features."""
        for member in (self.members[m] for m in np.argsort(-self.weights)):
            if (member.schema.used == self.schema.used).all() and (own := member.feature_model()):
                return replace(own, log_density=None)
        return None

    def generative_part(self) -> Any:
        parts = (self.members[m].generative_part() for m in np.argsort(-self.weights))
        return next((part for part in parts if part is not None), None)


@dataclass
class PoolScorer(Scorer):
    """The members' own probabilities are pooled, and Bayes' rule moves those to the prevalence.

    Each draw is one member's, in the shares of the weights. So an interval includes the members'
    disagreement too.
    """

    pool: Pool
    prior: Prevalence

    @cached_property
    def _scorers(self) -> list[Scorer]:
        return [member.scorer() for member in self.pool.members]

    @cached_property
    def n_parameter_draws(self) -> int:
        return max(scorer.n_parameter_draws for scorer in self._scorers)

    @property
    def weighted(self) -> bool:
        return any(scorer.weighted for scorer in self._scorers)

    @property
    def least_ess(self) -> float:
        weighted = [scorer.least_ess for scorer in self._scorers if scorer.weighted]
        return min([super().least_ess, *weighted])

    @property
    def covers(self) -> str:
        fixed = self.n_parameter_draws > 1 and any(one.n_draws == 1 for one in self._scorers)
        taken = "; members without draws are taken as exact" if fixed else ""
        return f"{super().covers}, and the members' disagreement{taken}"

    @property
    def floats_per_row(self) -> int:
        return max(scorer.floats_per_row for scorer in self._scorers)

    def integrate(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        logs, noise = [], np.full(len(rows), 1e-300)
        for m, (scorer, weight) in enumerate(zip(self._scorers, self.pool.weights, strict=True)):
            log_likelihood, ess = scorer.integrate(self._rows_for(m, rows))
            logs.append(np.log(weight) + log_posterior(log_likelihood, scorer.prior.mean))
            noise += weight**2 / ess * (scorer.n_draws > 1)
        pooled = logsumexp(logs, axis=0) - np.log(self.pool.prevalence.mean)
        return pooled, np.minimum(1 / noise, self.n_draws)

    def case_draws(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        if self.n_parameter_draws == 1:
            logs = self.integrate(rows)[0][..., None] + self._log_prior
            return softmax(logs, axis=1), softmax(logsumexp(logs, axis=1), axis=1)
        draws = np.empty((len(rows), len(self.prior.mean), self.n_draws))
        weights = np.empty((len(rows), self.n_draws))
        for m, scorer in enumerate(self._drawers):
            if (places := np.flatnonzero(self._owners == m)).size:
                probability, own = scorer.case_draws(self._rows_for(m, rows))
                kept = spread_out(len(places), probability.shape[2])
                own = own[:, kept] + 1e-300
                draws[..., places] = probability[..., kept]
                weights[:, places] = own * len(places) / own.sum(axis=1, keepdims=True)
        logs = log(draws) + self._shift
        return logs, _kernels.draws.normalise_and_weigh(logs, np.log(weights))

    def log_joint(self, rows: FloatArray, draws: IntArray) -> FloatArray:
        if self.n_parameter_draws == 1:
            return self.integrate(rows)[0][..., None] + self._log_prior[:, draws]
        result = np.empty((len(rows), len(self.prior.mean), len(draws)))
        for m, scorer in enumerate(self._scorers):
            if (own := self._owners[draws] == m).any():
                chosen = draws[own] % scorer.n_parameter_draws
                result[..., own] = scorer.log_joint(self._rows_for(m, rows), chosen)
        return result + self._shift[:, draws]

    @property
    def knows_typicality(self) -> bool:
        return any(scorer.knows_typicality for scorer in self._scorers)

    def typicality(self, rows: FloatArray) -> FloatArray:
        """The weighted mean over the generative members, if there are any. The others know only
        the features of all classes together, between which an unknown class can hide."""
        able = [m for m, scorer in enumerate(self._scorers) if scorer.knows_typicality]
        able = [m for m in able if self.pool.members[m].generative_part()] or able
        found = [self._scorers[m].typicality(self._rows_for(m, rows)) for m in able]
        return np.average(found, 0, self.pool.weights[able])

    def _rows_for(self, member: int, rows: FloatArray) -> FloatArray:
        kept = self.pool.members[member].schema.used[self.pool.schema.used]
        return rows if kept.all() else rows[:, kept]

    @cached_property
    def _owners(self) -> IntArray:
        """(draw,): the member that each one comes from."""
        counts = apportion(self.pool.weights, self.n_draws)
        order = interleaving(counts, np.random.default_rng([self.pool.seed, 8]))
        return np.repeat(np.arange(len(counts)), counts)[order]

    @cached_property
    def _drawers(self) -> list[Scorer]:
        """Each member's scorer, with no more draws than its share."""
        counts = np.bincount(self._owners, minlength=len(self.pool.members)).clip(2).tolist()
        return [one.thinned(n).scorer() for one, n in zip(self.pool.members, counts, strict=True)]

    @cached_property
    def _log_prior(self) -> FloatArray:
        return self.prior.log_draws(self.n_draws, np.random.default_rng([self.pool.seed, 9])).T

    @cached_property
    def _shift(self) -> FloatArray:
        return np.ascontiguousarray(self._log_prior - log(self.pool.prevalence.mean)[:, None])

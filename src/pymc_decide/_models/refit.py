"""Refit a model on parts of the rows, and score the rest: the one way for all that does so."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from pymc_decide._data.names import counted, quote
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.training import Training
from pymc_decide._models.posterior import Fit, Posterior
from pymc_decide._prediction.draws import Scorer, log_posterior
from pymc_decide._prediction.held_out import Folds
from pymc_decide._results import spread_out
from pymc_decide._runtime import progress, slices
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, SamplingWarning, holding_warnings, warn

_REFERENCE_ROWS = 200
_FEW_FOLDS = 5
_SCORERS_KEPT = 64
Job = TypeVar("Job")
#: Fits the first rows, and gives the fit and its log probabilities for the second.
Refit = Callable[[IntArray, IntArray], tuple[Any, FloatArray]]


def assign_folds(
    labels: Array, codes: IntArray, groups: IntArray | None, shape: tuple[int, int], seed: int
) -> IntArray:
    """(repeat, obs): stratified folds, numbered across repeats. `shape` is (repeats, folds)."""
    units = codes if groups is None else np.unique(np.c_[groups, codes], axis=0)[:, 1]
    sizes, noun = np.bincount(units, minlength=len(labels)), "row" if groups is None else "group"
    if (sizes == 1).any():
        raise ValueError(
            f"The class {quote(labels[sizes == 1])} has only one {noun}, so no fit can both learn "
            "it and be tested on it. Merge it with another class, or leave it out."
        )
    least = sizes[sizes > 0].min()
    n_folds = min(shape[1], least)
    rng = np.random.default_rng(seed)
    result = np.empty((shape[0], len(codes)), int)
    if n_folds < min(shape[1], _FEW_FOLDS):
        warn(
            f"The class {quote(labels[sizes == least])} has only {counted(least, noun)}, so there "
            f"are {n_folds} folds. Each fit lacks much of the data, so scores are pessimistic.",
            DataWarning,
        )
    for repeat, fold in enumerate(result):
        fold[:] = (
            deal(codes, n_folds, rng)
            if groups is None
            else _deal_groups(codes, groups, n_folds, rng)
        )
        fold += repeat * n_folds
    return result


def deal(codes: IntArray, n_folds: int, rng: np.random.Generator) -> IntArray:
    """Each class's rows in turn, at random, to the folds in turn."""
    fold = np.empty(len(codes), int)
    fold[np.lexsort([rng.random(len(codes)), codes])] = np.arange(len(codes)) % n_folds
    return fold


def _deal_groups(
    codes: IntArray, groups: IntArray, n_folds: int, rng: np.random.Generator
) -> IntArray:
    """Groups go by their rarest class, each to the fold that has the least of it so far.

    Unlike scikit-learn's splitter, this gives other folds in each repeat also where all groups
    differ, and spreads every class's groups over the folds.
    """
    counts = np.zeros((groups.max() + 1, codes.max() + 1))
    np.add.at(counts, (groups, codes), 1)
    frequency = (counts > 0).sum(axis=0)
    rarest = np.where(counts > 0, frequency, np.inf).argmin(axis=1)
    filled, fold = np.zeros((n_folds, counts.shape[1])), np.empty(len(counts), int)
    for group in np.lexsort([rng.random(len(counts)), frequency[rarest]]):
        fold[group] = np.lexsort([filled.sum(axis=1), filled[:, rarest[group]]])[0]
        filled[fold[group]] += counts[group]
    return fold[groups]


def run_refits(
    work: Callable[[Job], Any], jobs: Sequence[Job], description: str, n_jobs: int | None
) -> list[Any]:
    """Each job's result. What the data warn of is said by a fit on all rows, not by every part."""
    if effective_n_jobs(n_jobs) == 1:
        outcomes: Any = (_quietly(work, job) for job in jobs)
    else:
        outcomes = Parallel(n_jobs, return_as="generator")(
            delayed(_quietly)(work, job) for job in jobs
        )
    results, doubts = [], []
    with progress(description, len(jobs)) as advance:
        for result, held in outcomes:
            results.append(result)
            doubts += [str(one) for one in held if isinstance(one, SamplingWarning)][:1]
            advance()
    if doubts:
        warn(f"In {len(doubts):,} of {len(jobs):,} refits: {doubts[0]}", SamplingWarning)
    return results


def _quietly(work: Callable[[Job], Any], job: Job) -> tuple[Any, list[Warning]]:
    with holding_warnings() as held:
        return work(job), held


def hold_out(
    refit: Refit,
    fit: IntArray,
    codes: IntArray,
    groups: IntArray | None,
    n_jobs: int | None,
    *,
    ranked: bool = True,
) -> tuple[Folds, list[Any]]:
    """Score each fold of `fit` (repeat, obs) by a fit to the others. Also give the fits."""
    reference = spread_out(min(_REFERENCE_ROWS, len(codes)) if ranked else 0, len(codes))
    jobs = [(repeat, fold) for repeat, folds in enumerate(fit) for fold in np.unique(folds)]

    def work(job: tuple[int, int]) -> tuple[Any, FloatArray]:
        held = fit[job[0]] == job[1]
        return refit(np.flatnonzero(~held), np.union1d(np.flatnonzero(held), reference))

    fits, found = zip(*run_refits(work, jobs, "Refitting", n_jobs), strict=True)
    logs, references = np.empty((*fit.shape, found[0].shape[1])), []
    for (repeat, fold), own in zip(jobs, found, strict=True):
        held = np.flatnonzero(fit[repeat] == fold)
        scored = np.union1d(held, reference)
        logs[repeat, held] = own[np.searchsorted(scored, held)]
        references.append(own[np.searchsorted(scored, reference)])
    return Folds(fit, logs, np.array(references), codes, groups), list(fits)


@dataclass(frozen=True)
class OwnRefit:
    """For this package's families. `prior` is None where each fit learns its own."""

    solve: Callable[[Training], Fit]
    training: Training
    prior: Prevalence | None

    def __call__(self, train: IntArray, scored: IntArray) -> tuple[Fit, FloatArray]:
        fit = self.solve(self.training.take(train))
        return fit, self.score(fit.posterior, scored)

    def score(self, posterior: Posterior, at: IntArray) -> FloatArray:
        return log_probability(posterior.scorer(self.prior), self.rows_for(posterior, at))

    def rows_for(self, posterior: Posterior, at: IntArray) -> FloatArray:
        return self.training.take(at).rows.used_by(posterior.schema).values


def log_probability(scorer: Scorer, rows: FloatArray) -> FloatArray:
    parts = [scorer.integrate(rows[block])[0] for block in slices(len(rows), scorer.floats_per_row)]
    return log_posterior(np.concatenate(parts), scorer.prior.mean)


@dataclass(frozen=True)
class OwnFits:
    """The posteriors behind held-out rows, for their per-case intervals."""

    refit: OwnRefit
    posteriors: list[Posterior]
    _scorers: dict[int, Scorer] = field(default_factory=dict)

    @property
    def n_draws(self) -> int:
        return self._scorer(0).n_draws

    @property
    def knows_typicality(self) -> bool:
        return self._scorer(0).knows_typicality

    def scorer_and_rows(self, fit: int, at: IntArray) -> tuple[Scorer, FloatArray]:
        return self._scorer(fit), self.refit.rows_for(self.posteriors[fit], at)

    def _scorer(self, fit: int) -> Scorer:
        scorer = self._scorers.get(fit) or self.posteriors[fit].scorer(self.refit.prior)
        if len(self.posteriors) <= _SCORERS_KEPT:
            self._scorers[fit] = scorer
        return scorer

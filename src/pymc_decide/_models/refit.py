"""Refit a model on parts of the rows, and score the rest: the one way for all that does so."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from joblib import effective_n_jobs

from pymc_decide._data.names import counted, quote
from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.rows import Rows
from pymc_decide._data.training import Training
from pymc_decide._models.posterior import Fit, Posterior
from pymc_decide._models.sampling import refitting
from pymc_decide._prediction.draws import Scorer, log_probability
from pymc_decide._prediction.held_out import Folds, HeldOutScorer
from pymc_decide._prediction.prediction import Cases, OwnActions
from pymc_decide._results import spread_out
from pymc_decide._runtime import TooLarge, progress
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide._warnings import DataWarning, SamplingWarning, holding_warnings, warn

_REFERENCE_ROWS = 200
_ENOUGH_FOLDS = 5
_SCORERS_KEPT = 64
Job = TypeVar("Job")
#: Repeats and folds; and fewer, where each fit runs NUTS.
FOLDS, FEW_FOLDS = (5, 10), (2, 5)
LEFT_OUT_DRAWS = 1000
_MOST_FITS, _FEWEST_FITS = 1000, 20
_REFITTED_VALUES = 200_000_000  #: that all the refits of leave_one_out together read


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
    if n_folds < min(shape[1], _ENOUGH_FOLDS):
        warn(
            f"The class {quote(labels[sizes == least])} has only {counted(least, noun)}, so there "
            f"are {n_folds} folds. Each fit lacks much of the data, so scores are pessimistic.",
            DataWarning,
        )
    for repeat, fold in enumerate(result):
        fold[:] = (
            stratified_folds(codes, n_folds, rng)
            if groups is None
            else _group_folds(codes, groups, n_folds, rng)
        )
        fold += repeat * n_folds
    return result


def stratified_folds(codes: IntArray, n_folds: int, rng: np.random.Generator) -> IntArray:
    """Each class's rows in turn, at random, to the folds in turn."""
    fold = np.empty(len(codes), int)
    fold[np.lexsort([rng.random(len(codes)), codes])] = np.arange(len(codes)) % n_folds
    return fold


def _group_folds(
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
        from sklearn.utils.parallel import Parallel, delayed

        parallel = Parallel(n_jobs, return_as="generator")
        outcomes = parallel(delayed(_quietly)(work, job) for job in jobs)
    results, faults, others = [], [], []
    with progress(description, len(jobs)) as advance:
        for result, held, caught in outcomes:
            results.append(result)
            faults += [str(one) for one in held if isinstance(one, SamplingWarning)][:1]
            others += caught
            advance()
    if faults:
        warn(f"In {len(faults):,} of {len(jobs):,} refits: {faults[0]}", SamplingWarning)
    for message, category in dict.fromkeys(others):
        warn(message, category)
    return results


def _quietly(work: Callable[[Job], Any], job: Job) -> tuple[Any, list[Warning], list[Any]]:
    """With our warnings, and with other libraries', so that each can be shown once."""
    with holding_warnings() as held, warnings.catch_warnings(record=True) as caught:
        return work(job), held, [(str(one.message), one.category) for one in caught]


@dataclass(frozen=True)
class Refits:
    """A model, and the table on whose rows it is refitted."""

    solve: Callable[[Training], Fit]
    training: Training
    draws: int  #: that each fit keeps

    def fit(self, train: IntArray) -> Fit:
        with refitting(self.draws):
            return self.solve(self.training.take(train).labelled())

    def rows(self, posterior: Posterior, at: IntArray) -> Array:
        """As that fit takes them."""
        return self.training.take(at).rows.used_by(posterior.schema).values

    def log_probability(
        self, posterior: Posterior, at: IntArray, prior: Prevalence | None = None
    ) -> FloatArray:
        if prior is not None:
            posterior.require_known_prevalence()
        return log_probability(posterior.scorer(prior), self.rows(posterior, at))


@dataclass(frozen=True)
class HeldOut:
    """Each row's probabilities from the fits that never saw it, and those fits."""

    refits: Refits
    prior: Prevalence | None  #: None where each fit keeps its own
    folds: Folds
    fits: list[Fit] | None  #: None for a model that has no draws, which may be large
    own: OwnActions | None
    _scorers: dict[int, Scorer] = field(default_factory=dict)

    def cases(self, prior: Prevalence, stated: Prevalence | None) -> Cases:
        training, folds = self.refits.training, self.folds
        behind = None if self.fits is None else self._behind
        scorer = HeldOutScorer(folds.log_probability, folds.fit, prior, behind)
        rows = Rows.positions(len(folds.codes), training.rows.index)
        return Cases(scorer, rows, stated, training.labels, folds=folds, own=self.own)

    def plug_in(self, estimate: str) -> "HeldOut":
        """In the same folds."""
        assert self.fits is not None
        fits, folds = iter(self.fits), self.folds

        def shortcut(train: IntArray, scored: IntArray) -> _Fold:
            known = next(fits).plug_in(estimate)
            return _Fold(self.refits.log_probability(known, scored, self.prior))

        return _gather(self.refits, self.prior, shortcut, folds.fit, folds.groups, 1, True)

    def _behind(self, fit: int, at: IntArray) -> tuple[Scorer, Array]:
        assert self.fits is not None
        posterior = self.fits[fit].posterior
        scorer = self._scorers.get(fit) or posterior.scorer(self.prior)
        if len(self.fits) <= _SCORERS_KEPT:
            self._scorers[fit] = scorer
        return scorer, self.refits.rows(posterior, at)


@dataclass(frozen=True)
class _Fold:
    log_probability: FloatArray
    fit: Fit | None = None
    own_actions: IntArray | None = None


def hold_out(
    refits: Refits,
    fit: IntArray,
    prior: Prevalence | None,
    groups: IntArray | None = None,
    n_jobs: int | None = 1,
    *,
    ranked: bool = True,
) -> HeldOut:
    """Score each fold of `fit` (repeat, obs) by a fit to the others."""

    def refit(train: IntArray, scored: IntArray) -> _Fold:
        found = refits.fit(train)
        posterior = found.posterior
        return _Fold(
            refits.log_probability(posterior, scored, prior),
            found if found.estimates or posterior.scorer().n_parameter_draws > 1 else None,
            posterior.own_actions(refits.rows(posterior, scored)),
        )

    return _gather(refits, prior, refit, fit, groups, n_jobs, ranked)


def _gather(
    refits: Refits,
    prior: Prevalence | None,
    refit: Callable[[IntArray, IntArray], _Fold],
    fit: IntArray,
    groups: IntArray | None,
    n_jobs: int | None,
    ranked: bool,
) -> HeldOut:
    """Every fit also scores the same few reference rows, where the rows are to be `ranked`."""
    codes = refits.training.codes
    reference = spread_out(min(_REFERENCE_ROWS, len(codes)) if ranked else 0, len(codes))
    jobs = [(repeat, fold) for repeat, folds in enumerate(fit) for fold in np.unique(folds)]

    def work(job: tuple[int, int]) -> _Fold:
        held = fit[job[0]] == job[1]
        return refit(np.flatnonzero(~held), np.union1d(np.flatnonzero(held), reference))

    found = run_refits(work, jobs, "Refitting", n_jobs)
    logs, references = np.empty((*fit.shape, len(refits.training.labels))), []
    named = np.empty(fit.shape, int)
    for (repeat, fold), one in zip(jobs, found, strict=True):
        held = np.flatnonzero(fit[repeat] == fold)
        scored = np.union1d(held, reference)
        actions = one.log_probability.argmax(1) if one.own_actions is None else one.own_actions
        logs[repeat, held] = one.log_probability[np.searchsorted(scored, held)]
        named[repeat, held] = actions[np.searchsorted(scored, held)]
        references.append(one.log_probability[np.searchsorted(scored, reference)])
    fits = [one.fit for one in found] if all(one.fit for one in found) else None
    own = OwnActions(named) if any(one.own_actions is not None for one in found) else None
    return HeldOut(refits, prior, Folds(fit, logs, np.array(references), codes, groups), fits, own)


def common_prior(whole: Posterior, stated: Prevalence | None) -> Prevalence | None:
    """The class probabilities for every fold. A fold's own lean away from the rows it lacks."""
    if stated is not None or whole.unknown_prevalence:
        return stated
    return replace(whole.prevalence, samples=None)


def leave_each_out(
    refits: Refits, whole: Posterior, stated: Prevalence | None, most_fits: int = _MOST_FITS
) -> Cases:
    """Where the rows are more than the fits, they are left out a few at a time."""
    codes, size = refits.training.codes, refits.training.rows.values.size
    n_fits = min(len(codes), max(_REFITTED_VALUES // size, _FEWEST_FITS), most_fits)
    which = stratified_folds(codes, n_fits, np.random.default_rng(0))[None]
    held = hold_out(refits, which, stated, ranked=False)
    return replace(held.cases(stated or whole.prevalence, stated), folds=None, left_out=True)


def folds_for_ranking(
    refits: Refits, whole: Posterior, stated: Prevalence | None, few: bool = False
) -> Folds | None:
    """What left-out rows' curves come from. With a class too small for folds, those are refused."""
    training = refits.training
    shape = FOLDS if training.rows.values.size < _REFITTED_VALUES // 100 else (2, FOLDS[1])
    codes = np.maximum(training.codes, 0)
    try:
        with holding_warnings():
            fit = assign_folds(training.labels, codes, None, FEW_FOLDS if few else shape, 0)
            return hold_out(refits, fit, common_prior(whole, stated)).folds
    except TooLarge:
        raise
    except ValueError:
        return None

"""Refit a model on parts of the rows, and score the rest: the one way for all that does so."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from joblib import effective_n_jobs

from pymc_decide._data.prevalence import Prevalence
from pymc_decide._data.repeats import are_notable
from pymc_decide._data.rows import Rows
from pymc_decide._data.training import Training
from pymc_decide._fitting.folds import Partition, in_turn, partition
from pymc_decide._fitting.posterior import Fit, Posterior
from pymc_decide._fitting.run import refitting
from pymc_decide._fitting.shares import NothingVaries, SharesFit
from pymc_decide._prediction.draws import Scorer, log_probability
from pymc_decide._prediction.held_out import Folds, HeldOutScorer
from pymc_decide._prediction.prediction import Cases, OwnActions
from pymc_decide._runtime import TooLarge, one_blas_thread, progress
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide._warnings import SamplingWarning, holding_warnings, warn

_REFERENCE_ROWS = 200
_SCORERS_KEPT = 64
Job = TypeVar("Job")
#: Repeats and folds; and fewer, where each fit runs NUTS.
FOLDS, FEW_FOLDS = (5, 10), (2, 5)
LEFT_OUT_DRAWS = 1000
_MOST_FITS, _FEWEST_FITS = 1000, 20
_REFITTED_VALUES = 200_000_000  #: that all the refits of leave_one_out together read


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
        training = self.training.take(train).labelled()
        try:
            with refitting(self.draws):
                return self.solve(training)
        except NothingVaries:  # in all rows something does, or the fit to those has said so
            return SharesFit.of(training, self.draws)

    def rows(self, posterior: Posterior, at: IntArray) -> Array:
        """As that fit takes them."""
        return self.training.take(at).rows.used_by(posterior.schema).values

    def log_probability(
        self, posterior: Posterior, at: IntArray, prior: Prevalence | None = None
    ) -> FloatArray:
        if prior is not None:
            posterior.require_known_prevalence()
        with one_blas_thread():
            return log_probability(posterior.scorer(prior), self.rows(posterior, at))


@dataclass(frozen=True)
class HeldOut:
    """Each row's probabilities from the fits that never saw it, and those fits."""

    refits: Refits
    prior: Prevalence | None  #: None where each fit keeps its own
    partition: Partition
    folds: Folds
    fits: list[Fit] | None  #: None for a model that has no draws, which may be large
    own: OwnActions | None
    _scorers: dict[int, Scorer] = field(default_factory=dict)

    def cases(self, prior: Prevalence, stated: Prevalence | None) -> Cases:
        """A row that was cut has the probabilities of its first piece."""
        training, folds, first = self.refits.training, self.folds, self.folds.first
        behind = None if self.fits is None else self._behind
        scorer = HeldOutScorer(folds.log_probability[:, first], folds.fit[:, first], prior, behind)
        index = training.rows.index
        rows = Rows.positions(len(first), None if index is None else index[first])
        own = self.own and OwnActions(self.own.codes[:, first])
        return Cases(scorer, rows, stated, training.labels, folds=folds, own=own)

    def plug_in(self, estimate: str) -> "HeldOut":
        """In the same folds."""
        assert self.fits is not None
        fits = iter(self.fits)

        def shortcut(train: IntArray, scored: IntArray) -> _Fold:
            known = next(fits).plug_in(estimate)
            logs = self.refits.log_probability(known, scored, self.prior)
            return _Fold(logs, known.prevalence.mean)

        return _gather(self.refits, self.prior, shortcut, self.partition, 1, True)

    def _behind(self, fit: int, at: IntArray) -> tuple[Scorer, Array]:
        assert self.fits is not None
        posterior = self.fits[fit].posterior
        scorer = self._scorers.get(fit) or posterior.scorer(self.prior)
        if len(self.fits) <= _SCORERS_KEPT:
            self._scorers[fit] = scorer
        return scorer, self.refits.rows(posterior, self.folds.first[at])


@dataclass(frozen=True)
class _Fold:
    log_probability: FloatArray
    shares: FloatArray  #: of the classes, as the fit has them
    fit: Fit | None = None
    own_actions: IntArray | None = None


def hold_out(
    refits: Refits,
    parts: Partition,
    prior: Prevalence | None,
    n_jobs: int | None = 1,
    *,
    ranked: bool = True,
    act: Callable[[IntArray, IntArray, Posterior, FloatArray], IntArray] | None = None,
) -> HeldOut:
    """Score each fold by a fit to the others.

    `act` takes the training rows, the scored ones, the fit and its log probabilities, and gives a
    code for each row in place of the model's own actions.
    """

    def refit(train: IntArray, scored: IntArray) -> _Fold:
        if parts.groups is not None and (follow_up := refits.training.target.follow_up):
            follow_up.take(train).require_reach(
                refits.training.counts[train], "the groups that one fit is left with"
            )
        found = refits.fit(train)
        posterior = found.posterior
        logs = refits.log_probability(posterior, scored, prior)
        return _Fold(
            logs,
            posterior.prevalence.mean,
            found if found.estimates or posterior.scorer().n_parameter_draws > 1 else None,
            act(train, scored, posterior, logs)
            if act
            else posterior.own_actions(refits.rows(posterior, scored)),
        )

    return _gather(refits, prior, refit, parts, n_jobs, ranked)


def _gather(
    refits: Refits,
    prior: Prevalence | None,
    refit: Callable[[IntArray, IntArray], _Fold],
    parts: Partition,
    n_jobs: int | None,
    ranked: bool,
) -> HeldOut:
    """Every fit also scores the same few reference rows, where the rows are to be `ranked`."""
    training, n_repeats, n_fits = refits.training, len(parts.fit), parts.fit.max() + 1
    fit = parts.fit if parts.paired is None else np.vstack([parts.fit, parts.paired])
    reference = evenly_by_weight(training.counts, _REFERENCE_ROWS if ranked else 0)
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
    own = (
        OwnActions(named[:n_repeats]) if any(one.own_actions is not None for one in found) else None
    )
    folds = Folds(
        parts.fit,
        logs[:n_repeats],
        np.array(references[:n_fits]),
        training.codes,
        parts.groups,
        None if parts.paired is None else (parts.paired, logs[n_repeats:]),
        None if prior or parts.groups is None else np.array([one.shares for one in found]),
        training.weights,
        parts.row,
        inferred=training.units is None,
    )
    return HeldOut(refits, prior, parts, folds, fits, own)


def evenly_by_weight(weights: FloatArray, most: int) -> IntArray:
    """Positions that are spread evenly over the rows that these stand for."""
    ends = np.cumsum(weights)
    size = min(most, int(np.ceil(ends[-1])))
    return np.searchsorted(ends, np.arange(size) * ends[-1] / max(size, 1), "right")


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
    units = notable_copies(refits.training)
    units = np.arange(len(codes)) if units is None else units
    first = np.unique(units, return_index=True)[1]
    which = in_turn(codes[first], np.random.default_rng(0).random(len(first)), n_fits)[units]
    held = hold_out(refits, Partition(which[None]), stated, ranked=False)
    return replace(held.cases(stated or whole.prevalence, stated), folds=None, left_out=True)


def folds_for_ranking(
    refits: Refits, whole: Posterior, stated: Prevalence | None, few: bool = False
) -> Folds | None:
    """What left-out rows' curves come from. With a class too small for folds, those are refused."""
    training = refits.training
    shape = FOLDS if training.rows.values.size < _REFITTED_VALUES // 100 else (2, FOLDS[1])
    labelled = replace(
        training, target=replace(training.target, codes=np.maximum(training.codes, 0))
    )
    try:
        with holding_warnings():
            parts = partition(labelled, None, FEW_FOLDS if few else shape, 0)[1]
            return hold_out(refits, parts, common_prior(whole, stated)).folds
    except TooLarge:
        raise
    except ValueError:
        return None


def notable_copies(training: Training) -> IntArray | None:
    """The units to leave out together, where leaving out one row would hide nothing."""
    units = training.for_folds(np.inf)[2]
    return units if units is not None and are_notable(units, None) else None

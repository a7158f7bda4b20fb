"""Refit a model on parts of the rows, and gather what those fits say of the other rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_decide._data.prevalence import Prevalence, log
from pymc_decide._data.repeats import are_notable
from pymc_decide._data.rows import Rows
from pymc_decide._data.training import Training
from pymc_decide._fitting.cross_fit import Fold, cross_fit, folds_of
from pymc_decide._fitting.effort import FULL_EFFORT, Effort
from pymc_decide._fitting.folds import Partition, in_turn, partition
from pymc_decide._fitting.posterior import Fit, Posterior
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._fitting.shares import NothingVaries, SharesFit
from pymc_decide._prediction.draws import Scorer, log_probability
from pymc_decide._prediction.held_out import Folds, HeldOutScorer
from pymc_decide._prediction.prediction import Cases, OwnActions
from pymc_decide._runtime import TooLarge, one_blas_thread
from pymc_decide._types import Array, FloatArray, IntArray
from pymc_decide._warnings import holding_warnings

_REFERENCE_ROWS = 200
_SCORERS_KEPT = 64
#: Repeats and folds; and fewer, where each fit runs NUTS.
FOLDS, FEW_FOLDS = (5, 10), (2, 5)
LEFT_OUT_DRAWS = 1000
_MOST_FITS, _FEWEST_FITS = 1000, 20
_REFITTED_VALUES = 200_000_000  #: that all the refits of leave_one_out together read


Solver = Callable[[Prepared, Effort], Fit]


@dataclass(frozen=True)
class Refits:
    """A model's solver, the table on whose rows it is refitted, and what each refit is worth."""

    solve: Solver
    training: Training
    effort: Effort

    def fit_whole(self) -> Fit:
        """Fit all rows, as the user's own `fit` would, and so give each warning once."""
        return self.solve(Prepared(self.training), FULL_EFFORT)

    def fit(self, prepared: Prepared) -> Fit:
        """Fit the training rows of one split."""
        try:
            return self.solve(prepared, self.effort)
        except NothingVaries:  # in all rows something does, or the fit to those has said so
            return SharesFit.of(prepared.as_given, self.effort.most_draws or 1)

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

        def shortcut(prepared: Prepared, train: IntArray, scored: IntArray) -> _Fold:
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

    def refit(prepared: Prepared, train: IntArray, scored: IntArray) -> _Fold:
        if parts.groups is not None and (follow_up := refits.training.target.follow_up):
            follow_up.take(train).require_reach(
                refits.training.counts[train], "the groups that one fit is left with"
            )
        found = refits.fit(prepared)
        posterior = found.posterior
        scored, logs = _score(refits, posterior, scored, prior)
        return _Fold(
            logs,
            posterior.prevalence.mean,
            found if found.estimates or posterior.scorer().n_parameter_draws > 1 else None,
            act(train, scored, posterior, logs)
            if act
            else posterior.own_actions(refits.rows(posterior, scored)),
        )

    return _gather(refits, prior, refit, parts, n_jobs, ranked)


def _score(
    refits: Refits, posterior: Posterior, scored: IntArray, prior: Prevalence | None
) -> tuple[IntArray, FloatArray]:
    """Give the rows that the model took, and their log probabilities.

    A row of no weight may hold anything. Where the model refuses such rows, they get the classes'
    shares, and another row stands in their place.
    """
    try:
        return scored, refits.log_probability(posterior, scored, prior)
    except ValueError:
        counts = refits.training.counts
        if not (weightless := counts[scored] == 0).any():
            raise
    scored = np.where(weightless, counts.argmax(), scored)
    logs = refits.log_probability(posterior, scored, prior)
    logs[weightless] = log((prior or posterior.prevalence).mean)
    return scored, logs


def _gather(
    refits: Refits,
    prior: Prevalence | None,
    refit: Callable[[Prepared, IntArray, IntArray], _Fold],
    parts: Partition,
    n_jobs: int | None,
    ranked: bool,
) -> HeldOut:
    """Every fit also scores the same few reference rows, where the rows are to be `ranked`."""
    training, n_repeats, n_fits = refits.training, len(parts.fit), parts.fit.max() + 1
    fit = parts.fit if parts.paired is None else np.vstack([parts.fit, parts.paired])
    reference = evenly_by_weight(training.counts, _REFERENCE_ROWS if ranked else 0)
    folds_by_repeat = [folds_of(fold_of_row) for fold_of_row in fit]
    jobs = [(repeat, fold) for repeat, folds in enumerate(folds_by_repeat) for fold in folds]

    def work(prepared: Prepared, fold: Fold) -> _Fold:
        return refit(prepared, fold.train, np.union1d(fold.test, reference))

    found = cross_fit(training, [fold for _, fold in jobs], work, "Refitting", n_jobs)
    logs, references = np.empty((*fit.shape, len(refits.training.labels))), []
    named = np.empty(fit.shape, int)
    for (repeat, fold), one in zip(jobs, found, strict=True):
        held = fold.test
        scored = np.union1d(held, reference)
        actions = one.log_probability.argmax(1) if one.own_actions is None else one.own_actions
        logs[repeat, held] = one.log_probability[np.searchsorted(scored, held)]
        named[repeat, held] = actions[np.searchsorted(scored, held)]
        references.append(one.log_probability[np.searchsorted(scored, reference)])
    kept_fits = [one.fit for one in found if one.fit is not None]
    fits = kept_fits if len(kept_fits) == len(found) else None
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

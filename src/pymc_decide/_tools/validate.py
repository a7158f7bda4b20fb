"""Scores from refits: held-out predictions, and how they change as the training set grows."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import clone

from pymc_decide._data.labels import Target, read_groups, read_labels
from pymc_decide._data.names import fix_seed, locate, quote, whole_number
from pymc_decide._data.prevalence import Prevalence, log, stated_prevalence
from pymc_decide._data.rows import Rows, read_rows
from pymc_decide._data.tables import length_and_index, take_rows
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._models.base import Classifier, cases_for, require_classifier
from pymc_decide._models.posterior import Degenerate, Fit, Posterior
from pymc_decide._models.refit import OwnFits, OwnRefit, assign_folds, hold_out, run_refits
from pymc_decide._prediction.draws import log_posterior
from pymc_decide._prediction.held_out import Folds, HeldOutScorer
from pymc_decide._prediction.prediction import Cases, Origin, OwnActions, Prediction
from pymc_decide._results import DRAWS, Intervals, Variables
from pymc_decide._scores.bootstrap import Sample
from pymc_decide._scores.rates import log_losses
from pymc_decide._types import FloatArray, IntArray, Seed
from pymc_decide._warnings import holding_warnings

_REBALANCED = 1.5  #: times a class's share, for its mean probability
_TIE = 1e-6  #: between two probabilities, which may be of single precision
_MODELS = ["plug-in", "Bayes"]
_DRAWS = 1000


def validate(
    model: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    prevalence: Any = None,
    folds: int = 10,
    repeats: int = 5,
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> Prediction:
    """Score every row by fits that never saw it, in repeated stratified folds.

    Everything is refitted in each fold: the prior, the maps, a stack's weights, a pipeline's steps.
    Pass the result to any function that scores a prediction. Each respects the folds, and its
    intervals are for the model fitted on all rows.

    Parameters
    ----------
    model
        One of this package's classifiers, or any scikit-learn classifier or pipeline with
        ``predict_proba``. It is cloned, and not changed.
    X, y
        All the rows.
    groups
        The unit that is independent, such as the patient. Its rows stay in one fold.
    prevalence
        The prevalence to predict for, as in ``classify``. Another library's model must then
        keep the class shares of its training rows, and so have no class weights.
    folds, repeats
        A class with fewer rows or groups than `folds` lowers their number. The spread between the
        repeats tells how much wider the intervals must be; with one, the worst case is assumed.
    n_jobs
        The number of processes, as in scikit-learn.
    random_state
        The seed of the folds, and of a model that has none.

    Returns
    -------
    Prediction
        Its ``probability`` is the mean over the repeats. Do not rank rows by it, as with
        ``roc_auc_score``: rows that different fits scored are not comparable.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from pymc_decide import BayesianDiscriminant, evaluate, validate
    >>> X, y = load_iris(return_X_y=True)
    >>> held = validate(BayesianDiscriminant("shared"), X, y)
    >>> round(evaluate(held, y)["accuracy"].item(), 2)
    0.98
    """
    shape = whole_number(repeats, "repeats"), whole_number(folds, "folds", least=2)
    seed = fix_seed(random_state)
    n_rows, index = (len(X), X.index) if isinstance(X, Rows) else length_and_index(X)
    fresh, target = _seeded_clone(model, seed), read_labels(y, n_rows, index)
    target.require_labels()
    target.require_one_spelling()
    if len(target.classes) < 2:
        raise ValueError("y has fewer than two classes, so there is nothing to validate.")
    units = None if groups is None else read_groups(groups, "groups", n_rows, target.index)[0]
    stated = stated_prevalence(prevalence, target.classes)
    fit = assign_folds(target.classes, target.codes, units, shape, seed)
    plan = _Plan(target, fit, units, stated, index, n_jobs)
    return Prediction(
        plan.own(fresh, X, y) if isinstance(fresh, Classifier) else plan.foreign(fresh, X)
    )


@dataclass(frozen=True)
class _Plan:
    target: Target
    fit: IntArray  #: (repeat, obs)
    groups: IntArray | None
    stated: Prevalence | None
    index: Any
    n_jobs: int | None

    def own(self, model: Classifier, X: Any, y: Any) -> Cases:
        """A fit to all rows gives each warning once. Its class shares hold for every fold, since
        those of a fold would lean away from the rows that it lacks."""
        training = model._read_in_memory(X, y)
        training = replace(training, rows=training.rows.copy())
        whole = clone(model)._keep(model._solve(training), training)
        prior = self.stated or replace(whole._posterior.prevalence, samples=None)
        refit = OwnRefit(model._refitter(-(-DRAWS // len(self.fit))), training, prior)
        held, fits = hold_out(refit, self.fit, self.target.codes, self.groups, self.n_jobs)
        cases = self._cases(held, prior, OwnFits(refit, [fit.posterior for fit in fits]))
        plug_in = partial(self._plug_in, refit, fits, prior)
        return replace(cases, origin=Origin(whole, training.rows, plug_in))

    def foreign(self, model: Any, X: Any) -> Cases:
        codes, refit = self.target.codes, _ForeignRefit(model, X, self.target, self.stated)
        held, outcomes = hold_out(refit, self.fit, codes, self.groups, self.n_jobs)
        for category, message in dict.fromkeys(one for fold in outcomes for one in fold.warnings):
            warnings.warn(message, category, stacklevel=3)
        shares = np.bincount(codes) / len(codes)
        mean = np.mean([fold.mean_probability for fold in outcomes], axis=0)
        if self.stated is not None and (mean > _REBALANCED * shares + 0.05).any():
            raise ValueError(
                "This model's probabilities do not average to the class shares of its training "
                "rows, as after class_weight= or resampling, so they cannot be moved to another "
                "prevalence. Remove that step, since prevalence= and the loss do its work."
            )
        cases = self._cases(held, self.stated or Prevalence(shares), None)
        origin = Origin(model, _for_description(X), None)
        return replace(cases, origin=origin, own=self._own_actions(outcomes))

    def _own_actions(self, outcomes: list["_ForeignFold"]) -> OwnActions | None:
        """None where every fit predicts its most probable label, as most models do."""
        if not any(fold.has_own_rule for fold in outcomes):
            return None
        codes = np.empty(self.fit.shape, int)
        for number, fold in enumerate(outcomes):
            repeat, rows = np.nonzero(self.fit == number)
            codes[repeat, rows] = fold.predicted[np.searchsorted(fold.scored, rows)]
        return OwnActions(codes)

    def _plug_in(self, refit: OwnRefit, fits: list[Fit], prior: Prevalence, estimate: str) -> Cases:
        shortcuts = (fit.plug_in(estimate) for fit in fits)  # in the order of the folds

        def score(train: IntArray, scored: IntArray) -> tuple[None, FloatArray]:
            return None, refit.score(next(shortcuts), scored)

        held = hold_out(score, self.fit, self.target.codes, self.groups, 1)[0]
        return self._cases(held, prior, None)

    def _cases(self, held: Folds, prior: Prevalence, fits: OwnFits | None) -> Cases:
        scorer = HeldOutScorer(held.log_probability, self.fit, prior, fits)
        rows = Rows.numbered(len(held.codes), self.index)
        return Cases(scorer, rows, self.stated, self.target.classes, folds=held)


def _for_description(X: Any) -> Rows | None:
    """A pipeline may take what is no table of ours, such as documents. A report then lists none."""
    try:
        with holding_warnings():
            return read_rows(X).copy()
    except (TypeError, ValueError):
        return None


def _seeded_clone(model: Any, seed: int) -> Any:
    if isinstance(model, type):
        raise TypeError(f"model is the class itself. Pass {model.__name__}(), with the brackets.")
    if not (hasattr(model, "fit") and hasattr(model, "predict_proba")):
        raise TypeError(
            f"model must be a classifier with fit and predict_proba, such as Stack() or a "
            f"scikit-learn pipeline, not {model!r:.60}."
        )
    fresh = clone(model)
    unseeded = [
        k
        for k, v in fresh.get_params().items()
        if k.split("__")[-1] == "random_state" and v is None
    ]
    return fresh.set_params(**dict.fromkeys(unseeded, seed))


@dataclass(frozen=True)
class _ForeignFold:
    """What is kept of another library's fit."""

    warnings: list[tuple[Any, str]]  #: so that each can be shown once
    scored: IntArray
    predicted: IntArray  #: the label that it gave each of those rows
    has_own_rule: bool  #: that is not always the most probable one
    mean_probability: FloatArray


@dataclass(frozen=True)
class _ForeignRefit:
    model: Any
    X: Any
    target: Target
    stated: Prevalence | None

    def __call__(self, train: IntArray, scored: IntArray) -> tuple[_ForeignFold, FloatArray]:
        labels, codes = self.target.classes, self.target.codes[train]
        y, rows = labels[codes], take_rows(self.X, scored)
        if self.target.typed and labels.dtype.kind in "OU":
            y = pd.Series(y, dtype="category").array
        with warnings.catch_warnings(record=True) as caught:
            fitted = clone(self.model).fit(take_rows(self.X, train), y)
            found = np.asarray(fitted.predict_proba(rows), dtype=float)
            named = fitted.predict(rows) if hasattr(fitted, "predict") else None
        if not np.isfinite(found).all():
            raise ValueError(f"In a fold, {type(fitted).__name__} gave probabilities that are NaN.")
        found = found[:, locate(labels, fitted.classes_, "The model of a fold", "label")]
        predicted = (
            found.argmax(axis=1) if named is None else np.searchsorted(labels, np.ravel(named))
        )
        own_rule = (found[np.arange(len(found)), predicted] < found.max(axis=1) - _TIE).any()
        said = [(one.category, str(one.message)) for one in caught]
        fold, logs = _ForeignFold(said, scored, predicted, own_rule, found.mean(axis=0)), log(found)
        if self.stated is not None:
            logs = log_posterior(logs - np.log(np.bincount(codes) / len(codes)), self.stated.mean)
        return fold, logs


def learning_curve(
    model: Classifier,
    X: Any,
    y: Any,
    loss: Loss | None = None,
    *,
    sizes: Any = None,
    repeats: int = 50,
    estimate: str = "mle",
    prevalence: Any = None,
    n_jobs: int | None = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    random_state: Seed = 0,
) -> xr.Dataset:
    """Train on repeated stratified splits of each size, and test on the other rows.

    Parameters
    ----------
    model
        Gives the settings. It is cloned, and not changed.
    sizes
        Training rows in all. By default six, up to 70% of the rows.
    repeats
        The number of splits at each size.
    estimate
        The plug-in's, as in ``plug_in``.
    n_jobs
        The number of processes, as in scikit-learn.
    X, y, loss, prevalence, ci_prob, ci_kind, random_state
        As in :func:`evaluate`.

    Returns
    -------
    xarray.Dataset
        The means over splits of ``risk(model, size)`` and ``log_loss``, and of ``risk_diff(size)``
        and ``log_loss_diff``, Bayes minus plug-in. Each ``_ci`` spans the single splits, so it says
        what one study of that size could get. ``undefined(model, size)`` is the share of splits
        with a singular covariance; where it is above 0, the means are NaN.
    """
    model, intervals = require_classifier(model), Intervals(ci_prob, ci_kind)
    training, seed = model._read_in_memory(X, y), fix_seed(random_state)
    sample = Sample.of(training.labels, training.codes)
    costs, grid = costs_for(loss, sample.labels), _sizes(sizes, sample)
    stated = stated_prevalence(prevalence, sample.labels)

    def score(posterior: Posterior, test: IntArray) -> tuple[Any, Any]:
        rows = training.take(test).rows.used_by(posterior.schema)
        logs = cases_for(posterior, rows, prevalence).log_probability
        held = Sample.of(sample.labels, sample.codes[test], stated)
        incurred = costs.incurred(costs.choose(np.exp(logs)), held.codes)
        return held.mean(incurred), held.mean(log_losses(logs, held.codes))

    def one_split(job: tuple[int, int]) -> FloatArray:
        state = int(np.random.default_rng([seed, *job]).integers(2**31))
        train, test = _split(sample, job[0], state)
        result, fresh = np.full((2, 2), np.nan), clone(model).set_params(random_state=state)
        try:
            fit = fresh._solve(training.take(train), brief=_DRAWS)
            result[1] = score(fit.posterior, test)
            result[0] = score(fit.plug_in(estimate), test)
        except Degenerate:
            pass  # it stays NaN, and is counted in `undefined`
        return result

    jobs = [(size, i) for size in grid for i in range(whole_number(repeats, "repeats", least=2))]
    results = run_refits(one_split, jobs, "Fitting splits", n_jobs)
    scores = np.reshape(results, (len(grid), repeats, 2, 2)).transpose(3, 1, 2, 0)
    dims = ("model", "size")
    variables: Variables = {"undefined": (dims, np.isnan(scores[0]).mean(axis=0))}
    for name, values in zip(("risk", "log_loss"), scores, strict=True):
        gaps = values[:, 1] - values[:, 0]
        variables |= intervals.variables(name, values.mean(axis=0), values, dims)
        variables |= intervals.variables(f"{name}_diff", gaps.mean(axis=0), gaps, dims[1:])
    covers = "the results of single splits of these rows"
    return intervals.dataset(variables, {"model": _MODELS, "size": grid}, covers, repeats=repeats)


def _sizes(sizes: Any, sample: Sample) -> list[int]:
    if sizes is None:
        least = 3 * len(sample.codes) / sample.class_mass.min()
        most = 0.7 * len(sample.codes)
        sizes = np.geomspace(min(least, most), most, 6).astype(int)
    grid = sorted({whole_number(size, "Each of sizes") for size in np.atleast_1d(sizes).tolist()})
    n_labels, n_rows = len(sample.labels), len(sample.codes)
    if not grid or grid[0] <= n_labels or grid[-1] > n_rows - n_labels:
        raise ValueError(f"sizes must lie between {n_labels + 1} and {n_rows - n_labels}: {grid}.")
    return grid


def _split(sample: Sample, size: int, state: int) -> tuple[IntArray, IntArray]:
    from sklearn.model_selection import train_test_split

    every = np.arange(len(sample.codes))
    train, test = train_test_split(
        every, train_size=size, stratify=sample.codes, random_state=state
    )
    if lacking := sorted(set(sample.codes.tolist()) - set(sample.codes[train].tolist())):
        raise ValueError(
            f"A stratified sample of {size} rows has none of the class "
            f"{quote(sample.labels[lacking])}. Pass larger sizes=."
        )
    return train, test

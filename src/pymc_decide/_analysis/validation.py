"""Predictions for the training rows, each from fits that never saw it."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from pymc_decide._data.arguments import fix_seed, whole_number
from pymc_decide._data.labels import Target, read_labels
from pymc_decide._data.names import locate
from pymc_decide._data.prevalence import Prevalence, log, stated_prevalence
from pymc_decide._data.row_values import read_groups
from pymc_decide._data.rows import Rows, read_rows
from pymc_decide._data.tables import length_and_index, take_rows
from pymc_decide._estimators.base import Classifier
from pymc_decide._estimators.refit import OwnFits, OwnRefit, assign_folds, hold_out
from pymc_decide._families.protocols import Fit
from pymc_decide._prediction.folds import Folds, HeldOutScorer
from pymc_decide._prediction.prediction import Cases, Origin, OwnActions, Prediction
from pymc_decide._prediction.scorer import log_posterior
from pymc_decide._results import DRAWS
from pymc_decide._types import FloatArray, IntArray, Seed
from pymc_decide._warnings import holding_warnings

_REBALANCED = 1.5  #: times a class's share, for its mean probability
_TIE = 1e-6  #: between two probabilities, which may be of single precision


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

"""Predictions for the training rows, each from fits that never saw it."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from pymc_decide._data.arguments import fix_seed, whole_number
from pymc_decide._data.labels import Target, read_labels
from pymc_decide._data.names import locate
from pymc_decide._data.prevalence import Prevalence, log, stated_prevalence
from pymc_decide._data.row_values import read_groups
from pymc_decide._data.rows import Rows
from pymc_decide._data.tables import length_and_index, take_rows
from pymc_decide._estimators.base import Classifier
from pymc_decide._estimators.refit import OwnFits, OwnRefit, assign_folds, hold_out
from pymc_decide._prediction.folds import HeldOutScorer
from pymc_decide._prediction.prediction import Cases, Prediction
from pymc_decide._prediction.scorer import log_posterior
from pymc_decide._results import DRAWS
from pymc_decide._types import FloatArray, IntArray, Seed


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
        The prevalence to predict for, as in ``classify``.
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
    seed, (n_rows, index) = fix_seed(random_state), length_and_index(X)
    fresh, target = _seeded_clone(model, seed), read_labels(y, n_rows, index)
    target.require_labels()
    if len(target.classes) < 2:
        raise ValueError("y has fewer than two classes, so there is nothing to validate.")
    units = None if groups is None else read_groups(groups, "groups", n_rows, target.index)[0]
    stated = stated_prevalence(prevalence, target.classes)
    refit: OwnRefit | _ForeignRefit
    if isinstance(fresh, Classifier):
        training, solve = fresh._read_in_memory(X, y), fresh._refitter(-(-DRAWS // shape[0]))
        # A fit to all rows gives each warning once. Its class shares hold for every fold, since
        # those of a fold would lean away from the rows that it lacks.
        prior = stated or replace(solve(training).prevalence, samples=None)
        refit = OwnRefit(solve, replace(training, rows=training.rows.copy()), prior)
    else:
        prior = stated or Prevalence(np.bincount(target.codes) / n_rows)
        refit = _ForeignRefit(fresh, X, target, stated)
    fit = assign_folds(target.classes, target.codes, units, shape, seed)
    held, outcomes = hold_out(refit, fit, target.codes, units, n_jobs)
    fits = OwnFits(refit, outcomes) if isinstance(refit, OwnRefit) else None
    if fits is None:
        for category, message in dict.fromkeys(one for caught in outcomes for one in caught):
            warnings.warn(message, category, stacklevel=2)
    scorer, rows = (
        HeldOutScorer(held.log_probability, fit, prior, fits),
        Rows.numbered(n_rows, index),
    )
    typical = scorer.typicality(rows.values[:1]) is not None
    return Prediction(
        Cases(scorer, rows, stated, target.classes, knows_typicality=typical, folds=held)
    )


def _seeded_clone(model: Any, seed: int) -> Any:
    if not (hasattr(model, "fit") and hasattr(model, "predict_proba")) or isinstance(model, type):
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
class _ForeignRefit:
    """Gives the warnings of each fit in its place, so that each can be shown once."""

    model: Any
    X: Any
    target: Target
    stated: Prevalence | None

    def __call__(self, train: IntArray, scored: IntArray) -> tuple[Any, FloatArray]:
        labels, codes = self.target.classes, self.target.codes[train]
        with warnings.catch_warnings(record=True) as caught:
            fitted = clone(self.model).fit(take_rows(self.X, train), labels[codes])
            found = np.asarray(fitted.predict_proba(take_rows(self.X, scored)), dtype=float)
        if not np.isfinite(found).all():
            raise ValueError(f"In a fold, {type(fitted).__name__} gave probabilities that are NaN.")
        logs = log(found[:, locate(labels, fitted.classes_, "The model of a fold", "label")])
        if self.stated is not None:
            logs = log_posterior(logs - np.log(np.bincount(codes)), self.stated.mean)
        return [(one.category, str(one.message)) for one in caught], logs

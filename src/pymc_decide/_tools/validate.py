"""Score every row by fits that never saw it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pymc_decide._data.names import fix_seed, whole_number
from pymc_decide._data.prevalence import Prevalence, stated_prevalence
from pymc_decide._data.rows import Rows, read_rows
from pymc_decide._fitting.design_effect import StudyDesign, describe
from pymc_decide._fitting.folds import partition
from pymc_decide._fitting.posterior import Description, class_shares
from pymc_decide._fitting.refit import HeldOut, common_prior, hold_out
from pymc_decide._models.base import Classifier, Model, seeded
from pymc_decide._models.composites import final_step
from pymc_decide._models.outside.adapter import (
    describe_outside,
    refits_for,
    require_classifier,
    require_refittable,
)
from pymc_decide._prediction.prediction import Cases, Origin, Prediction
from pymc_decide._results import DRAWS
from pymc_decide._rule.in_folds import RuleInFolds
from pymc_decide._rule.rule import Rule
from pymc_decide._types import Seed
from pymc_decide._warnings import holding_warnings


def validate(
    model: Any,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    prevalence: Any = None,
    folds: int = 10,
    repeats: int = 5,
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> Prediction:
    """Score every row by fits that never saw it, in repeated stratified folds.

    Everything is refitted in each fold: the prior, the transforms, a stack's weights, a pipeline's
    steps. Pass the result to any function that scores a prediction. Each respects the folds, and
    its intervals are for the model fitted on all rows.

    Parameters
    ----------
    model
        One of this package's classifiers, or any scikit-learn classifier or pipeline with
        ``predict_proba``. It is cloned, and not changed. Ours keep their draws at the end of a
        pipeline, and so does any model whose ``classify`` gives a prediction with draws.
        A :class:`Rule` has its cuts chosen anew in each fold, and keeps its actions and its loss.
        What ``plug_in`` gave is estimated anew in each fold.
    X, y
        All the rows.
    sample_weight
        How many rows each one stands for, in every fit and by default in the scores. The cases on
        one line of a frequency table are spread over the folds.
    groups
        The unit that is independent, such as the patient. Its rows stay in one fold, also in a
        model's inner folds. Without it, rows that are copies in their continuous columns do.
    prevalence
        The prevalence to predict for, as in ``classify``. Another library's model must then
        keep the class shares of its training rows, and so have no class weights.
    folds, repeats
        A class with fewer rows or groups than `folds` lowers their number. The spread between the
        repeats tells how much wider the intervals must be; with one, the worst case is assumed.
        Where a fold has only one group, up to as many fits again leave out two, for the AUC.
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
    rule, estimate = model if isinstance(model, Rule) else None, None
    if rule is not None:
        if prevalence is not None:
            raise ValueError("A rule decides for its own prevalence. Pass prevalence= to the Rule.")
        model, prevalence = rule.model, rule.prevalence
    elif isinstance(model, Model) and model._estimated_by is not None:
        model, estimate = model._estimated_by
    require_classifier(model)
    require_refittable(model)
    fresh = seeded(model, seed := fix_seed(random_state))
    refits, table = refits_for(fresh, X, y, sample_weight, groups, DRAWS)
    training = refits.training
    if len(training.labels) < 2:
        raise ValueError("y has fewer than two classes, so there is nothing to validate.")
    if training.groups is not None and not np.ptp(training.groups):
        raise ValueError("groups has only one group, so none can be held out.")
    stated = stated_prevalence(prevalence, training.labels)
    pieces, parts = partition(training, table, shape, seed)
    whole, common = None, stated
    if isinstance(final_step(fresh), Classifier):
        whole = refits.fit_whole()
        if stated is not None:
            whole.posterior.require_known_prevalence()
        common = common_prior(whole.posterior, stated)
    # The class shares of all rows would tell each fit those of the groups that it lacks.
    in_folds = common if parts.groups is None else stated
    on_pieces = replace(
        refits, training=pieces, effort=refits.effort.for_refit(math.ceil(DRAWS / len(parts.fit)))
    )
    ruled = rule and RuleInFolds.of(rule, refits, on_pieces, table, parts, in_folds)
    held = hold_out(on_pieces, parts, in_folds, n_jobs, act=ruled.act if ruled else None)
    rows = training.rows if isinstance(fresh, Classifier) else _for_description(X)
    if whole is None:
        cases = held.cases(stated or class_shares(training.class_rows), stated)
        cases = replace(cases, origin=Origin(partial(describe_outside, fresh), rows=rows))
    else:
        prior = common or whole.posterior.prevalence
        posterior = whole.posterior if isinstance(fresh, Classifier) else None
        described = partial(describe, whole, StudyDesign.of(training))
        origin = Origin(described, posterior, whole, rows, partial(_plug_in, held, prior, stated))
        if estimate is None:
            cases = replace(held.cases(prior, stated), origin=origin)
        else:
            origin = Origin(partial(_describe_plug_in, described, estimate), rows=rows)
            cases = replace(_plug_in(held, prior, stated, estimate), origin=origin)
        cases = replace(cases, knows_prior=common is not None)
    return Prediction(ruled.attached(cases) if ruled else cases)


def _describe_plug_in(described: Callable[[], Description], estimate: str) -> Description:
    own = described()
    method = f"{own.method} The plug-in took its {estimate!r} estimates as known."
    return replace(own, kind=f"the plug-in of {own.kind}", method=method)


def _plug_in(held: HeldOut, prior: Prevalence, stated: Prevalence | None, estimate: str) -> Cases:
    return held.plug_in(estimate).cases(prior, stated)


def _for_description(X: Any) -> Rows | None:
    """A pipeline may take what is no table of ours, such as documents. A report then lists none."""
    try:
        with holding_warnings():
            return read_rows(X).copy()
    except (TypeError, ValueError):
        return None

"""Scores from refits: held-out predictions, and how they change as the training set grows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.labels import read_groups
from pymc_decide._data.names import fix_seed, quote, whole_number
from pymc_decide._data.prevalence import Prevalence, stated_prevalence
from pymc_decide._data.rows import Rows, read_rows
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._models.base import Classifier, seeded
from pymc_decide._models.outside import describe_outside, final_step, refits_for, require_classifier
from pymc_decide._models.posterior import Degenerate, Posterior, class_shares
from pymc_decide._models.refit import HeldOut, assign_folds, common_prior, hold_out, run_refits
from pymc_decide._prediction.prediction import Cases, Origin, Prediction
from pymc_decide._results import DRAWS, Intervals, Variables
from pymc_decide._scores.bootstrap import Sample
from pymc_decide._scores.rates import log_losses
from pymc_decide._types import FloatArray, IntArray, Seed
from pymc_decide._warnings import holding_warnings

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

    Everything is refitted in each fold: the prior, the transforms, a stack's weights, a pipeline's
    steps. Pass the result to any function that scores a prediction. Each respects the folds, and
    its intervals are for the model fitted on all rows.

    Parameters
    ----------
    model
        One of this package's classifiers, or any scikit-learn classifier or pipeline with
        ``predict_proba``. It is cloned, and not changed. Ours keep their draws at the end of a
        pipeline, and so does any model whose ``classify`` gives a prediction with draws.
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
    require_classifier(model)
    fresh = seeded(model, seed := fix_seed(random_state))
    refits = refits_for(fresh, X, y, -(-DRAWS // shape[0]))
    training, index = refits.training, refits.training.target.index
    if len(training.labels) < 2:
        raise ValueError("y has fewer than two classes, so there is nothing to validate.")
    units = None if groups is None else read_groups(groups, "groups", len(training.rows), index)[0]
    stated = stated_prevalence(prevalence, training.labels)
    fit = assign_folds(training.labels, training.codes, units, shape, seed)
    rows = training.rows if isinstance(fresh, Classifier) else _for_description(X)
    if not isinstance(final_step(fresh), Classifier):
        held = hold_out(refits, fit, stated, units, n_jobs)
        cases = held.cases(stated or class_shares(training.class_rows), stated)
        return Prediction(
            replace(cases, origin=Origin(partial(describe_outside, fresh), rows=rows))
        )
    whole = refits.solve(training)  # it gives each warning once
    if stated is not None:
        whole.posterior.require_known_prevalence()
    common = common_prior(whole.posterior, stated)
    held, prior = hold_out(refits, fit, common, units, n_jobs), common or whole.posterior.prevalence
    posterior = whole.posterior if isinstance(fresh, Classifier) else None
    origin = Origin(whole.describe, posterior, whole, rows, partial(_plug_in, held, prior, stated))
    return Prediction(
        replace(held.cases(prior, stated), knows_prior=common is not None, origin=origin)
    )


def _plug_in(held: HeldOut, prior: Prevalence, stated: Prevalence | None, estimate: str) -> Cases:
    return held.plug_in(estimate).cases(prior, stated)


def _for_description(X: Any) -> Rows | None:
    """A pipeline may take what is no table of ours, such as documents. A report then lists none."""
    try:
        with holding_warnings():
            return read_rows(X).copy()
    except (TypeError, ValueError):
        return None


def learning_curve(
    model: Any,
    X: Any,
    y: Any,
    loss: Loss | None = None,
    *,
    sizes: Any = None,
    repeats: int = 50,
    estimate: str | None = None,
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
        The plug-in's, as in ``plug_in``. By default ``"mle"``, or ``"posterior_mean"`` for a model
        that has no other.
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
    require_classifier(model)
    intervals, seed = Intervals(ci_prob, ci_kind), fix_seed(random_state)
    refits = refits_for(seeded(model, seed), X, y, _DRAWS)
    sample = Sample.of(refits.training.labels, refits.training.codes)
    costs, grid = costs_for(loss, sample.labels), _sizes(sizes, sample)
    stated = stated_prevalence(prevalence, sample.labels)

    def score(posterior: Posterior, test: IntArray) -> tuple[Any, Any]:
        logs = refits.log_probability(posterior, test, stated)
        held = Sample.of(sample.labels, sample.codes[test], stated)
        incurred = costs.incurred(costs.choose(np.exp(logs)), held.codes)
        return held.mean(incurred), held.mean(log_losses(logs, held.codes))

    def one_split(job: tuple[int, int]) -> FloatArray:
        state = int(np.random.default_rng([seed, *job]).integers(2**31))
        (train, test), result = _split(sample, job[0], state), np.full((2, 2), np.nan)
        try:
            fit = refits.fit(train)
            result[1] = score(fit.posterior, test)
            default = "mle" if "mle" in fit.estimates else "posterior_mean"
            result[0] = score(fit.plug_in(estimate or default), test)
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

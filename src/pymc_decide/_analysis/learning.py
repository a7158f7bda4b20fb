"""Plug-in against Bayes, as the training set grows."""

from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import clone

from pymc_decide._data.arguments import fix_seed, whole_number
from pymc_decide._data.names import quote
from pymc_decide._data.prevalence import stated_prevalence
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._estimators.base import Classifier, cases_for, require_classifier
from pymc_decide._estimators.refit import run_refits
from pymc_decide._evaluation.means import log_losses
from pymc_decide._evaluation.sample import Sample
from pymc_decide._families.protocols import Degenerate, Posterior
from pymc_decide._results import Intervals, Variables
from pymc_decide._types import FloatArray, IntArray, Seed

_MODELS = ["plug-in", "Bayes"]
_DRAWS = 1000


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

"""How the plug-in and Bayes compare as the training set grows."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.names import fix_seed, quote, whole_number
from pymc_decide._data.prevalence import log, stated_prevalence
from pymc_decide._data.repeats import are_whole
from pymc_decide._data.rows import Rows
from pymc_decide._data.training import Training
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._fitting.cross_fit import Split, cross_fit
from pymc_decide._fitting.posterior import Degenerate, class_shares
from pymc_decide._fitting.prepared import Prepared
from pymc_decide._models.base import seeded
from pymc_decide._models.outside.adapter import refits_for, require_classifier, require_refittable
from pymc_decide._results import Intervals, Variables
from pymc_decide._runtime import require_memory
from pymc_decide._scores.rates import log_losses
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._types import BoolArray, FloatArray, IntArray, Seed

_MODELS = ["plug-in", "posterior-mean plug-in", "Bayes"]
#: Each difference, as the places of its two models.
_DIFFERENCES = {"risk_diff": (2, 0), "shrinkage_diff": (1, 0), "integration_diff": (2, 1)}
_DRAWS = 1000
_SIZES = 6  #: by default, in a geometric series: enough to show the curve's bend
_RAREST_ROWS = 3  #: of the rarest class at the smallest of them, so that it has a spread
_TRAINING_SHARE = 0.7  #: at the largest of them, which leaves enough rows to test on
_TRIES = 200  #: at random, for groups that leave every class on both sides


def learning_curve(
    model: Any,
    X: Any,
    y: Any,
    loss: Loss | None = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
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
    sample_weight, groups
        As in :func:`validate`. No group has rows on both sides of a split.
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
        The means over splits of ``risk(model, size)`` and ``log_loss``, for the ``"plug-in"``, the
        ``"posterior-mean plug-in"`` and ``"Bayes"``; and ``baseline_risk(size)``, of ignoring the
        features. ``risk_diff(size)`` and ``log_loss_diff`` are Bayes minus the plug-in. The first
        is the sum of ``shrinkage_diff``, which the prior makes, and ``integration_diff``, which
        averaging over the parameters adds.

        Each quantity has its single splits in ``_splits``. Its ``_ci`` spans those, so it says what
        one study of that size could get. ``undefined(model, size)`` is the share of splits with no
        such estimate, as with a singular covariance; where it is above 0, the means are NaN.
    """
    require_classifier(model)
    require_refittable(model)
    intervals, seed = Intervals(ci_prob, ci_kind), fix_seed(random_state)
    refits, table = refits_for(seeded(model, seed), X, y, sample_weight, groups, _DRAWS)
    training = refits.training
    costs = costs_for(loss, training.labels, (len(training.rows), training.rows.index))
    pieces, rows, units = _cases(training, table)
    refits = replace(refits, training=pieces)
    sample = ScoredRows(
        pieces.labels, pieces.codes, rows, np.ones(len(rows)), pieces.weights, units
    )
    strata, follow_up = _strata(sample, pieces.unknown), pieces.target.follow_up
    grid, stated = _sizes(sizes, strata), stated_prevalence(prevalence, sample.labels)

    def score(logs: FloatArray, test: IntArray) -> tuple[Any, Any]:
        held = replace(sample.take(test), pieces=np.arange(len(test)))
        held = replace(held.of_known_outcome(follow_up and follow_up.take(test)), stated=stated)
        logs = logs[held.places]
        own = costs.at(held.rows)
        incurred = own.incurred(own.choose(np.exp(logs)), held.codes)
        return held.mean(incurred), held.mean(log_losses(logs, held.codes))

    def one_split(prepared: Prepared, split: Split) -> FloatArray:
        """(the three models and the baseline, the two scores). What is undefined stays NaN."""
        test, result = split.test, np.full((4, 2), np.nan)
        shares = (stated or class_shares(prepared.as_given.class_rows)).mean
        result[3] = score(np.tile(log(shares), (len(test), 1)), test)
        with suppress(Degenerate):
            fit = refits.fit(prepared)
            result[2] = score(refits.log_probability(fit.posterior, test, stated), test)
            first = estimate or ("mle" if "mle" in fit.estimates else "posterior_mean")
            for m, name in enumerate((first, "posterior_mean")):
                with suppress(Degenerate):
                    result[m] = score(refits.log_probability(fit.plug_in(name), test, stated), test)
        return result

    jobs = [(size, i) for size in grid for i in range(whole_number(repeats, "repeats", least=2))]
    states = [int(np.random.default_rng([seed, *job]).integers(2**31)) for job in jobs]
    splits_of_rows = [
        Split(*_split(strata, size, state)) for (size, _), state in zip(jobs, states, strict=True)
    ]
    results = cross_fit(pieces, splits_of_rows, one_split, "Fitting splits", n_jobs)
    risk, log_loss = np.reshape(results, (len(grid), repeats, 4, 2)).transpose(3, 1, 2, 0)
    splits = {"risk": risk[:, :3], "baseline_risk": risk[:, 3]}
    splits |= {name: risk[:, a] - risk[:, b] for name, (a, b) in _DIFFERENCES.items()}
    splits |= {"log_loss": log_loss[:, :3], "log_loss_diff": log_loss[:, 2] - log_loss[:, 0]}
    variables: Variables = {"undefined": (("model", "size"), np.isnan(risk[:, :3]).mean(axis=0))}
    for name, values in splits.items():
        dims = ("model", "size")[3 - values.ndim :]
        variables |= intervals.variables(name, values.mean(axis=0), values, dims)
        variables[f"{name}_splits"] = (*dims, "split"), np.moveaxis(values, 0, -1)
    covers = "the results of single splits of these rows"
    return intervals.dataset(variables, {"model": _MODELS, "size": grid}, covers, repeats=repeats)


def _cases(training: Training, table: Rows | None) -> tuple[Training, IntArray, IntArray | None]:
    """One piece for each case that a whole weight stands for, its row, and the units that no split
    parts."""
    if training.groups is not None and not np.ptp(training.groups):
        raise ValueError("groups has only one group, so none can be held out.")
    require_memory(4 * training.counts.sum(), "The rows behind these weights", "Scale them down.")
    kept = np.flatnonzero(training.counts)
    pieces, rows, units = training.take(kept).for_folds(np.inf, table and table.take(kept))
    if units is None or pieces.weights is None or not are_whole(pieces.weights):
        return pieces, kept[rows], units
    each = np.repeat(np.arange(len(units)), pieces.weights.astype(int))
    return pieces.take(each).weighed(None), kept[rows[each]], units[each]


def _strata(sample: ScoredRows, censored: BoolArray) -> ScoredRows:
    """Censored rows are a class of their own in a split, unless they would be the rarest."""
    if censored.sum() < max(np.bincount(sample.codes[~censored]).min(), 2):
        return sample
    labels = np.array([*sample.labels, "censored"], object)
    return replace(
        sample, labels=labels, codes=np.where(censored, len(sample.labels), sample.codes)
    )


def _sizes(sizes: Any, sample: ScoredRows) -> list[int]:
    if sizes is None:
        least = _RAREST_ROWS * len(sample.codes) / max(np.bincount(sample.codes).min(), 1)
        most = _TRAINING_SHARE * len(sample.codes)
        if sample.groups is not None:
            most = min(most, len(sample.codes) - np.bincount(sample.groups).max())
        sizes = np.geomspace(min(least, most), most, _SIZES).astype(int)
    grid = sorted({whole_number(size, "Each of sizes") for size in np.atleast_1d(sizes).tolist()})
    n_labels, n_rows = len(sample.labels), len(sample.codes)
    if not grid or grid[0] <= n_labels or grid[-1] > n_rows - n_labels:
        raise ValueError(f"sizes must lie between {n_labels + 1} and {n_rows - n_labels}: {grid}.")
    return grid


def _split(sample: ScoredRows, size: int, state: int) -> tuple[IntArray, IntArray]:
    from sklearn.model_selection import train_test_split

    if sample.groups is None:
        every = np.arange(len(sample.codes))
        train, test = train_test_split(
            every, train_size=size, stratify=sample.codes, random_state=state
        )
    else:
        train, test = _split_groups(sample.codes, sample.groups, size, state)
    if lacking := sorted(set(sample.codes.tolist()) - set(sample.codes[train].tolist())):
        raise ValueError(
            f"A stratified sample of {size} rows has none of the class "
            f"{quote(sample.labels[lacking])}. Pass larger sizes=."
        )
    return train, test


def _split_groups(
    codes: IntArray, groups: IntArray, size: int, state: int
) -> tuple[IntArray, IntArray]:
    """Whole groups train, and as many rows of one more as make up the size. Its others sit out."""
    rng, n_groups, n_labels = np.random.default_rng(state), groups.max() + 1, len(np.unique(codes))
    rarest = np.full(n_groups, len(codes))
    np.minimum.at(rarest, groups, np.bincount(codes)[codes])
    for attempt in range(_TRIES):
        turn = _interleaved(rarest * (attempt == 0), rng)[groups]
        within = _interleaved(groups * (codes.max() + 1) + codes, rng)
        train = np.lexsort([within, turn])[:size]
        test = np.flatnonzero(turn > turn[train].max())
        if len(np.unique(codes[train])) == len(np.unique(codes[test])) == n_labels:
            return train, test
    raise ValueError(
        f"No groups give {size} training rows of every class, and leave every class to test on. "
        "Pass other sizes=."
    )


def _interleaved(strata: IntArray, rng: np.random.Generator) -> FloatArray:
    """A random place from 0 to 1 for each, evenly spaced within a stratum."""
    order, place = rng.permutation(len(strata)), np.empty(len(strata))
    members = pd.Series(strata[order]).groupby(strata[order])
    place[order] = (members.cumcount() + rng.random(len(strata))) / members.transform("size")
    return place

"""Paired comparisons of predictions for the same rows."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.labels import side_name
from pymc_decide._data.tables import as_coordinate
from pymc_decide._decision.costs import Costs, case_actions
from pymc_decide._decision.loss import Loss, costs_for, ruling_loss
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, Variables, storable
from pymc_decide._scores.bootstrap import Bootstrap, widened
from pymc_decide._scores.sample import LacksClass, ScoredRows
from pymc_decide._scores.scoring import Evaluation, Predictor, inflation
from pymc_decide._scores.table import Found, shown_in
from pymc_decide._scores.weighting import Weighting
from pymc_decide._types import Array, FloatArray, Seed


def compare(
    predictions: Mapping[Any, Any],
    y: Any,
    loss: Loss | None = None,
    *,
    positive: Any = None,
    prevalence: Any = None,
    counts: Any = None,
    weights: Any = None,
    groups: Any = None,
    by: Any = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Compare models and markers on the same rows and the same bootstrap weights.

    Parameters
    ----------
    predictions
        ``{name: prediction}``. Differences are taken from the first. Any classifier can take part
        through :func:`validate` or :meth:`Prediction.from_probability`. In place of a prediction,
        one score for each row is a plain marker, which has an AUC, and NaN for all else.
    y, loss, positive, prevalence, counts, weights, groups, by
        As in :func:`evaluate`.
    ci_prob, ci_kind, draws, random_state
        As in :func:`evaluate`.

    Returns
    -------
    xarray.Dataset
        By ``model``: ``risk``, ``log_loss`` and, with a positive label, ``auc``, each with ``_ci``,
        ``_diff`` and ``_diff_ci``; ``prob_best``, the probability of the least risk; ``flips``, the
        number of actions that differ from the first model's, and ``flip_cost``, what those cost in
        all, not reweighted. By case: ``decision(model, obs)``, ``cost(model, obs)``,
        ``probability(model, obs, label)``, ``truth(obs)`` and ``disagree(obs)``. With `by`,
        differences from the first subgroup end in ``_subgroup_diff``.

    Examples
    --------
    What the prior's shrinkage changes, and then what integrating adds to that:

    >>> from pymc_decide import BayesianDiscriminant, GaussianClasses, compare
    >>> halves = {0: 0.5, 1: 0.5}
    >>> truth = GaussianClasses(mean={0: [0] * 6, 1: [1] * 6}, cov=1, prevalence=halves)
    >>> model = BayesianDiscriminant("full").fit(*truth.sample(24))
    >>> X, y = truth.sample(2000, random_state=1)
    >>> three = {"mle": model.plug_in(), "means": model.plug_in("posterior_mean"), "Bayes": model}
    >>> result = compare({name: one.classify(X) for name, one in three.items()}, y)
    >>> result["risk"].diff("model").values.round(2).tolist()
    [-0.11, 0.0]
    """
    intervals, sampling = Intervals(ci_prob, ci_kind), MonteCarlo.read(draws, random_state)
    weighting = Weighting(prevalence, counts, weights, groups, by)
    evaluation = Evaluation.of_several(predictions, y, weighting, markers=True)
    models = list(evaluation.models.values())
    loss = ruling_loss(loss, *(one.cases for one in models))
    modelled = np.array([one.cases is not None for one in models])
    place = evaluation.positive(positive, required=not modelled.all())
    if place is not None and positive is None and not all(one.ranks(place) for one in models):
        place = None
    paired = by is not None or all(one.folds is None or one.folds.has_pairs for one in models)
    costs = costs_for(loss, evaluation.labels, (len(evaluation.codes), evaluation.index))

    def metric(function: Any, boot: Bootstrap, some: list[Predictor]) -> Found:
        try:
            return function(boot, some, costs, place)
        except LacksClass:
            if by is None or len(boot.sample.members) == len(evaluation.sample.members):
                raise
            return np.full(len(some), np.nan), np.full((boot.size, len(some)), np.nan), 0

    def score(boot: Bootstrap) -> xr.Dataset:
        variables: Variables = {}
        for name, one in shown_in("compare").items():
            if (ranks := name == "auc") and (place is None or (modelled.all() and not paired)):
                continue
            found, joint = _paired(
                name, partial(metric, one.function), boot, models, modelled | ranks, intervals
            )
            variables |= found
            if name == "risk":
                contested = modelled & (modelled.all() or modelled.sum() > 1)
                variables["prob_best"] = (
                    "model",
                    np.where(contested, _share_of_least(joint), np.nan),
                )
        covers = f"{evaluation.covers}; differences are paired"
        return intervals.dataset(variables, {"model": evaluation.names}, covers)

    result = evaluation.run(score, sampling, intervals, "subgroup_diff")
    result.attrs["largest_cost"] = float(costs.expected.max())
    obs = as_coordinate(evaluation.index, len(evaluation.codes))
    result = result.assign_coords(obs=obs, label=evaluation.labels).assign(
        _by_case(evaluation, costs)
    )
    if place is not None:
        result.attrs["positive"] = side_name(evaluation.labels, place)
    if isinstance(place, tuple):
        result.attrs["positive_labels"] = [str(evaluation.labels[k]) for k in place]
    return storable(evaluation.in_order(result))


def _paired(
    name: str,
    metric: Callable[[Bootstrap, list[Predictor]], Found],
    boot: Bootstrap,
    models: list[Predictor],
    able: Array,
    intervals: Intervals,
) -> tuple[Variables, FloatArray]:
    """A score and its differences from the first model's, and such differences on shared draws.

    On folds, each model and each difference has a bootstrap as wide as its own instability.
    """
    copies = [_first_alike(one, models, boot.sample) for one in models]
    distinct = sorted({copies[m] for m in np.flatnonzero(able)})
    place = [distinct.index(copies[m]) if able[m] else len(distinct) for m in range(len(models))]

    @cache
    def run(width: float) -> list[FloatArray]:
        """The estimates, their draws, and the draws of the differences from the first able one."""
        parts: list[FloatArray] = [np.empty(0), np.empty((boot.size, 0)), np.empty((boot.size, 0))]
        if distinct:
            estimate, draws, unseen = metric(boot.inflated(width), [models[m] for m in distinct])
            gaps = draws - draws[:, :1] + unseen
            parts = [estimate, draws, widened(boot, estimate - estimate[0], gaps)]
        return [np.insert(one, len(distinct), np.nan, axis=-1)[..., place] for one in parts]

    alone = [inflation(boot.sample, one) for one in models]
    together = [inflation(boot.sample, one, models[0]) for one in models]
    together[0] = max(together[1:], default=alone[0])
    estimate = run(alone[0])[0]
    draws = np.column_stack([run(width)[1][:, m] for m, width in enumerate(alone)])
    gaps = np.column_stack([run(w)[2][:, m] - run(w)[2][:, 0] for m, w in enumerate(together)])
    variables = intervals.variables(name, estimate, draws, ("model",))
    variables |= intervals.variables(f"{name}_diff", estimate - estimate[0], gaps, ("model",))
    return variables, run(together[0])[2]


def _first_alike(one: Predictor, models: list[Predictor], sample: ScoredRows) -> int:
    def alike(other: Predictor) -> bool:
        if (
            one is other
            or one.cases is None
            or other.cases is None
            or (one.folds is None) != (other.folds is None)
        ):
            return one is other
        if one.cases.own is not other.cases.own:
            return False
        mine, theirs = one.log_probability(sample), other.log_probability(sample)
        return mine.shape == theirs.shape and np.allclose(mine, theirs, 1e-12, 1e-14)

    return next(m for m, other in enumerate(models) if alike(other))


def _share_of_least(draws: FloatArray) -> FloatArray:
    draws = np.nan_to_num(draws, nan=np.inf)
    least = draws == draws.min(axis=1, keepdims=True)
    return (least / least.sum(axis=1, keepdims=True)).mean(axis=0)


def _by_case(evaluation: Evaluation, costs: Costs) -> Variables:
    """After validation, a case's probabilities are the mean over the repeats."""
    codes, every = evaluation.codes, [one.cases for one in evaluation.models.values()]
    modelled = np.array([cases is not None for cases in every])
    everyone, censored = evaluation.sample.everyone, evaluation.censored
    times = np.bincount(everyone.rows, everyone.counts, len(codes))
    blank = np.full((len(codes), len(evaluation.labels)), np.nan)
    probability = np.array(
        [blank if cases is None else np.exp(cases.log_probability) for cases in every]
    )
    none = np.zeros(len(codes), int)
    actions = np.array([none if cases is None else case_actions(cases, costs) for cases in every])
    incurred = np.array([costs.incurred(one, codes) for one in actions])
    decision, flips = costs.actions[actions], ((actions != actions[0]) @ times).astype(int)
    if not modelled.all():
        incurred[~modelled], decision = np.nan, decision.astype(object)
        decision[~modelled], flips = np.nan, np.where(modelled & modelled[0], flips, np.nan)
    return {
        "flips": ("model", flips),
        "flip_cost": ("model", (incurred - incurred[0]) @ (times * ~censored)),
        "decision": (("model", "obs"), decision),
        "cost": (("model", "obs"), np.where(censored, np.nan, incurred)),
        "probability": (("model", "obs", "label"), probability),
        "truth": ("obs", evaluation.truth),
        "disagree": ("obs", (actions[modelled] != actions[modelled][:1]).any(axis=0)),
    }

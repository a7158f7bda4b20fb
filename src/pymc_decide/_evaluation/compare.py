"""Paired comparisons of predictions for the same rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.labels import find_positive
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._evaluation.areas import paired_areas
from pymc_decide._evaluation.means import Estimate, MeanSampler
from pymc_decide._evaluation.sample import TEST_SAMPLE, read_models, sample_for
from pymc_decide._evaluation.scores import Scores
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._results import DRAWS, Intervals, Sampling, Variables
from pymc_decide._types import FloatArray, IntArray, Seed


def compare(
    predictions: Mapping[Any, Prediction],
    y: Any,
    loss: Loss | None = None,
    *,
    positive: Any = None,
    prevalence: Any = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Compare models on the same test rows and the same bootstrap weights.

    Parameters
    ----------
    predictions
        ``{name: prediction}``. Differences are taken from the first. Any classifier can take part
        through :meth:`Prediction.from_probability`.
    y, loss, positive, prevalence, ci_prob, ci_kind, draws, random_state
        As in :func:`evaluate`.

    Returns
    -------
    xarray.Dataset
        By ``model``: ``risk``, ``log_loss`` and, with a positive label, ``auc``, each with ``_ci``,
        ``_diff`` and ``_diff_ci``; ``prob_best``, the probability of the least risk; ``flips``, the
        number of actions that differ from the first model's, and ``flip_cost``, what those cost in
        all, not reweighted. By case: ``decision(model, obs)``, ``cost(model, obs)``,
        ``probability(model, obs, label)``, ``truth(obs)`` and ``disagree(obs)``. The AUC is
        that of :func:`roc`: with more than two classes, the rest keeps the test rows' own mix.
    """
    (models, names), intervals = read_models(predictions), Intervals(ci_prob, ci_kind)
    sampling, sample = Sampling.read(draws, random_state), sample_for(models, y, prevalence)
    every = list(models.values())
    indexed = next((cases for cases in every if cases.rows.index is not None), every[0])
    costs, place = costs_for(loss, sample.labels, indexed), find_positive(positive, sample.labels)
    logs = [cases.log_probability for cases in every]
    probability = np.exp(logs)
    actions = np.stack([costs.choose(one) for one in probability])
    incurred = np.stack([costs.incurred(one, sample.codes) for one in actions])

    distinct, copies = _distinct(logs)
    rng = sampling.rng()
    means = MeanSampler(sample, sample.mix_draws(sampling.size, rng), rng)
    metrics = {
        "risk": means.risk(costs, actions[distinct].T),
        "log_loss": means.log_loss([logs[m] for m in distinct]),
    }
    attrs = sample.attrs()
    settled = any(cases.scorer.prior.mean.max() == 1 for cases in every)
    if place is not None and (positive is not None or not settled):
        scores = [Scores(sample, every[m]).of(place) for m in distinct]
        metrics["auc"] = paired_areas(scores, place, sample, sampling)
        attrs["positive"] = str(sample.labels[place])
    variables: Variables = {}
    for name, (estimate, drawn) in metrics.items():
        variables |= _with_differences(name, (estimate[copies], drawn[:, copies]), intervals)

    flipped = actions != actions[0]
    variables |= {
        "prob_best": ("model", _share_of_least(metrics["risk"][1][:, copies])),
        "flips": ("model", flipped.sum(axis=1)),
        "flip_cost": ("model", (incurred - incurred[0]).sum(axis=1)),
        "decision": (("model", "obs"), costs.actions[actions]),
        "cost": (("model", "obs"), incurred),
        "probability": (("model", "obs", "label"), probability),
        "truth": ("obs", sample.labels[sample.codes]),
        "disagree": ("obs", flipped.any(axis=0)),
    }
    coords = {"model": names, "obs": indexed.obs, "label": sample.labels}
    return intervals.dataset(variables, coords, f"{TEST_SAMPLE}; differences are paired", **attrs)


def _distinct(logs: list[FloatArray]) -> tuple[IntArray, IntArray]:
    """The first of each set of equal predictions, and each one's place among those."""
    first = [
        next(i for i, other in enumerate(logs) if np.allclose(one, other, 1e-12, 1e-14))
        for one in logs
    ]
    return np.unique(first, return_inverse=True)


def _with_differences(name: str, metric: Estimate, intervals: Intervals) -> Variables:
    (estimate, draws), dims = metric, ("model",)
    return intervals.variables(name, estimate, draws, dims) | intervals.variables(
        f"{name}_diff", estimate - estimate[0], draws - draws[:, :1], dims
    )


def _share_of_least(draws: FloatArray) -> FloatArray:
    least = draws == draws.min(axis=1, keepdims=True)
    return (least / least.sum(axis=1, keepdims=True)).mean(axis=0)

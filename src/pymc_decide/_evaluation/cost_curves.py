"""Risk and net benefit across a range of costs, for users who are not sure of theirs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.arguments import finite_array
from pymc_decide._data.labels import require_positive
from pymc_decide._evaluation.rates import Rates, RateSampler
from pymc_decide._evaluation.sample import TEST_SAMPLE, read_models, sample_for
from pymc_decide._prediction.scorer import log_odds
from pymc_decide._results import DRAWS, Intervals, Sampling, Variables, with_bounds
from pymc_decide._types import FloatArray, Seed


def cost_curve(
    predictions: Any,
    y: Any,
    *,
    positive: Any = None,
    ratios: Any = None,
    prevalence: Any = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """The risk when a false alarm costs 1 and a miss costs each of `ratios`.

    Parameters
    ----------
    predictions
        One prediction, or ``{name: prediction}``.
    ratios
        By default from 0.1 to 100. At each, the model acts from the probability 1 / (1 + ratio).
    y, positive, prevalence, ci_prob, ci_kind, draws, random_state
        As in :func:`evaluate`.

    Returns
    -------
    xarray.Dataset
        ``risk(model, ratio)``, and the baselines ``act_for_all(ratio)`` and ``act_for_none``, each
        with a pointwise ``_ci``.
    """
    grid = _grid(np.logspace(-1, 2, 61) if ratios is None else ratios, "ratios", np.inf)
    settings = Intervals(ci_prob, ci_kind), Sampling.read(draws, random_state)
    curve: tuple[Any, ...] = (
        "risk",
        "ratio",
        grid,
        1 / grid,
        lambda r, odds: r.misses / odds + r.alarms,
    )
    return _curves(predictions, y, positive, prevalence, *settings, *curve)


def decision_curve(
    predictions: Any,
    y: Any,
    *,
    positive: Any = None,
    thresholds: Any = None,
    prevalence: Any = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """The net benefit of acting from each threshold probability t.

    Net benefit is true positives - false positives * t / (1 - t), for each case.

    Parameters
    ----------
    predictions
        One prediction, or ``{name: prediction}``.
    thresholds
        By default from 0.01 to 0.99.
    y, positive, prevalence, ci_prob, ci_kind, draws, random_state
        As in :func:`evaluate`.

    Returns
    -------
    xarray.Dataset
        ``net_benefit(model, threshold)``, and the baselines ``act_for_all(threshold)`` and
        ``act_for_none``, each with a pointwise ``_ci``.
    """
    grid = _grid(np.arange(1, 100) / 100 if thresholds is None else thresholds, "thresholds", 1)
    settings = Intervals(ci_prob, ci_kind), Sampling.read(draws, random_state)
    odds = grid / (1 - grid)
    curve: tuple[Any, ...] = (
        "net_benefit",
        "threshold",
        grid,
        odds,
        lambda r, odds: r.hits - odds * r.alarms,
    )
    return _curves(predictions, y, positive, prevalence, *settings, *curve)


def _grid(values: Any, name: str, limit: float) -> FloatArray:
    grid = np.unique(finite_array(values, name))
    if not grid.size or grid[0] <= 0 or grid[-1] >= limit:
        raise ValueError(f"{name} must be one or more numbers strictly between 0 and {limit}.")
    return grid


def _curves(
    predictions: Any,
    y: Any,
    positive: Any,
    prevalence: Any,
    intervals: Intervals,
    sampling: Sampling,
    name: str,
    dim: str,
    grid: FloatArray,
    threshold_odds: FloatArray,
    value: Callable[[Rates, float], Any],
) -> xr.Dataset:
    models, names = read_models(predictions)
    sample = sample_for(models, y, prevalence)
    place = require_positive(positive, sample.labels)
    sample.require_rows([place], "so that label has no curve")
    rates = RateSampler(sample, intervals, sampling.size, sampling.rng())

    def summarise(pairs: Any) -> tuple[FloatArray, FloatArray]:
        steps = zip(pairs, threshold_odds, strict=True)
        return rates.summarise((value(one, odds), value(s, odds)) for (one, s), odds in steps)

    each = []
    for cases in models.values():
        scores = log_odds(cases.log_probability, place)
        called = (sample.codes[scores >= cut - 1e-12] for cut in np.log(threshold_odds))
        counts = (np.bincount(codes, minlength=len(sample.labels)) for codes in called)
        each.append(summarise(rates.rates(place, count) for count in counts))
    estimates, bounds = (np.stack(part) for part in zip(*each, strict=True))
    variables: Variables = with_bounds(name, estimates, bounds, ("model", dim))
    for baseline, rate in (("act_for_all", 1), ("act_for_none", 0)):
        pair = [Rates(mix[..., place], rate, rate) for mix in (sample.mix, rates.mix_draws)]
        variables |= with_bounds(baseline, *summarise([pair] * len(grid)), (dim,))
    attrs = sample.attrs() | {"positive": str(sample.labels[place]), "band": "pointwise"}
    return intervals.dataset(variables, {"model": names, dim: grid}, TEST_SAMPLE, **attrs)

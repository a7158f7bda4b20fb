"""Risk and net benefit across a range of costs, for users who are not sure of theirs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.labels import side_name
from pymc_decide._data.names import finite_array
from pymc_decide._data.prevalence import log
from pymc_decide._prediction.draws import of_side
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, Variables
from pymc_decide._runtime import require_memory
from pymc_decide._scores.bootstrap import Bootstrap, discord, widened
from pymc_decide._scores.rates import Rates, label_rates
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._scores.scoring import Evaluation, Predictor, inflation
from pymc_decide._scores.weighting import Weighting
from pymc_decide._types import FloatArray, Seed, Side


@dataclass(frozen=True)
class _Curve:
    name: str
    dim: str
    grid: FloatArray
    odds: FloatArray  #: from which a model acts, at each point of the grid
    value: Callable[[Rates, FloatArray], Any]  #: of the rates, at these odds

    @property
    def worth(self) -> FloatArray:
        """(2, point): by how much the value moves with a false alarm, and with a miss."""
        ends = [[self.value(Rates(k, rate, rate), self.odds) for rate in (0, 1)] for k in (0, 1)]
        return np.diff(ends, axis=1)[:, 0]


def cost_curve(
    predictions: Any,
    y: Any,
    *,
    positive: Any = None,
    ratios: Any = None,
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
    """The risk when a false alarm costs 1 and a miss costs each of `ratios`.

    Parameters
    ----------
    predictions
        One prediction, or ``{name: prediction}``.
    ratios
        By default from 0.1 to 100. At each, the model acts from the probability 1 / (1 + ratio).
    y, positive, prevalence, counts, weights, groups, by, ci_prob, ci_kind, draws, random_state
        As in :func:`evaluate`.

    Returns
    -------
    xarray.Dataset
        ``risk(model, ratio)``, and the baselines ``act_for_all(ratio)`` and ``act_for_none``, each
        with a pointwise ``_ci``; ``risk_diff`` is paired, from the first model.
    """
    grid = np.unique(finite_array(np.logspace(-1, 2, 61) if ratios is None else ratios, "ratios"))
    if not grid.size or grid[0] <= 0:
        raise ValueError("ratios must be one or more numbers above 0.")
    curve = _Curve("risk", "ratio", grid, 1 / grid, lambda r, odds: r.misses / odds + r.alarms)
    evaluation = Evaluation.of_several(
        predictions, y, Weighting(prevalence, counts, weights, groups, by)
    )
    return _trace(
        curve,
        evaluation,
        positive,
        Intervals(ci_prob, ci_kind),
        MonteCarlo.read(draws, random_state),
    )


def decision_curve(
    predictions: Any,
    y: Any,
    *,
    positive: Any = None,
    thresholds: Any = None,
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
    """The net benefit of acting from each threshold probability t.

    Net benefit is true positives - false positives * t / (1 - t), for each case.

    Parameters
    ----------
    predictions
        One prediction, or ``{name: prediction}``.
    thresholds
        By default from 0.01 to 0.99.
    y, positive, prevalence, counts, weights, groups, by, ci_prob, ci_kind, draws, random_state
        As in :func:`evaluate`.

    Returns
    -------
    xarray.Dataset
        ``net_benefit(model, threshold)``, and the baselines ``act_for_all(threshold)`` and
        ``act_for_none``, each with a pointwise ``_ci``; ``net_benefit_diff`` is paired, from the
        first model.

    References
    ----------
    Vickers, A. J. and Elkin, E. B. (2006). Decision curve analysis: a novel method for evaluating
    prediction models. Medical Decision Making 26, 565-574.
    """
    given = np.arange(1, 100) / 100 if thresholds is None else thresholds
    grid = np.unique(finite_array(given, "thresholds"))
    if not grid.size or grid[0] < 0 or grid[-1] >= 1:
        raise ValueError("thresholds must be one or more numbers from 0 up to, but not at, 1.")
    curve = _Curve(
        "net_benefit",
        "threshold",
        grid,
        grid / (1 - grid),
        lambda r, odds: r.hits - odds * r.alarms,
    )
    evaluation = Evaluation.of_several(
        predictions, y, Weighting(prevalence, counts, weights, groups, by)
    )
    return _trace(
        curve,
        evaluation,
        positive,
        Intervals(ci_prob, ci_kind),
        MonteCarlo.read(draws, random_state),
    )


def _trace(
    curve: _Curve, evaluation: Evaluation, positive: Any, intervals: Intervals, sampling: MonteCarlo
) -> xr.Dataset:
    place, models = evaluation.require_positive(positive), list(evaluation.models.values())
    cuts, shape = log(curve.odds) - 1e-12, (len(models), len(curve.grid))
    what = f"{sampling.size:,} draws at {len(models) * len(cuts):,} points"
    require_memory(
        16 * sampling.size * len(models) * len(cuts), what, "Pass fewer draws= or points."
    )

    def score(boot: Bootstrap) -> xr.Dataset:
        sample, ordered = boot.sample, np.sort(cuts)
        sample.require_both_sides(place)
        scores = [_log_odds(one, place, sample) for one in models]
        cells, kept = sample.condensed(
            np.vstack([np.searchsorted(ordered, s, "right") for s in scores]).T
        )
        called = np.hstack([(one[:, kept, None] >= cuts).mean(axis=0) for one in scores])

        @cache
        def run(width: float) -> tuple[FloatArray, FloatArray, Rates]:
            rates = label_rates(boot.on(cells).inflated(width), place, called)
            values = [curve.value(one, np.tile(curve.odds, len(models))) for one in rates]
            return values[0].reshape(shape), values[1].reshape(-1, *shape), rates[1]

        def differences(width: float, model: int) -> FloatArray:
            sides = boot.on(sample.against_rest(place)).inflated(width)
            unseen = discord(sides, len(models))[..., model] @ curve.worth * (curve.odds > 0)
            return run(width)[1][:, model] - run(width)[1][:, 0] + unseen

        alone = [inflation(sample, one) for one in models]
        together = [inflation(sample, one, models[0]) for one in models]
        estimate, dims = run(1.0)[0], ("model", curve.dim)
        own = np.stack([run(width)[1][:, m] for m, width in enumerate(alone)], axis=1)
        gaps = np.stack([differences(width, m) for m, width in enumerate(together)], axis=1)
        gaps = widened(boot, estimate - estimate[0], gaps)
        gaps[:, [np.array_equal(one, scores[0]) for one in scores]] = 0
        variables: Variables = intervals.variables(curve.name, estimate, own, dims)
        variables |= intervals.variables(f"{curve.name}_diff", estimate - estimate[0], gaps, dims)
        for name, rate in (("act_for_all", 1), ("act_for_none", 0)):
            shares = of_side(sample.mix, place), run(1.0)[2].share
            values = [curve.value(Rates(share, rate, rate), curve.odds) for share in shares]
            variables |= intervals.variables(name, values[0], values[1], dims[1:])
        coords = {"model": evaluation.names, curve.dim: curve.grid}
        attrs = {"positive": side_name(evaluation.labels, place), "band": "pointwise"}
        return intervals.dataset(variables, coords, evaluation.covers, **attrs)

    return evaluation.run(score, sampling, intervals)


def _log_odds(scores: Predictor, label: Side, sample: ScoredRows) -> FloatArray:
    """(repeat, obs), also where a prevalence of 0 or 1 settles the label."""
    if scores.ranks(label):
        return scores.of(label, sample)
    return np.where(of_side(scores.probability(sample), label) > 0.5, np.inf, -np.inf)

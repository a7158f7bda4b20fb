"""Risk and net benefit across a range of costs, for users who are not sure of theirs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pymc_decide._data.arguments import (
    IntervalKind,
    OutcomeLike,
    Positive,
    PrevalenceLike,
    VectorLike,
)
from pymc_decide._data.labels import side_name
from pymc_decide._data.options import finite_array
from pymc_decide._data.prevalence import log
from pymc_decide._prediction.draws import of_side
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, Variables
from pymc_decide._runtime import require_memory
from pymc_decide._scores.bootstrap import Bootstrap, unseen_discordance, widened
from pymc_decide._scores.predictor import Predictor, inflation
from pymc_decide._scores.rates import Rates, label_rates
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._scores.scoring import Evaluation
from pymc_decide._scores.weighting import Weighting
from pymc_decide._types import FloatArray, Seed, Side

_ROUNDING = 1e-12  #: log odds that fall this far short of a cut still reach it
_FLOATS_A_POINT = 16  #: of memory, for each draw and model


@dataclass(frozen=True)
class _CostCurveSpec:
    """Which quantity a curve shows, and at which points."""

    name: str
    dim: str
    grid: FloatArray
    odds: FloatArray  #: from which a model acts, at each point of the grid
    value: Callable[[Rates, FloatArray], FloatArray]  #: of the rates, at these odds

    def without_features(self, prevalence: Any, acting_rate: int) -> FloatArray:
        """Give the value of acting for all (a rate of 1) or for none (0)."""
        rates = Rates(prevalence, sensitivity=acting_rate, false_positive_rate=acting_rate)
        return self.value(rates, self.odds)

    @property
    def effect_of_acting(self) -> FloatArray:
        """(2, point): how far acting moves the value, for a negative and a positive case."""
        return np.array(
            [
                self.without_features(prevalence, 1) - self.without_features(prevalence, 0)
                for prevalence in (0, 1)
            ]
        )


def cost_curve(
    predictions: Prediction | Mapping[Any, Prediction],
    y: OutcomeLike,
    *,
    positive: Positive | None = None,
    ratios: ArrayLike | None = None,
    prevalence: PrevalenceLike | None = None,
    counts: VectorLike | None = None,
    weights: VectorLike | None = None,
    groups: VectorLike | None = None,
    by: VectorLike | None = None,
    ci_prob: float = 0.95,
    ci_kind: IntervalKind = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Trace the risk when a false alarm costs 1 and a miss costs each of `ratios`.

    Parameters
    ----------
    predictions : Prediction or mapping
        One prediction, which is then called ``"model"``, or ``{name: prediction}``.
    y : array-like or Horizon
        The true label of each row, or its follow-up.
    positive : label or list of labels, optional
        The label that is set against all the rest, or several that count as one. By default that
        of a :class:`Rule`; the labels 0 and 1, or False and True, imply the second. Other labels
        need it.
    ratios : array-like, optional
        The costs of a miss, each above 0. By default from 0.1 to 100. At each, the model acts from
        the probability 1 / (1 + ratio).
    prevalence : mapping or priors.Dirichlet, optional
        The class mix to reweight to, by label. By default the one that the prediction was made
        for, or else the rows' own. It changes no probability.
    counts : array-like of int, optional
        How often each row occurred. To :func:`validate` they go as `sample_weight`, which is the
        default here if it is whole.
    weights : array-like of float, optional
        Sampling weights. Their scale means nothing. By default a `sample_weight` of ``validate``
        that is not whole.
    groups : array-like, optional
        Each row's independent unit, such as the patient. By default the groups of ``validate``.
    by : array-like, optional
        Each row's subgroup. The result then runs along ``subgroup``. A stated prevalence is that
        of all subgroups together. In a subgroup that is one group, the rows are the units.
    ci_prob : float, default=0.95
        The probability that each interval holds.
    ci_kind : {"eti", "hdi"}, default="eti"
        Whether an interval has equal tails, or is the shortest one.
    draws : int, default=4000
        The number of draws behind the intervals.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed of those draws.

    Returns
    -------
    xarray.Dataset
        ``risk(model, ratio)``, and the baselines ``act_for_all(ratio)`` and ``act_for_none``, each
        with a pointwise ``_ci``; ``risk_diff`` is paired, from the first model.

    See Also
    --------
    decision_curve : The same trade-off, as net benefit along the threshold probability.
    evaluate : The risk under one loss.

    Examples
    --------
    At equal costs there are one miss and one false alarm in eight cases. Where a miss costs 5,
    there are two false alarms.

    >>> from pymc_decide import Prediction, cost_curve
    >>> p = [0.05, 0.1, 0.2, 0.3, 0.6, 0.7, 0.8, 0.9]
    >>> y = [0, 0, 0, 1, 0, 1, 1, 1]
    >>> prediction = Prediction.from_probability(p, labels=[0, 1], positive=1)
    >>> curve = cost_curve(prediction, y, ratios=[1, 5], draws=200)
    >>> curve["risk"].sel(model="model").values.round(3).tolist()
    [0.25, 0.25]
    >>> curve["act_for_none"].values.round(3).tolist()
    [0.5, 2.5]
    """
    if ratios is None:
        ratios = np.logspace(-1, 2, 61)
    grid = np.unique(finite_array(ratios, "ratios"))
    if not grid.size or grid[0] <= 0:
        raise ValueError("ratios must be one or more numbers above 0.")
    weighting = Weighting(
        prevalence=prevalence, counts=counts, weights=weights, groups=groups, by=by
    )
    return _trace(
        _CostCurveSpec(name="risk", dim="ratio", grid=grid, odds=1 / grid, value=_risk),
        evaluation=Evaluation.of_several(predictions, y, weighting),
        positive=positive,
        intervals=Intervals(ci_prob, ci_kind),
        sampling=MonteCarlo.read(draws, random_state),
    )


def decision_curve(
    predictions: Prediction | Mapping[Any, Prediction],
    y: OutcomeLike,
    *,
    positive: Positive | None = None,
    thresholds: ArrayLike | None = None,
    prevalence: PrevalenceLike | None = None,
    counts: VectorLike | None = None,
    weights: VectorLike | None = None,
    groups: VectorLike | None = None,
    by: VectorLike | None = None,
    ci_prob: float = 0.95,
    ci_kind: IntervalKind = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Trace the net benefit of acting from each threshold probability t.

    Net benefit is ``true positives - false positives * t / (1 - t)``, for each case.

    Parameters
    ----------
    predictions : Prediction or mapping
        One prediction, which is then called ``"model"``, or ``{name: prediction}``.
    y : array-like or Horizon
        The true label of each row, or its follow-up.
    positive : label or list of labels, optional
        The label that is set against all the rest, or several that count as one. By default that
        of a :class:`Rule`; the labels 0 and 1, or False and True, imply the second. Other labels
        need it.
    thresholds : array-like, optional
        The probabilities from which to act, from 0 up to, but not at, 1. By default from 0.01 to
        0.99.
    prevalence : mapping or priors.Dirichlet, optional
        The class mix to reweight to, by label. By default the one that the prediction was made
        for, or else the rows' own. It changes no probability.
    counts : array-like of int, optional
        How often each row occurred. To :func:`validate` they go as `sample_weight`, which is the
        default here if it is whole.
    weights : array-like of float, optional
        Sampling weights. Their scale means nothing. By default a `sample_weight` of ``validate``
        that is not whole.
    groups : array-like, optional
        Each row's independent unit, such as the patient. By default the groups of ``validate``.
    by : array-like, optional
        Each row's subgroup. The result then runs along ``subgroup``. A stated prevalence is that
        of all subgroups together. In a subgroup that is one group, the rows are the units.
    ci_prob : float, default=0.95
        The probability that each interval holds.
    ci_kind : {"eti", "hdi"}, default="eti"
        Whether an interval has equal tails, or is the shortest one.
    draws : int, default=4000
        The number of draws behind the intervals.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed of those draws.

    Returns
    -------
    xarray.Dataset
        ``net_benefit(model, threshold)``, and the baselines ``act_for_all(threshold)`` and
        ``act_for_none``, each with a pointwise ``_ci``; ``net_benefit_diff`` is paired, from the
        first model.

    See Also
    --------
    cost_curve : The same trade-off, as risk along the cost of a miss.
    operating_points : Sensitivity and specificity at chosen thresholds.

    References
    ----------
    Vickers, A. J. and Elkin, E. B. (2006). Decision curve analysis: a novel method for evaluating
    prediction models. Medical Decision Making 26, 565-574.

    Examples
    --------
    At a threshold of 0.5 there are three true positives and one false one in eight cases.

    >>> from pymc_decide import Prediction, decision_curve
    >>> p = [0.05, 0.1, 0.2, 0.3, 0.6, 0.7, 0.8, 0.9]
    >>> y = [0, 0, 0, 1, 0, 1, 1, 1]
    >>> prediction = Prediction.from_probability(p, labels=[0, 1], positive=1)
    >>> curve = decision_curve(prediction, y, thresholds=[0.25, 0.5], draws=200)
    >>> curve["net_benefit"].sel(model="model").values.round(3).tolist()
    [0.458, 0.25]
    """
    if thresholds is None:
        thresholds = np.arange(1, 100) / 100
    grid = np.unique(finite_array(thresholds, "thresholds"))
    if not grid.size or grid[0] < 0 or grid[-1] >= 1:
        raise ValueError("thresholds must be one or more numbers from 0 up to, but not at, 1.")
    curve = _CostCurveSpec(
        name="net_benefit", dim="threshold", grid=grid, odds=grid / (1 - grid), value=_net_benefit
    )
    weighting = Weighting(
        prevalence=prevalence, counts=counts, weights=weights, groups=groups, by=by
    )
    return _trace(
        curve,
        evaluation=Evaluation.of_several(predictions, y, weighting),
        positive=positive,
        intervals=Intervals(ci_prob, ci_kind),
        sampling=MonteCarlo.read(draws, random_state),
    )


def _risk(rates: Rates, odds: FloatArray) -> FloatArray:
    return rates.false_negatives / odds + rates.false_positives


def _net_benefit(rates: Rates, odds: FloatArray) -> FloatArray:
    return rates.true_positives - odds * rates.false_positives


def _trace(
    curve: _CostCurveSpec,
    *,
    evaluation: Evaluation,
    positive: Positive | None,
    intervals: Intervals,
    sampling: MonteCarlo,
) -> xr.Dataset:
    """Trace the curve for every model, in every subgroup."""
    side = evaluation.require_positive(positive)
    models = list(evaluation.models.values())
    n_points = len(models) * len(curve.grid)
    require_memory(
        _FLOATS_A_POINT * sampling.size * n_points,
        f"{sampling.size:,} draws at {n_points:,} points",
        "Pass fewer draws= or points.",
    )

    def score(boot: Bootstrap) -> xr.Dataset:
        boot.sample.require_both_sides(side)
        variables = _curve_variables(
            boot, curve=curve, models=models, positive=side, intervals=intervals
        )
        coords = {"model": evaluation.names, curve.dim: curve.grid}
        attrs = {"positive": side_name(evaluation.labels, side), "band": "pointwise"}
        return intervals.dataset(variables, coords, evaluation.covers, **attrs)

    return evaluation.run(score, sampling, intervals)


def _curve_variables(
    boot: Bootstrap,
    *,
    curve: _CostCurveSpec,
    models: list[Predictor],
    positive: Side,
    intervals: Intervals,
) -> Variables:
    """Give each model's curve, its difference from the first model's, and the two baselines.

    On folds, each model and each difference has a bootstrap as wide as its instability.
    """
    sample = boot.sample
    shape = (len(models), len(curve.grid))
    scores = [_log_odds(model, positive, sample) for model in models]
    cells, called = _calls_by_cell(sample, scores, cuts=log(curve.odds) - _ROUNDING)
    odds = np.tile(curve.odds, len(models))

    @cache
    def draw_with(variance_factor: float) -> tuple[Rates, FloatArray, FloatArray]:
        """Give the estimated rates, and draws of the curves and of the prevalence."""
        estimated, drawn = label_rates(boot.on(cells).inflated(variance_factor), positive, called)
        return estimated, curve.value(drawn, odds).reshape(-1, *shape), drawn.prevalence

    def draw_curve(place: int) -> FloatArray:
        _, curves, _ = draw_with(inflation(sample, models[place]))
        return curves[:, place]

    def draw_difference(place: int) -> FloatArray:
        variance_factor = inflation(sample, models[place], models[0])
        _, curves, _ = draw_with(variance_factor)
        binary_boot = boot.on(sample.against_rest(positive)).inflated(variance_factor)
        discordance = unseen_discordance(binary_boot, len(models))[..., place]
        can_differ = curve.odds > 0  # at odds of 0, every model acts for all
        unseen = (discordance @ curve.effect_of_acting) * can_differ
        return curves[:, place] - curves[:, 0] + unseen

    estimated_rates, _, prevalence_draws = draw_with(1.0)
    estimate = curve.value(estimated_rates, odds).reshape(shape)
    draws = np.stack([draw_curve(place) for place in range(len(models))], axis=1)

    difference = estimate - estimate[0]
    difference_draws = np.stack([draw_difference(place) for place in range(len(models))], axis=1)
    difference_draws = widened(boot, difference, difference_draws)
    is_copy_of_first = [np.array_equal(model_scores, scores[0]) for model_scores in scores]
    difference_draws[:, is_copy_of_first] = 0

    dims = ("model", curve.dim)
    variables = intervals.variables(curve.name, estimate, draws, dims)
    variables |= intervals.variables(f"{curve.name}_diff", difference, difference_draws, dims)
    for name, acting_rate in (("act_for_all", 1), ("act_for_none", 0)):
        baseline = curve.without_features(of_side(sample.mix, positive), acting_rate)
        baseline_draws = curve.without_features(prevalence_draws, acting_rate)
        variables |= intervals.variables(name, baseline, baseline_draws, (curve.dim,))
    return variables


def _calls_by_cell(
    sample: ScoredRows, scores: list[FloatArray], cuts: FloatArray
) -> tuple[ScoredRows, FloatArray]:
    """Merge the rows that no cut tells apart, and say how often each such cell reaches each cut.

    `scores` are (repeat, obs) for each model. The shares of the repeats are (cell, model * cut).
    """
    ascending = np.sort(cuts)
    n_cuts_reached = [np.searchsorted(ascending, model_scores, "right") for model_scores in scores]
    cells, kept = sample.condensed(np.vstack(n_cuts_reached).T)
    called = [(model_scores[:, kept, None] >= cuts).mean(axis=0) for model_scores in scores]
    return cells, np.hstack(called)


def _log_odds(model: Predictor, label: Side, sample: ScoredRows) -> FloatArray:
    """Give log odds (repeat, obs), also where a prevalence of 0 or 1 settles the label."""
    if model.can_rank(label):
        return model.scores(label, sample)
    return np.where(of_side(model.probability(sample), label) > 0.5, np.inf, -np.inf)

"""The confusion matrix and every metric of one prediction."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.labels import find_positive
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss import Loss, costs_for
from pymc_decide._evaluation.means import MeanSampler
from pymc_decide._evaluation.rates import BIN_EDGES, RateSampler
from pymc_decide._evaluation.sample import TEST_SAMPLE, Sample, sample_for
from pymc_decide._prediction.prediction import Prediction, cases_of
from pymc_decide._results import DRAWS, Intervals, Sampling, Variables, with_bounds
from pymc_decide._types import FloatArray, IntArray, Seed

POSITIVE_RATES = (
    "sensitivity",
    "specificity",
    "false_positive_rate",
    "false_negative_rate",
    "precision",
    "npv",
    "f1",
)
CLASS_RATES = ("sensitivity", "specificity", "precision", "f1")


def evaluate(
    prediction: Prediction,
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
    """Score the actions of least risk on test rows.

    Parameters
    ----------
    prediction, y, loss
        The prediction, the true labels, and the costs (zero-one by default).
    positive
        The label that sensitivity and the like refer to, against all the rest.
    prevalence
        The class mix to reweight to: a mapping by label, or a ``priors.Dirichlet``. By default the
        one that the prediction was made for, or else the test rows' own.
    ci_prob, ci_kind, draws, random_state
        The intervals' width and kind, and the number and the seed of the draws behind them.

    Returns
    -------
    xarray.Dataset
        ``confusion(label, action)`` in counts, and ``action_rate``, its rows as shares; ``risk``;
        ``baseline_risk``, of the best action that ignores x; ``risk_saved``, their difference;
        ``log_loss``; ``brier``; ``calibration_observed(label, bin)`` against
        ``calibration_predicted``. Where the actions are the labels: ``error_rate``, ``accuracy``,
        and along ``label`` ``class_sensitivity``, ``class_specificity``, ``class_precision`` and
        ``class_f1``. With a positive label also ``sensitivity``, ``specificity``,
        ``false_positive_rate``, ``false_negative_rate``, ``precision``, ``npv`` and ``f1``.
        Each estimate has a ``_ci``. A rate with nothing in its denominator is NaN.
    """
    cases, intervals = cases_of(prediction), Intervals(ci_prob, ci_kind)
    sampling, sample = Sampling.read(draws, random_state), sample_for({"": cases}, y, prevalence)
    costs, place = costs_for(loss, cases.labels, cases), find_positive(positive, cases.labels)
    probability = np.exp(cases.log_probability)
    actions = costs.choose(probability)
    confusion = np.zeros((len(cases.labels), len(costs.actions)), dtype=int)
    np.add.at(confusion, (sample.codes, actions), 1)

    rates = RateSampler(sample, intervals, sampling.size, sampling.rng())
    means = MeanSampler(sample, rates.mix_draws, rates.rng)
    variables: Variables = {"confusion": (("label", "action"), confusion)}
    variables |= _risks(means, costs, actions, intervals)
    scores = {
        "log_loss": means.log_loss([cases.log_probability]),
        "brier": means.brier(probability),
    }
    if (own_action := costs.action_of_label(cases.labels)) is not None:
        error, error_draws = means.error_rate(actions != own_action[sample.codes])
        scores |= {"error_rate": (error, error_draws), "accuracy": (1 - error, 1 - error_draws)}
    for name, (estimate, drawn) in scores.items():
        variables |= intervals.variables(name, estimate[0], drawn[:, 0])
    if own_action is not None:
        variables |= _label_rates(rates, confusion[:, own_action], place)
    variables |= rates.action_rates(confusion) | rates.calibration(probability)

    coords = {"label": cases.labels, "action": costs.actions, "bin": BIN_EDGES[:-1] + 0.05}
    attrs = sample.attrs() | ({} if place is None else {"positive": str(cases.labels[place])})
    return intervals.dataset(variables, coords, TEST_SAMPLE, **attrs)


def prior_only_actions(costs: Costs, sample: Sample) -> IntArray:
    """(obs,): the action of least risk for one who knows the class mix and not x."""
    mix = np.broadcast_to(sample.mix, (len(costs.expected), len(sample.labels)))
    return np.broadcast_to(costs.choose(mix), len(sample.codes))


def _risks(means: MeanSampler, costs: Costs, actions: IntArray, intervals: Intervals) -> Variables:
    rules = np.column_stack([actions, prior_only_actions(costs, means.sample)])
    (risk, baseline), draws = means.risk(costs, rules, fixed=1)
    return (
        intervals.variables("risk", risk, draws[:, 0])
        | intervals.variables("baseline_risk", baseline, draws[:, 1])
        | intervals.variables("risk_saved", baseline - risk, draws[:, 1] - draws[:, 0])
    )


def _label_rates(rates: RateSampler, called: IntArray, positive: int | None) -> Variables:
    variables: Variables = {}
    rows: list[tuple[FloatArray, FloatArray]] = []
    for label, count in enumerate(rates.sample.counts):
        estimate, draws = rates.rates(label, called[:, label])
        pairs = {name: (getattr(estimate, name), getattr(draws, name)) for name in POSITIVE_RATES}
        if count == 0:
            for name in ("sensitivity", "false_negative_rate"):
                pairs[name] = np.nan, pairs[name][1]
        rows.append(rates.summarise(pairs[name] for name in CLASS_RATES))
        if label == positive:
            for name, pair in pairs.items():
                variables |= rates.intervals.variables(name, *pair)
    estimates, bounds = (np.stack(part, axis=1) for part in zip(*rows, strict=True))
    for i, name in enumerate(CLASS_RATES):
        variables |= with_bounds(f"class_{name}", estimates[i], bounds[i], ("label",))
    return variables

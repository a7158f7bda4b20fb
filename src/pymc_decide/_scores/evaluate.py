"""The confusion matrix and every metric of one prediction."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.labels import read_column, side_name
from pymc_decide._data.names import find, places_of, quote
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss import Loss, costs_for, ruling_loss
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, Variables, with_bounds
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._scores.calibration import Layout, calibration
from pymc_decide._scores.rates import (
    LIKELIHOOD_RATIOS,
    action_rates,
    among_decided,
    label_rates,
    referral_costs,
    referral_curve,
    risks,
)
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._scores.scoring import Evaluation, inflation
from pymc_decide._scores.table import shown_in
from pymc_decide._scores.weighting import Weighting
from pymc_decide._types import FloatArray, IntArray, Seed, Side

POSITIVE_RATES = (
    "sensitivity",
    "specificity",
    "false_positive_rate",
    "false_negative_rate",
    "precision",
    "npv",
    "f1",
    *LIKELIHOOD_RATIOS,
)


CLASS_RATES = ("sensitivity", "specificity", "precision", "f1")


def evaluate(
    prediction: Prediction,
    y: Any,
    loss: Loss | None = None,
    *,
    positive: Any = None,
    prevalence: Any = None,
    decisions: Any = None,
    counts: Any = None,
    weights: Any = None,
    groups: Any = None,
    by: Any = None,
    ci_prob: float = 0.95,
    ci_kind: str = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Score the actions of least risk, on test rows or on the folds of :func:`validate`.

    Parameters
    ----------
    prediction, y, loss
        The prediction, the true labels, and the costs (zero-one by default). With no loss, another
        library's validated model is scored by the labels that its ``predict`` gave. A
        :class:`Rule` is scored by its own actions, and by default its own loss and positive label.
    positive
        The label that sensitivity and the like refer to, against all the rest; or a list of labels,
        which then count as one, also in ``log_loss`` and ``brier``. With a single positive label
        those two are of all labels.
    prevalence
        The class mix to reweight to: a mapping by label, or a ``priors.Dirichlet``. By default the
        one that the prediction was made for, or else the rows' own. It changes no probability.
    decisions
        An action for each row, to be scored in place of those of least risk: current practice,
        say, or what :func:`decide` gave under a capacity.
    counts
        How often each row occurred. To :func:`validate` they go as `sample_weight`, which is the
        default here if it is whole.
    weights
        Sampling weights. Their scale means nothing. By default a `sample_weight` of ``validate``
        that is not whole.
    groups
        The unit that is independent, such as the patient. By default the groups of ``validate``.
    by
        Subgroups. Every score then runs along ``subgroup``, and each scalar has a ``_diff`` from
        the first subgroup, which is paired where the two share `groups`. A stated prevalence
        is that of all subgroups together. In a subgroup that is one group, the rows are the units.
    ci_prob, ci_kind, draws, random_state
        The intervals' width and kind, and the number and the seed of the draws behind them.

    Returns
    -------
    xarray.Dataset
        ``confusion(label, action)`` in counts, and ``action_rate``, its rows as shares; ``risk``;
        ``baseline_risk``, of the best action for one who ignores x and knows the class shares that
        the model was given; ``risk_saved``, their difference;
        ``log_loss`` and ``brier``. On folds, counts are the mean over the repeats.

        Calibration: ``calibration_slope``, ``calibration_intercept`` (with the slope held at 1) and
        ``observed_over_expected``, along ``label`` if none is positive; the smooth
        ``calibration_curve(label, predicted)``; and in ten bins, ``calibration_observed`` against
        ``calibration_predicted``. The bins are tenths of the range from 0 to 1, or of the rows if
        nearly all probabilities lie within 0.25 of each other. For several positive labels these
        are of their sum, and have no ``label``. Slope and intercept leave out probabilities of
        exactly 0 or 1, and ``sure_misses`` counts the rows whose true label had the probability 0.

        Where each label has an action of its own: ``error_rate``, ``accuracy``, and along
        ``label`` ``class_sensitivity``, ``class_specificity``, ``class_precision`` and
        ``class_f1``. With a positive label also ``sensitivity``, ``specificity``,
        ``false_positive_rate``, ``false_negative_rate``, ``precision``, ``npv``, ``f1``,
        ``positive_likelihood_ratio`` and ``negative_likelihood_ratio``.

        Where a further action refers a case, at one cost for all labels: ``decided``, the share
        not referred; among those ``decided_error_rate`` and, with a positive label,
        ``decided_sensitivity``, ``decided_specificity``, ``decided_precision`` and
        ``decided_npv``; and ``referral_risk`` and ``referred`` along ``referral_cost``.

        Each estimate has a ``_ci``. A rate with nothing in its denominator is NaN.
    """
    intervals, sampling = Intervals(ci_prob, ci_kind), MonteCarlo.read(draws, random_state)
    evaluation = Evaluation.of_one(
        prediction, y, Weighting(prevalence, counts, weights, groups, by)
    )
    loss = ruling_loss(loss, evaluation.only.cases)
    scores, labels, place = (
        evaluation.only,
        evaluation.labels,
        evaluation.positive(positive, required=False),
    )
    all_costs = costs_for(loss, labels, (len(evaluation.codes), evaluation.index))
    given = (
        None
        if decisions is None
        else read_decisions(decisions, all_costs, len(evaluation.codes), evaluation.index)
    )
    own, referring = all_costs.roles(labels) or (None, np.empty(0, int))
    coords: dict[str, Any] = {"label": labels, "action": all_costs.actions}
    layout = Layout.of(scores.probability(evaluation.sample), evaluation.sample.shares, place)
    coords |= layout.coords
    if len(referring) == 1:
        coords["referral_cost"] = referral_costs(all_costs, int(referring[0]))

    def score(boot: Bootstrap) -> xr.Dataset:
        sample, costs = boot.sample, all_costs.at(boot.sample.rows)
        actions = scores.actions(costs, sample) if given is None else given[None, sample.rows]
        boot = boot.inflated(inflation(sample, scores))
        baseline = _baseline(evaluation, costs, sample)
        variables = _confusion(sample, actions, costs)
        variables |= _risks(boot, costs, [actions, baseline], intervals)
        for name, one in shown_in("evaluate").items():
            assert one.function is not None
            estimate, drawn, _ = one.function(boot, [scores], all_costs, place)
            variables |= intervals.variables(name, estimate[0], drawn[:, 0])
        cells, kept = sample.condensed(actions.T)
        on_cells, taken = boot.on(cells), actions[:, kept]
        variables |= action_rates(on_cells, taken, len(costs.actions), intervals)
        if own is not None and len(referring):
            variables |= among_decided(on_cells, taken, own, place, intervals)
        elif own is not None:
            variables |= _rates(on_cells, taken, own, place, intervals)
        if len(referring) == 1:
            prices = int(referring[0]), coords["referral_cost"]
            variables |= referral_curve(boot, costs, scores.probability(sample), *prices, intervals)
        variables |= calibration(boot, scores, place, layout, intervals)
        return intervals.dataset(variables, coords, evaluation.covers)

    result = evaluation.run(score, sampling, intervals)
    result.attrs["largest_cost"] = float(all_costs.expected.max())
    if place is not None:
        result.attrs["positive"] = side_name(labels, place)
    return evaluation.in_order(result, all_costs)


def _baseline(evaluation: Evaluation, costs: Costs, sample: ScoredRows) -> IntArray:
    """(repeat, obs). It knows no more of the groups that are held out than their fits did."""
    folds = evaluation.only.held(sample)
    if folds is None or folds.shares is None:
        return prior_only_actions(costs, known_mix(evaluation, sample), len(sample))[None]
    return costs.choose_each(folds.shares[folds.fit])


def known_mix(evaluation: Evaluation, sample: ScoredRows) -> FloatArray:
    """The class shares by which a rule without features decides: those that the model was given,
    where they are known. The rows' own would part it from a model that has learned nothing."""
    cases = evaluation.only.cases
    return cases.scorer.prior.mean if cases is not None and cases.knows_prior else sample.mix


def prior_only_actions(costs: Costs, mix: FloatArray, n_rows: int) -> IntArray:
    """(obs,): the action of least risk for one who knows the class mix and not x."""
    return np.broadcast_to(costs.choose(np.tile(mix, (len(costs.expected), 1))), n_rows)


def read_decisions(decisions: Any, costs: Costs, n_rows: int, index: Any) -> IntArray:
    if isinstance(decisions, xr.Dataset) and "decision" in decisions:
        decisions = decisions["decision"]
    column, known = (
        read_column(decisions, "decisions", n_rows, index).astype(object),
        places_of(costs.actions),
    )
    place = {action: find(action, known) for action in column.unique()}
    if unknown := [action for action, at in place.items() if at is None]:
        raise ValueError(
            f"decisions has the action {quote(unknown)}, which the loss lacks. Its actions are "
            f"{quote(costs.actions)}."
        )
    return column.map(place).to_numpy(dtype=int)


def _confusion(sample: ScoredRows, actions: IntArray, costs: Costs) -> Variables:
    table: FloatArray = np.zeros((len(sample.labels), len(costs.actions)))
    for repeat in actions:
        np.add.at(table, (sample.codes, repeat), sample.counts)
    return {
        "confusion": (
            ("label", "action"),
            table.astype(int) if len(actions) == 1 else table / len(actions),
        )
    }


def _risks(boot: Bootstrap, costs: Costs, rules: list[IntArray], intervals: Intervals) -> Variables:
    (risk, baseline), draws = risks(boot, costs, rules, fixed=1)
    return (
        intervals.variables("risk", risk, draws[:, 0])
        | intervals.variables("baseline_risk", baseline, draws[:, 1])
        | intervals.variables("risk_saved", baseline - risk, draws[:, 1] - draws[:, 0])
    )


def _rates(
    boot: Bootstrap, actions: IntArray, own: IntArray, positive: Side | None, intervals: Intervals
) -> Variables:
    wrong = Costs(own, 1.0 * (np.arange(len(own))[:, None] != own)[None])
    error, draws = (part[..., 0] for part in risks(boot, wrong, [actions]))
    variables = intervals.variables("error_rate", error, draws)
    variables |= intervals.variables("accuracy", 1 - error, 1 - draws)
    estimates = np.empty((len(CLASS_RATES), len(own)))
    bounds = np.empty((len(CLASS_RATES), len(own), 2))

    def against_the_rest(side: Side) -> dict[str, list[Any]]:
        rates = label_rates(boot, side, np.isin(actions, own.take(side)).mean(axis=0)[:, None])
        return {name: [getattr(one, name)[..., 0] for one in rates] for name in POSITIVE_RATES}

    for label in range(len(own)):
        pairs = against_the_rest(label)
        for i, name in enumerate(CLASS_RATES):
            estimates[i, label], bounds[i, label] = pairs[name][0], intervals.of(pairs[name][1])
    for name, (estimate, drawn) in () if positive is None else against_the_rest(positive).items():
        variables |= intervals.variables(name, estimate, drawn)
    for name, estimate, ends in zip(CLASS_RATES, estimates, bounds, strict=True):
        variables |= with_bounds(f"class_{name}", estimate, ends, ("label",))
    return variables

"""The confusion matrix and every metric of one prediction."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_decide._data.arguments import (
    IntervalKind,
    OutcomeLike,
    Positive,
    PrevalenceLike,
    VectorLike,
)
from pymc_decide._data.labels import read_column, side_name
from pymc_decide._data.names import find, places_of, quote
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss import Loss, costs_for, loss_in_force
from pymc_decide._prediction.prediction import Prediction
from pymc_decide._results import DRAWS, Intervals, MonteCarlo, Variables, with_bounds
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._scores.calibration import CalibrationLayout, calibration, for_pooling
from pymc_decide._scores.calibration_likelihood import KNOTS
from pymc_decide._scores.predictor import inflation
from pymc_decide._scores.rates import LIKELIHOOD_RATIOS, Rates, action_rates, label_rates, risks
from pymc_decide._scores.referral import rates_among_decided, referral_curve, referral_prices
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._scores.scoring import Evaluation
from pymc_decide._scores.table import shown_in
from pymc_decide._scores.weighting import Weighting
from pymc_decide._types import FloatArray, IntArray, Seed, Side

#: The rates that are given for the positive label.
_POSITIVE_RATES = (
    "sensitivity",
    "specificity",
    "false_positive_rate",
    "false_negative_rate",
    "precision",
    "npv",
    "f1",
    *LIKELIHOOD_RATIOS,
)
#: The rates that are given for every label against the rest.
CLASS_RATES = ("sensitivity", "specificity", "precision", "f1")


def evaluate(
    prediction: Prediction,
    y: OutcomeLike,
    loss: Loss | None = None,
    *,
    positive: Positive | None = None,
    prevalence: PrevalenceLike | None = None,
    decisions: VectorLike | xr.Dataset | None = None,
    counts: VectorLike | None = None,
    weights: VectorLike | None = None,
    groups: VectorLike | None = None,
    by: VectorLike | None = None,
    ci_prob: float = 0.95,
    ci_kind: IntervalKind = "eti",
    draws: int = DRAWS,
    random_state: Seed = 0,
) -> xr.Dataset:
    """Score the actions of least risk, on test rows or on the folds of :func:`validate`.

    Parameters
    ----------
    prediction : Prediction
        The prediction to score. That of a :class:`Rule` is scored by the rule's own actions, and
        by default by its own loss and positive label.
    y : array-like or Horizon
        The true label of each row, or its follow-up.
    loss : Loss, optional
        The cost of each action for each true label. By default the zero-one loss. With no loss,
        another library's validated model is scored by the labels that its ``predict`` gave.
    positive : label or list of labels, optional
        The label that sensitivity and the like refer to, against all the rest; or a list of labels,
        which then count as one, also in ``log_loss`` and ``brier``. With a single positive label
        those two are of all labels. The labels 0 and 1, or False and True, imply the second.
    prevalence : mapping or priors.Dirichlet, optional
        The class mix to reweight to, by label. By default the one that the prediction was made
        for, or else the rows' own. It changes no probability.
    decisions : array-like or xarray.Dataset, optional
        An action for each row, to be scored in place of those of least risk: current practice,
        say, or what :func:`decide` gave under a capacity.
    counts : array-like of int, optional
        How often each row occurred. To :func:`validate` they go as `sample_weight`, which is the
        default here if it is whole.
    weights : array-like of float, optional
        Sampling weights. Their scale means nothing. By default a `sample_weight` of ``validate``
        that is not whole.
    groups : array-like, optional
        Each row's independent unit, such as the patient. By default the groups of ``validate``.
    by : array-like, optional
        Each row's subgroup. Every score then runs along ``subgroup``, and each scalar has a
        ``_diff`` from the first subgroup, which is paired where the two share `groups`. A stated
        prevalence is that of all subgroups together. In a subgroup that is one group, the rows
        are the units.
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
        ``confusion(label, action)`` in counts, and ``action_rate``, its rows as shares; ``risk``,
        the mean cost for each case; ``baseline_risk``, of the best action for one who ignores x
        and knows the class shares that the model was given; ``risk_saved``, their difference;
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

        With `by`: ``n_rows``, and what :func:`heterogeneity` needs of each subgroup, which is
        ``n_positive``, ``positive_share``, ``n_expected``, and the ``_log_likelihood`` of the slope
        and of the intercept.

        Each estimate has a ``_ci``. A rate with nothing in its denominator is NaN.

    See Also
    --------
    compare : Paired differences between several predictions.
    roc : The ROC curve and its area.
    validate : Held-out predictions, for when there are no test rows.

    Examples
    --------
    A miss costs five times as much as a false alarm, so cases are treated from a probability of
    1/6. That gives two false alarms in eight cases, and no miss.

    >>> from pymc_decide import Loss, Prediction, evaluate
    >>> p = [0.05, 0.1, 0.2, 0.3, 0.6, 0.7, 0.8, 0.9]
    >>> y = [0, 0, 0, 1, 0, 1, 1, 1]
    >>> prediction = Prediction.from_probability(p, labels=[0, 1], positive=1)
    >>> loss = Loss({"wait": {0: 0, 1: 5}, "treat": {0: 1, 1: 0}})
    >>> scores = evaluate(prediction, y, loss, draws=200)
    >>> scores["confusion"].values.tolist()
    [[2, 2], [0, 4]]
    >>> round(scores["risk"].item(), 2), round(scores["sensitivity"].item(), 2)
    (0.25, 1.0)
    """
    intervals = Intervals(ci_prob, ci_kind)
    sampling = MonteCarlo.read(draws, random_state)
    weighting = Weighting(
        prevalence=prevalence, counts=counts, weights=weights, groups=groups, by=by
    )
    evaluation = Evaluation.of_one(prediction, y, weighting)
    model = evaluation.only
    labels = evaluation.labels
    n_rows = len(evaluation.codes)

    loss = loss_in_force(loss, model.cases)
    side = evaluation.positive(positive, required=False)
    all_costs = costs_for(loss, labels, (n_rows, evaluation.index))
    stated_actions = None
    if decisions is not None:
        stated_actions = read_decisions(decisions, all_costs, n_rows, evaluation.index)

    label_actions = None
    referrals: list[int] = []
    roles = all_costs.roles(labels)
    if roles is not None:
        label_actions = roles[0]
        referrals = roles[1].tolist()

    # All subgroups share these coordinates.
    probability = model.probability(evaluation.sample)
    layout = CalibrationLayout.of(probability, evaluation.sample.shares, side)
    coords: dict[str, Any] = {"label": labels, "action": all_costs.actions, **layout.coords}
    if len(referrals) == 1:
        coords["referral_cost"] = referral_prices(all_costs, referrals[0])
    if evaluation.subgroups is not None and side is not None:
        coords["knot"] = KNOTS

    def score(boot: Bootstrap) -> xr.Dataset:
        sample = boot.sample
        costs = all_costs.at(sample.rows)
        if stated_actions is None:
            actions = model.actions(costs, sample)
        else:
            actions = stated_actions[None, sample.rows]
        boot = boot.inflated(inflation(sample, model))
        baseline = _baseline_actions(evaluation, costs, sample)

        variables = _confusion(sample, actions, costs)
        variables |= _risk_and_baseline(
            boot, costs=costs, actions=actions, baseline=baseline, intervals=intervals
        )
        for name, entry in shown_in("evaluate").items():
            assert entry.function is not None
            scored = entry.function(boot, [model], all_costs, side)
            variables |= intervals.variables(name, scored.estimate[0], scored.draws[:, 0])

        # The rates depend on a row only through its label and its actions.
        cells, kept = sample.condensed(actions.T)
        cell_boot = boot.on(cells)
        cell_actions = actions[:, kept]
        variables |= action_rates(cell_boot, cell_actions, len(costs.actions), intervals)
        if label_actions is not None:
            rates_of = rates_among_decided if referrals else _classification_rates
            variables |= rates_of(
                cell_boot,
                actions=cell_actions,
                label_actions=label_actions,
                positive=side,
                intervals=intervals,
            )

        if len(referrals) == 1:
            variables |= referral_curve(
                boot,
                costs=costs,
                probability=model.probability(sample),
                referral=referrals[0],
                prices=coords["referral_cost"],
                intervals=intervals,
            )
        variables |= calibration(
            boot, model=model, positive=side, layout=layout, intervals=intervals
        )
        if evaluation.subgroups is not None and side is not None:
            variables |= for_pooling(boot, model, side)
        return intervals.dataset(variables, coords, evaluation.covers)

    result = evaluation.run(score, sampling, intervals, positive=side)
    result.attrs["largest_cost"] = float(all_costs.expected.max())
    if side is not None:
        result.attrs["positive"] = side_name(labels, side)
    return evaluation.in_order(result, all_costs)


def _baseline_actions(evaluation: Evaluation, costs: Costs, sample: ScoredRows) -> IntArray:
    """Give the actions (repeat, obs) of a rule that ignores x.

    It knows no more of the groups that are held out than their fits did.
    """
    folds = evaluation.only.folds_of(sample)
    if folds is None or folds.shares is None:
        return prior_only_actions(costs, known_mix(evaluation, sample), len(sample))[None]
    return costs.choose_by_repeat(folds.shares[folds.fit])


def known_mix(evaluation: Evaluation, sample: ScoredRows) -> FloatArray:
    """Give the class shares by which a rule without features decides.

    They are those that the model was given, where they are known. The shares in the rows would part
    that rule from a model that has learned nothing.
    """
    cases = evaluation.only.cases
    if cases is not None and cases.knows_prior:
        return cases.scorer.prior.mean
    return sample.mix


def prior_only_actions(costs: Costs, mix: FloatArray, n_rows: int) -> IntArray:
    """Give the actions (obs,) of least risk for one who knows the class mix and not x."""
    mix_for_each_table = np.tile(mix, (len(costs.expected), 1))
    return np.broadcast_to(costs.choose(mix_for_each_table), n_rows)


def read_decisions(
    decisions: VectorLike | xr.Dataset, costs: Costs, n_rows: int, index: pd.Index | None
) -> IntArray:
    """Read an action for each row, as its place among the actions of the loss."""
    if isinstance(decisions, xr.Dataset) and "decision" in decisions:
        decisions = decisions["decision"]
    column = read_column(decisions, "decisions", n_rows, index).astype(object)
    known_actions = places_of(costs.actions)
    places = {action: find(action, known_actions) for action in column.unique()}
    unknown = [action for action, place in places.items() if place is None]
    if unknown:
        raise ValueError(
            f"decisions has the action {quote(unknown)}, which the loss lacks. Its actions are "
            f"{quote(costs.actions)}."
        )
    return column.map(places).to_numpy(dtype=int)


def _confusion(sample: ScoredRows, actions: IntArray, costs: Costs) -> Variables:
    """Count the rows of each label and action, as a mean over any repeats."""
    totals = np.zeros((len(sample.labels), len(costs.actions)))
    for repeat in actions:
        np.add.at(totals, (sample.codes, repeat), sample.counts)
    n_repeats = len(actions)
    confusion = totals.astype(int) if n_repeats == 1 else totals / n_repeats
    return {"confusion": (("label", "action"), confusion)}


def _risk_and_baseline(
    boot: Bootstrap, *, costs: Costs, actions: IntArray, baseline: IntArray, intervals: Intervals
) -> Variables:
    """Give the risk of the `actions`, that of the `baseline` actions, and their difference."""
    estimates, draws = risks(boot, costs, [actions, baseline], fixed=1)
    risk, baseline_risk = estimates
    risk_draws, baseline_draws = draws.T
    return (
        intervals.variables("risk", risk, risk_draws)
        | intervals.variables("baseline_risk", baseline_risk, baseline_draws)
        | intervals.variables("risk_saved", baseline_risk - risk, baseline_draws - risk_draws)
    )


def _classification_rates(
    boot: Bootstrap,
    *,
    actions: IntArray,
    label_actions: IntArray,
    positive: Side | None,
    intervals: Intervals,
) -> Variables:
    """Give the error rate and each label's rates, where every action stands for a label.

    `actions` are (repeat, obs), and `label_actions` holds the action that stands for each label.
    """
    n_labels = len(label_actions)
    is_wrong = np.arange(n_labels)[:, None] != label_actions  # (action, label)
    zero_one = Costs(label_actions, is_wrong[None].astype(float))
    error, error_draws = risks(boot, zero_one, [actions])
    variables = intervals.variables("error_rate", error[0], error_draws[:, 0])
    variables |= intervals.variables("accuracy", 1 - error[0], 1 - error_draws[:, 0])

    def rates_against_rest(side: Side) -> tuple[Rates, Rates]:
        called = np.isin(actions, label_actions.take(side)).mean(axis=0)
        return label_rates(boot, side, called[:, None])

    if positive is not None:
        estimated, drawn = rates_against_rest(positive)
        for name in _POSITIVE_RATES:
            estimate = getattr(estimated, name)[0]
            variables |= intervals.variables(name, estimate, getattr(drawn, name)[:, 0])

    estimates = {name: np.empty(n_labels) for name in CLASS_RATES}
    bounds = {name: np.empty((n_labels, 2)) for name in CLASS_RATES}
    for label in range(n_labels):
        estimated, drawn = rates_against_rest(label)
        for name in CLASS_RATES:
            estimates[name][label] = getattr(estimated, name)[0]
            bounds[name][label] = intervals.of(getattr(drawn, name)[:, 0])
    for name in CLASS_RATES:
        variables |= with_bounds(f"class_{name}", estimates[name], bounds[name], ("label",))
    return variables

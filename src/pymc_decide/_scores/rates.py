"""Estimates and bootstrap draws of mean losses, and of rates such as the sensitivity.

For a mean loss, the prior adds a little weight on the best or on the worst outcome, in each class
and draw. For an error rate this gives the mid-p interval, which covers better than a weight on
both. After validation, those outcomes are the best and the worst that any held-out prediction would
have had in that class.

A rate has Jeffreys' prior, by which no errors in ten cases is not a rate of 0.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_decide._decision.costs import Costs
from pymc_decide._prediction.draws import of_side
from pymc_decide._results import Intervals, Variables, ratio, with_bounds
from pymc_decide._scores.bootstrap import PRIOR_ROWS, Bootstrap, within_a_step
from pymc_decide._scores.sample import TINY, ScoredRows
from pymc_decide._types import BoolArray, FloatArray, IntArray, Side

_CLIP = np.finfo(float).eps
JEFFREYS = 0.5  #: the prior's units on either side of a rate
LIKELIHOOD_RATIOS = ("positive_likelihood_ratio", "negative_likelihood_ratio")
EstimateAndDraws = tuple[FloatArray, FloatArray]  #: (m,) and (draw, m)


def mean_losses(boot: Bootstrap, losses: FloatArray, worst: FloatArray | float) -> EstimateAndDraws:
    """Estimate and draw each model's mean loss.

    `losses` (obs, label, model) are what each row would have if it were of each label. They run
    from 0 to about `worst` (model,).
    """
    incurred = losses[np.arange(len(losses)), boot.sample.codes]
    best: FloatArray = np.zeros(1)
    if boot.validated:
        best = np.minimum(losses.min(axis=0), worst)
        worst = np.minimum(losses.max(axis=0), worst)

    sums, class_weights = boot.totals(incurred)
    prior, is_on_worst = _prior_on_an_extreme(boot)
    sums = sums + prior * np.where(is_on_worst, worst, best)
    draws = (boot.mix(class_weights) * sums / (class_weights + prior)).sum(axis=1)
    return boot.sample.mean(incurred), draws


def risks(
    boot: Bootstrap, costs: Costs, actions: list[IntArray], fixed: int = 0
) -> EstimateAndDraws:
    """Estimate and draw the mean cost of each rule's actions (repeat, obs).

    `costs` are those of the sample's rows. The last `fixed` rules ignore x, so they hold no
    surprise and need no prior.
    """
    sample = boot.sample
    n_actions = len(costs.actions)
    n_free = len(actions) - fixed
    incurred = np.column_stack([incurred_cost(costs, rule, sample.codes) for rule in actions])

    # The tables are (draw or 1, label, action), and the sums (draw, label, rule).
    if costs.draws is None:
        sums, class_weights = boot.totals(incurred)
        tables, best, worst = _mean_costs_by_class(sample, costs)
    else:  # how often each action is taken, priced by each draw of the costs
        tables = costs.tables(boot.size).mT
        taken = np.hstack([_action_shares(rule, n_actions) for rule in actions])
        times_taken, class_weights = boot.totals(taken)
        times_taken = times_taken.reshape(*times_taken.shape[:2], len(actions), -1)
        sums = (times_taken * tables[:, :, None]).sum(axis=3)
        best = tables.min(axis=2, keepdims=True)
        worst = tables.max(axis=2, keepdims=True)
    if boot.validated:
        best, worst = _extreme_held_out_costs(tables, actions[:n_free])

    prior, is_on_worst = _prior_on_an_extreme(boot)
    prior_sums = prior * np.where(is_on_worst, worst, best)
    class_means = sums / np.maximum(class_weights, TINY)
    class_means[..., :n_free] = (sums[..., :n_free] + prior_sums) / (class_weights + prior)
    draws = (boot.mix(class_weights) * class_means).sum(axis=1)

    if boot.validated:
        draws[:, :n_free] += within_a_step(boot, risk_of_one_error(sample, costs), 1)
        possible_costs = costs.expected if costs.draws is None else costs.draws
        draws = np.clip(draws, possible_costs.min(), possible_costs.max())
    return sample.mean(incurred), draws


def _mean_costs_by_class(
    sample: ScoredRows, costs: Costs
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Average the costs over the rows of each class.

    This gives the table (1, label, action), and the costs (1, label, 1) of the best and of the
    worst action.
    """
    n_labels = len(sample.labels)
    table = np.zeros((1, n_labels, len(costs.actions)))
    best = np.zeros((1, n_labels, 1))
    worst = np.zeros((1, n_labels, 1))
    for label, members in sample.members.items():
        class_costs = costs.at(members).expected[:, :, label]  # (obs or 1, action)
        table[0, label] = class_costs.mean(axis=0)
        best[0, label] = class_costs.min(axis=1).mean()
        worst[0, label] = class_costs.max(axis=1).mean()
    return table, best, worst


def _extreme_held_out_costs(
    tables: FloatArray, rules: list[IntArray]
) -> tuple[FloatArray, FloatArray]:
    """Give the least and the greatest cost (draw or 1, label, rule) of a held-out row's actions.

    Only those rows are tried that take some action in the most, or in the fewest, repeats.
    """
    best = []
    worst = []
    for rule in rules:
        taken = _action_shares(rule, n_actions=tables.shape[2])
        extreme_rows = np.r_[taken.argmax(axis=0), taken.argmin(axis=0)]
        row_costs = tables @ taken[extreme_rows].T
        best.append(row_costs.min(axis=2))
        worst.append(row_costs.max(axis=2))
    return np.stack(best, axis=-1), np.stack(worst, axis=-1)


def _action_shares(actions: IntArray, n_actions: int) -> FloatArray:
    """Give each action's share of the repeats: (repeat, obs) -> (obs, action)."""
    return np.eye(n_actions)[actions].mean(axis=0)


def _prior_on_an_extreme(boot: Bootstrap) -> tuple[FloatArray, BoolArray]:
    """Draw the prior's weight (draw, label, 1), and whether that is on the worst outcome."""
    weight = boot.prior(PRIOR_ROWS / len(boot.sample.members), (1,)) + TINY
    return weight, boot.rng.random(weight.shape) < 0.5


def risk_of_one_error(sample: ScoredRows, costs: Costs) -> float:
    """Give the most that one wrong decision adds to a risk."""
    return float((sample.mix * sample.unit_share * stakes(costs)).max())


def stakes(costs: Costs) -> FloatArray:
    """Give what the worst action costs beyond the best, for each label."""
    return np.ptp(costs.expected, axis=1).mean(axis=0)


def incurred_cost(costs: Costs, actions: IntArray, codes: IntArray) -> FloatArray:
    """Give the cost (obs,) of each row's actions (repeat, obs), as a mean over the repeats."""
    return np.mean([costs.incurred(repeat, codes) for repeat in actions], axis=0)


def log_losses(log_probability: FloatArray, codes: IntArray) -> FloatArray:
    """Give each row's log loss: (obs, label) -> (obs,)."""
    return -clipped(log_probability[np.arange(len(codes)), codes])


def clipped(log_probability: FloatArray) -> FloatArray:
    """Clip log probabilities as scikit-learn clips probabilities, at machine precision."""
    return np.clip(log_probability, np.log(_CLIP), np.log1p(-_CLIP))


@dataclass(frozen=True)
class Rates:
    """A label's share of the population, and how often its rows and the others' are called by it.

    Each is one estimate, or draws. Every other rate follows from these three. The true and false
    positives and negatives are shares of the population.
    """

    prevalence: Any
    sensitivity: Any
    false_positive_rate: Any

    @property
    def specificity(self) -> Any:
        return 1 - self.false_positive_rate

    @property
    def false_negative_rate(self) -> Any:
        return 1 - self.sensitivity

    @property
    def true_positives(self) -> FloatArray:
        return _joint_share(self.prevalence, self.sensitivity)

    @property
    def false_negatives(self) -> FloatArray:
        return _joint_share(self.prevalence, self.false_negative_rate)

    @property
    def false_positives(self) -> FloatArray:
        return _joint_share(1 - self.prevalence, self.false_positive_rate)

    @property
    def true_negatives(self) -> FloatArray:
        return _joint_share(1 - self.prevalence, self.specificity)

    @property
    def precision(self) -> FloatArray:
        true_positives = self.true_positives
        return ratio(true_positives, true_positives + self.false_positives)

    @property
    def npv(self) -> FloatArray:
        true_negatives = self.true_negatives
        return ratio(true_negatives, true_negatives + self.false_negatives)

    @property
    def f1(self) -> FloatArray:
        doubled = 2 * self.true_positives
        return ratio(doubled, doubled + self.false_positives + self.false_negatives)

    @property
    def positive_likelihood_ratio(self) -> FloatArray:
        return ratio(self.sensitivity, self.false_positive_rate)

    @property
    def negative_likelihood_ratio(self) -> FloatArray:
        return ratio(self.false_negative_rate, self.specificity)


def _joint_share(class_share: Any, rate: Any) -> FloatArray:
    """Multiply a class's share by a rate within it. A class with no rows adds nothing."""
    return np.where(class_share > 0, class_share * rate, 0.0)


def label_rates(boot: Bootstrap, label: Side, called: FloatArray) -> tuple[Rates, Rates]:
    """Estimate (m,) and draw (draw, m) the rates of `label` against the rest.

    `called` (obs, m) says how often each row is called `label`. The columns share the prior.
    """
    sample = boot.sample
    binary = sample.against_rest(label)
    binary_boot = boot.on(binary, view=int(np.min(label)))

    # A side is 0 for the rest and 1 for the label. Its rate is how often its rows are called.
    mass_by_side = np.eye(2)[binary.codes].T * binary.mass  # (side, obs)
    estimates = np.minimum(ratio(mass_by_side @ called, binary.class_mass[:, None]), 1)

    sums, side_weights = binary_boot.totals(called)
    prior = binary_boot.prior(JEFFREYS, (2, 1))  # (draw, side, called or not, 1)
    called_weights = np.clip(sums, 0, side_weights) + prior[:, :, 0]
    draws = called_weights / (side_weights + prior.sum(axis=2))
    draws[:, binary.class_mass == 0] = np.nan

    is_mix_uncertain = sample.stated is not None and sample.stated.counts is not None
    if is_mix_uncertain and len(sample.labels) > 2:
        # The rate of a side of several labels also depends on how those are mixed.
        is_positive = np.isin(np.arange(len(sample.labels)), label)
        for side, is_on_side in enumerate([~is_positive, is_positive]):
            if is_on_side.sum() > 1:
                remixed = _rate_under_each_mix(boot, is_on_side, called)
                draws[:, side] = np.clip(draws[:, side] + remixed - estimates[side], 0, 1)

    estimated_rates = Rates(
        prevalence=of_side(sample.mix, label),
        sensitivity=estimates[1],
        false_positive_rate=estimates[0],
    )
    drawn_rates = Rates(
        prevalence=binary_boot.mix(side_weights)[:, 1],
        sensitivity=draws[:, 1],
        false_positive_rate=draws[:, 0],
    )
    return estimated_rates, drawn_rates


def _rate_under_each_mix(boot: Bootstrap, among: BoolArray, called: FloatArray) -> FloatArray:
    """Give the rate (draw, m) `among` some labels, under each draw of an uncertain prevalence."""
    sample = boot.sample
    class_rates = np.zeros((len(sample.labels), called.shape[1]))
    for label, members in sample.members.items():
        class_rates[label] = np.average(called[members], axis=0, weights=sample.mass[members])
    no_weights = np.empty(0)  # a stated prevalence is drawn without them
    mixes = boot.mix(no_weights)[:, among, 0] + TINY
    return mixes @ class_rates[among] / mixes.sum(axis=1, keepdims=True)


def proportions(boot: Bootstrap, hits: FloatArray, among: FloatArray) -> EstimateAndDraws:
    """Estimate and draw the population's share of `hits` (obs, m) `among` (obs, m)."""
    sample = boot.sample
    n_columns = hits.shape[1]
    # The columns are the shares of hits, and then those of the other rows concerned.
    drawn = np.maximum(boot.means(np.hstack([hits, among - hits])), 0)

    # Half a unit on either side, of the weight that one has among the rows concerned.
    unit_shares = (sample.mix * sample.unit_share)[sample.codes]
    typical_share = ratio((sample.shares * unit_shares) @ among, sample.shares @ among)
    unit_weight = boot.variance * typical_share
    drawn += np.tile(unit_weight, 2) * boot.rng.standard_gamma(JEFFREYS, drawn.shape)

    drawn_hits = drawn[:, :n_columns]
    drawn_misses = drawn[:, n_columns:]
    estimate = ratio(sample.mean(hits), sample.mean(among))
    return estimate, drawn_hits / (drawn_hits + drawn_misses)


def action_rates(
    boot: Bootstrap, actions: IntArray, n_actions: int, intervals: Intervals
) -> Variables:
    """Give the share of each class's rows that get each action, from actions (repeat, obs)."""
    sample = replace(boot.sample, stated=None)
    estimates = np.full((len(sample.labels), n_actions), np.nan)
    bounds = np.full((*estimates.shape, 2), np.nan)
    for label, members in sample.members.items():
        # The actions that are never taken share one last column of zeros.
        taken = np.unique(actions[:, members])
        column_of_action = np.full(n_actions, len(taken))
        column_of_action[taken] = np.arange(len(taken))
        hits = (actions[:, members, None] == np.r_[taken, -1]).mean(axis=0)

        class_sample = replace(
            sample.take(members), labels=sample.labels[[label]], codes=np.zeros_like(members)
        )
        estimate, draws = proportions(boot.on(class_sample, view=label), hits, np.ones_like(hits))
        estimates[label] = estimate[column_of_action]
        bounds[label] = intervals.of(draws)[column_of_action]
    return with_bounds("action_rate", estimates, bounds, ("label", "action"))

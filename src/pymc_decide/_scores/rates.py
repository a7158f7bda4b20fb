"""Mean losses, rates of one label against the rest, and the scores of a rule that refers.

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
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._types import BoolArray, FloatArray, IntArray, Side

_CLIP = np.finfo(float).eps
Estimate = tuple[FloatArray, FloatArray]  #: (model,) and (draw, model)
JEFFREYS = 0.5
LIKELIHOOD_RATIOS = ("positive_likelihood_ratio", "negative_likelihood_ratio")
_PRICES = 21


def mean_losses(boot: Bootstrap, losses: FloatArray, worst: FloatArray | float) -> Estimate:
    """`losses` (obs, label, model) are what each row would have if it were of each label. They run
    from 0 to about `worst` (model,)."""
    own, best = losses[np.arange(len(losses)), boot.sample.codes], np.zeros(1)
    if boot.validated:
        best, worst = np.minimum(losses.min(axis=0), worst), np.minimum(losses.max(axis=0), worst)
    sums, mass = boot.totals(own)
    prior, fails = _prior(boot)
    sums = sums + prior * np.where(fails, worst, best)
    return boot.sample.mean(own), (boot.mix(mass) * sums / (mass + prior)).sum(axis=1)


def risks(boot: Bootstrap, costs: Costs, actions: list[IntArray], fixed: int = 0) -> Estimate:
    """The mean cost of each rule's actions (repeat, obs). `costs` are those of the sample's rows.

    The last `fixed` rules ignore x, so they hold no surprise and need no prior.
    """
    sample, n_rules, n_free = boot.sample, len(actions), len(actions) - fixed
    incurred = np.column_stack([incurred_cost(costs, one, sample.codes) for one in actions])

    def taken(rule: IntArray) -> FloatArray:
        """(obs, action): its share of the repeats."""
        return np.eye(len(costs.actions))[rule].mean(axis=0)

    if costs.draws is None:
        sums, mass = boot.totals(incurred)
        tables: FloatArray = np.zeros((1, len(sample.labels), len(costs.actions)))
        ends = np.zeros((2, *tables.shape[:2], 1))
        for label, own in sample.members.items():
            table = costs.at(own).expected[:, :, label]
            tables[0, label] = table.mean(axis=0)
            ends[:, 0, label, 0] = table.min(axis=1).mean(), table.max(axis=1).mean()
    else:  # how often each action is taken, priced by each draw of the costs
        tables = costs.tables(boot.size).mT
        sums, mass = boot.totals(np.hstack([taken(one) for one in actions]))
        sums = (sums.reshape(*sums.shape[:2], n_rules, -1) * tables[:, :, None]).sum(axis=3)
        ends = np.array([tables.min(axis=2), tables.max(axis=2)])[..., None]
    if boot.validated:
        each = [tables @ _most_decided(taken(one)).T for one in actions[:n_free]]
        ends = np.stack([[one.min(axis=2), one.max(axis=2)] for one in each], axis=-1)
    (prior, fails), (best, worst) = _prior(boot), ends
    means = sums / np.maximum(mass, 1e-300)
    free = (sums[..., :n_free] + prior * np.where(fails, worst, best)) / (mass + prior)
    means[..., :n_free] = free
    draws = (boot.mix(mass) * means).sum(axis=1)
    if boot.validated:
        draws[:, :n_free] += within_a_step(boot, one_error(sample, costs), 1)
        possible = costs.expected if costs.draws is None else costs.draws
        draws = np.clip(draws, possible.min(), possible.max())
    return sample.mean(incurred), draws


def _most_decided(taken: FloatArray) -> FloatArray:
    """Of the rows' shares of each action, those that have the most and the least of one."""
    return taken[np.r_[taken.argmax(axis=0), taken.argmin(axis=0)]]


def one_error(sample: ScoredRows, costs: Costs) -> float:
    """The most that one wrong decision adds to a risk."""
    return float((sample.mix * sample.unit_share * stakes(costs)).max())


def stakes(costs: Costs) -> FloatArray:
    """(label,): what the worst action costs beyond the best."""
    return np.ptp(costs.expected, axis=1).mean(axis=0)


def incurred_cost(costs: Costs, actions: IntArray, codes: IntArray) -> FloatArray:
    """(repeat, obs) -> (obs,)."""
    return np.mean([costs.incurred(one, codes) for one in actions], axis=0)


def log_losses(log_probability: FloatArray, codes: IntArray) -> FloatArray:
    """(obs,)."""
    return -clipped(log_probability[np.arange(len(codes)), codes])


def clipped(log_probability: FloatArray) -> FloatArray:
    """As scikit-learn clips probabilities, at machine precision."""
    return np.clip(log_probability, np.log(_CLIP), np.log1p(-_CLIP))


def _prior(boot: Bootstrap) -> tuple[FloatArray, BoolArray]:
    """(draw, label, 1): its weight, and whether that is on the worst outcome."""
    weight = boot.prior(PRIOR_ROWS / len(boot.sample.members), (1,)) + 1e-300
    return weight, boot.rng.random(weight.shape) < 0.5


@dataclass(frozen=True)
class Rates:
    """A label's share of the population, and how often its rows and the others' are called by it.

    Each is one estimate, or draws. Every other rate follows from these three.
    """

    share: Any
    sensitivity: Any
    false_positive_rate: Any

    @property
    def specificity(self) -> Any:
        return 1 - self.false_positive_rate

    @property
    def false_negative_rate(self) -> Any:
        return 1 - self.sensitivity

    @property
    def hits(self) -> Any:
        return _part(self.share, self.sensitivity)

    @property
    def misses(self) -> Any:
        return _part(self.share, self.false_negative_rate)

    @property
    def alarms(self) -> Any:
        return _part(1 - self.share, self.false_positive_rate)

    @property
    def precision(self) -> Any:
        return ratio(self.hits, self.hits + self.alarms)

    @property
    def npv(self) -> Any:
        cleared = _part(1 - self.share, self.specificity)
        return ratio(cleared, cleared + self.misses)

    @property
    def f1(self) -> Any:
        return ratio(2 * self.hits, 2 * self.hits + self.alarms + self.misses)

    @property
    def positive_likelihood_ratio(self) -> Any:
        return ratio(self.sensitivity, self.false_positive_rate)

    @property
    def negative_likelihood_ratio(self) -> Any:
        return ratio(self.false_negative_rate, self.specificity)


def _part(share: Any, rate: Any) -> Any:
    """A class with no rows has no rate, and adds nothing."""
    return np.where(share > 0, share * rate, 0.0)


def label_rates(boot: Bootstrap, label: Side, called: FloatArray) -> tuple[Rates, Rates]:
    """The estimates (m,) and the draws (draw, m), where `called` (obs, m) says how often each row
    is called `label`. The columns share the prior."""
    sample, sides = boot.sample, boot.on(boot.sample.against_rest(label), int(np.min(label)))
    own, mass = np.eye(2)[sides.sample.codes].T * sides.sample.mass, sides.sample.class_mass
    rest, sensitivity = np.minimum(ratio(own @ called, mass[:, None]), 1)
    sums, totals = sides.totals(called)
    prior = sides.prior(JEFFREYS, (2, 1))
    drawn = (np.clip(sums, 0, totals) + prior[:, :, 0]) / (totals + prior.sum(axis=2))
    drawn[:, mass == 0] = np.nan
    if sample.stated is not None and sample.stated.counts is not None and len(sample.labels) > 2:
        others = ~np.isin(np.arange(len(sample.labels)), label)
        for k, (among, rate) in enumerate([(others, rest), (~others, sensitivity)]):
            if among.sum() > 1:
                shifted = drawn[:, k] + _under_each_mix(boot, among, called) - rate
                drawn[:, k] = np.clip(shifted, 0, 1)
    share = sides.mix(totals)[:, 1]
    estimates = Rates(of_side(sample.mix, label), sensitivity, rest)
    return estimates, Rates(share, drawn[:, 1], drawn[:, 0])


def _under_each_mix(boot: Bootstrap, among: BoolArray, called: FloatArray) -> FloatArray:
    """(draw, m): the rate among these labels under each draw of an uncertain prevalence."""
    sample = boot.sample
    each = [np.average(called[own], 0, sample.mass[own]) for own in sample.members.values()]
    mixes = boot.mix(np.empty(0))[:, among, 0] + 1e-300
    return mixes @ np.array(each)[among] / mixes.sum(axis=1, keepdims=True)


def shares(boot: Bootstrap, hits: FloatArray, among: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The population's share of `hits` (obs, m) `among` (obs, m): estimates, and draws."""
    sample, width = boot.sample, hits.shape[1]
    drawn = np.maximum(boot.means(np.hstack([hits, among - hits])), 0)
    units = (sample.mix * sample.unit_share)[sample.codes]
    # Half a unit on either side, of the weight that one has among the rows concerned.
    unit = boot.variance * ratio((sample.shares * units) @ among, sample.shares @ among)
    drawn += np.tile(unit, 2) * boot.rng.standard_gamma(JEFFREYS, drawn.shape)
    estimate = ratio(sample.mean(hits), sample.mean(among))
    return estimate, drawn[:, :width] / (drawn[:, :width] + drawn[:, width:])


def action_rates(
    boot: Bootstrap, actions: IntArray, n_actions: int, intervals: Intervals
) -> Variables:
    """The share of each class's rows that get each action, from actions (repeat, obs)."""
    sample = replace(boot.sample, stated=None)
    estimates = np.full((len(sample.labels), n_actions), np.nan)
    bounds = np.full((*estimates.shape, 2), np.nan)
    for label, own in sample.members.items():
        taken = np.unique(actions[:, own])
        place = np.full(n_actions, len(taken))  # those never taken share one column of zeros
        place[taken] = np.arange(len(taken))
        hits = (actions[:, own, None] == np.r_[taken, -1]).mean(axis=0)
        alone = replace(sample.take(own), labels=sample.labels[[label]], codes=0 * own)
        estimate, draws = shares(boot.on(alone, label), hits, np.ones_like(hits))
        estimates[label], bounds[label] = estimate[place], intervals.of(draws)[place]
    return with_bounds("action_rate", estimates, bounds, ("label", "action"))


def among_decided(
    boot: Bootstrap, actions: IntArray, own: IntArray, positive: Side | None, intervals: Intervals
) -> Variables:
    """From actions (repeat, obs), and each label's `own` action."""
    codes, decided = boot.sample.codes, np.isin(actions, own)
    parts = {
        "decided": (decided, np.ones_like(decided)),
        "decided_error_rate": (decided & (actions != own[codes]), decided),
    }
    if positive is not None:
        ill, called = np.isin(codes, positive), np.isin(actions, own.take(positive))
        cleared = decided & ~called
        parts |= {
            "decided_sensitivity": (called & ill, decided & ill),
            "decided_specificity": (cleared & ~ill, decided & ~ill),
            "decided_precision": (called & ill, called),
            "decided_npv": (cleared & ~ill, cleared),
        }
    hits, among = np.array(list(parts.values())).mean(axis=2).transpose(1, 2, 0)
    estimates, draws = shares(boot, hits, among)
    variables: Variables = {}
    for i, name in enumerate(parts):
        variables |= intervals.variables(name, estimates[i], draws[:, i])
    return variables


def referral_costs(costs: Costs, action: int) -> FloatArray:
    """From where every case would be referred to where none would, with the present cost."""
    table = costs.expected.mean(axis=0)
    others = np.delete(table, action, axis=0)
    grid = np.linspace(others.min(), others.max(axis=1).min(), _PRICES)
    return np.unique(np.r_[grid, table[action, 0]].round(12))


def referral_curve(
    boot: Bootstrap,
    costs: Costs,
    probability: FloatArray,
    action: int,
    prices: FloatArray,
    intervals: Intervals,
) -> Variables:
    """The risk, and the share that is referred, if referring had each of these `prices`."""
    risk, referred, dims = [], [], ("referral_cost",)
    for price in prices:
        expected = costs.expected.copy()
        expected[:, action] = price
        priced = Costs(costs.actions, expected)
        actions = priced.choose_each(probability)
        cells, kept = (
            (boot.sample, np.arange(len(boot.sample)))
            if costs.per_case
            else boot.sample.condensed(actions.T)
        )
        risk.append(risks(boot.on(cells), priced.at(kept), [actions[:, kept]]))
        hits = (actions[:, kept] == action).mean(axis=0)[:, None]
        referred.append(shares(boot.on(cells), hits, np.ones_like(hits)))
    variables: Variables = {}
    for name, found in (("referral_risk", risk), ("referred", referred)):
        estimates, draws = (np.concatenate(part, axis=-1) for part in zip(*found, strict=True))
        variables |= intervals.variables(name, estimates, draws, dims)
    return variables

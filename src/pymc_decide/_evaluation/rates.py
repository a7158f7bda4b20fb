"""Rates of one label against the rest, and other shares of rows.

Each has Jeffreys' prior, by which no errors in ten cases is not a rate of 0.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_decide._evaluation.bootstrap import Bootstrap
from pymc_decide._results import Intervals, Variables, ratio, with_bounds
from pymc_decide._types import FloatArray, IntArray

JEFFREYS = 0.5
LIKELIHOOD_RATIOS = ("positive_likelihood_ratio", "negative_likelihood_ratio")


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


def label_rates(boot: Bootstrap, label: int, called: FloatArray) -> tuple[Rates, Rates]:
    """The estimates (m,) and the draws (draw, m), where `called` (obs, m) says how often each row
    is called `label`. The columns share the prior."""
    sample, sides = boot.sample, boot.on(boot.sample.against_rest(label), label)
    own, mass = np.eye(2)[sides.sample.codes].T * sides.sample.mass, sides.sample.class_mass
    rest, sensitivity = np.minimum(ratio(own @ called, mass[:, None]), 1)
    sums, totals = sides.totals(called)
    prior = sides.prior(JEFFREYS, (2, 1))
    drawn = (np.clip(sums, 0, totals) + prior[:, :, 0]) / (totals + prior.sum(axis=2))
    drawn[:, mass == 0] = np.nan
    if sample.stated is not None and sample.stated.counts is not None and len(sample.labels) > 2:
        drawn[:, 0] = np.clip(drawn[:, 0] + _shift_of_the_rest(boot, label, called) - rest, 0, 1)
    share = sides.mix(totals)[:, 1]
    return Rates(sample.mix[label], sensitivity, rest), Rates(share, drawn[:, 1], drawn[:, 0])


def _shift_of_the_rest(boot: Bootstrap, label: int, called: FloatArray) -> FloatArray:
    """(draw, m): the rest's rate under each draw of an uncertain prevalence."""
    sample = boot.sample
    each = [np.average(called[own], 0, sample.mass[own]) for own in sample.members.values()]
    mixes = np.delete(boot.mix(np.empty(0))[..., 0], label, axis=1) + 1e-300
    return mixes @ np.delete(each, label, axis=0) / mixes.sum(axis=1, keepdims=True)


def shares(boot: Bootstrap, hits: FloatArray, among: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The population's share of `hits` (obs, m) `among` (obs, m): estimates, and draws."""
    sample, width = boot.sample, hits.shape[1]
    drawn = np.maximum(boot.means(np.hstack([hits, among - hits])), 0)
    units = (sample.mix * sample.unit_mass / np.maximum(sample.class_mass, 1e-300))[sample.codes]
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

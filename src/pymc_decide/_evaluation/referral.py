"""Scores for a rule that may refer a case, or reject it, in place of deciding."""

import numpy as np

from pymc_decide._decision.costs import Costs
from pymc_decide._evaluation import means
from pymc_decide._evaluation.bootstrap import Bootstrap
from pymc_decide._evaluation.rates import shares
from pymc_decide._results import Intervals, Variables
from pymc_decide._types import FloatArray, IntArray

_PRICES = 21


def among_decided(
    boot: Bootstrap, actions: IntArray, own: IntArray, positive: int | None, intervals: Intervals
) -> Variables:
    """From actions (repeat, obs), and each label's `own` action."""
    codes, decided = boot.sample.codes, np.isin(actions, own)
    parts = {
        "decided": (decided, np.ones_like(decided)),
        "decided_error_rate": (decided & (actions != own[codes]), decided),
    }
    if positive is not None:
        ill, called = codes == positive, actions == own[positive]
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
    risks, referred, dims = [], [], ("referral_cost",)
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
        risks.append(means.risks(boot.on(cells), priced.at(kept), [actions[:, kept]]))
        hits = (actions[:, kept] == action).mean(axis=0)[:, None]
        referred.append(shares(boot.on(cells), hits, np.ones_like(hits)))
    variables: Variables = {}
    for name, found in (("referral_risk", risks), ("referred", referred)):
        estimates, draws = (np.concatenate(part, axis=-1) for part in zip(*found, strict=True))
        variables |= intervals.variables(name, estimates, draws, dims)
    return variables

"""The scores of a rule that may refer a case, and how they change with the cost of referring."""

import numpy as np

from pymc_decide._decision.costs import Costs
from pymc_decide._results import Intervals, Variables
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._scores.rates import proportions, risks
from pymc_decide._types import FloatArray, IntArray, Side

_N_PRICES = 21  #: along the curve, besides the present cost of referring
_PRICE_DECIMALS = 12  #: so that prices which differ by rounding alone are one


def rates_among_decided(
    boot: Bootstrap,
    *,
    actions: IntArray,
    label_actions: IntArray,
    positive: Side | None,
    intervals: Intervals,
) -> Variables:
    """Give the share of cases that are not referred, and the rates among those.

    `actions` are (repeat, obs), and `label_actions` holds the action that stands for each label.
    """
    codes = boot.sample.codes
    is_decided = np.isin(actions, label_actions)
    is_wrong = is_decided & (actions != label_actions[codes])
    fractions = {  # the numerator and the denominator of each rate
        "decided": (is_decided, np.ones_like(is_decided)),
        "decided_error_rate": (is_wrong, is_decided),
    }
    if positive is not None:
        is_positive = np.isin(codes, positive)
        is_called = np.isin(actions, label_actions.take(positive))
        is_cleared = is_decided & ~is_called
        fractions |= {
            "decided_sensitivity": (is_called & is_positive, is_decided & is_positive),
            "decided_specificity": (is_cleared & ~is_positive, is_decided & ~is_positive),
            "decided_precision": (is_called & is_positive, is_called),
            "decided_npv": (is_cleared & ~is_positive, is_cleared),
        }

    indicators = np.array(list(fractions.values()))  # (rate, 2, repeat, obs)
    numerators, denominators = indicators.mean(axis=2).transpose(1, 2, 0)
    estimates, draws = proportions(boot, hits=numerators, among=denominators)
    variables: Variables = {}
    for column, name in enumerate(fractions):
        variables |= intervals.variables(name, estimates[column], draws[:, column])
    return variables


def referral_prices(costs: Costs, referral: int) -> FloatArray:
    """Lay out costs for the action `referral`, with the present cost among them.

    They run from where every case would be referred to where none would.
    """
    table = costs.expected.mean(axis=0)
    deciding = np.delete(table, referral, axis=0)
    grid = np.linspace(deciding.min(), deciding.max(axis=1).min(), _N_PRICES)
    return np.unique(np.r_[grid, table[referral, 0]].round(_PRICE_DECIMALS))


def referral_curve(
    boot: Bootstrap,
    *,
    costs: Costs,
    probability: FloatArray,
    referral: int,
    prices: FloatArray,
    intervals: Intervals,
) -> Variables:
    """Give the risk, and the share that is referred, if referring had each of these `prices`."""
    risk_by_price = []
    referred_by_price = []
    for price in prices:
        expected = costs.expected.copy()
        expected[:, referral] = price
        repriced = Costs(costs.actions, expected)
        actions = repriced.choose_by_repeat(probability)

        if costs.per_case:
            cells = boot.sample
            kept: IntArray = np.arange(len(cells))
        else:
            cells, kept = boot.sample.condensed(actions.T)
        actions = actions[:, kept]
        referred = (actions == referral).mean(axis=0)[:, None]
        risk_by_price.append(risks(boot.on(cells), repriced.at(kept), [actions]))
        referred_by_price.append(proportions(boot.on(cells), referred, np.ones_like(referred)))

    variables: Variables = {}
    for name, by_price in (("referral_risk", risk_by_price), ("referred", referred_by_price)):
        estimates = np.concatenate([estimate for estimate, _ in by_price], axis=-1)
        draws = np.concatenate([drawn for _, drawn in by_price], axis=-1)
        variables |= intervals.variables(name, estimates, draws, ("referral_cost",))
    return variables

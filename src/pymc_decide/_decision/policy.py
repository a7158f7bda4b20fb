"""Turn probabilities into actions under a loss, bounds on two errors, and a cut on typicality.

A bound is met at the least cost by raising the price of its error until enough rows avoid it. A row
avoids it from the price at which the error's probability outweighs what avoiding it costs. So rows
are ranked by that ratio, which for two labels and two actions is their order by probability. Its
logarithm is called a row's *urgency*.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import logsumexp

from pymc_decide._data.names import quote
from pymc_decide._decision.costs import Costs
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray, Side

#: Each of the two bounds goes by the name of the argument that sets it.
MISSES = "min_sensitivity"
ALARMS = "max_fpr"
ATYPICAL = "atypical"
#: Why a row got its action.
REASONS = np.array(["least risk", "bound on sensitivity", "bound on false alarms", ATYPICAL])
_REASON_OF_BOUND = {MISSES: 1, ALARMS: 2}  #: places among the reasons
_REASON_OF_ATYPICAL = 3
_LEAST_EXTRA_COST = 1e-300  #: keeps the logarithm finite where avoiding an error costs nothing


@dataclass(frozen=True)
class Policy:
    """The cuts of a rule, which overrule the action of least risk for some rows."""

    n_actions: int  #: that the risk chooses among. One more is for atypical rows alone
    positive: Side | None = None
    #: By bound: (action,), true for the actions that can be its error.
    errors: dict[str, BoolArray] = field(default_factory=dict)
    #: By bound: the urgency from which a row must avoid its error.
    cuts: dict[str, float] = field(default_factory=dict)
    if_atypical: int | None = None  #: the action for rows whose typicality is under `typical_from`
    typical_from: float = 0.0

    def urgency(self, bound: str, costs: Costs, log_probability: FloatArray) -> FloatArray:
        """Compute the log of the error's probability over the cost of avoiding it, as (obs,)."""
        positive = 0 if self.positive is None else self.positive
        is_positive = np.isin(np.arange(log_probability.shape[1]), positive)
        is_exposed_label = is_positive if bound == MISSES else ~is_positive
        log_chance_of_error = logsumexp(log_probability[:, is_exposed_label], axis=1)

        regret = self._expected_regret(costs, log_probability)
        can_err = self.errors[bound]
        extra_cost = regret[:, ~can_err].min(axis=1) - regret[:, can_err].min(axis=1)
        log_extra_cost = np.log(np.maximum(extra_cost, _LEAST_EXTRA_COST))
        return np.where(extra_cost < 0, np.inf, log_chance_of_error - log_extra_cost)

    def barred(self, costs: Costs, log_probability: FloatArray) -> dict[str, BoolArray]:
        """Mark the actions that each bound forbids to each row, as (obs, action) by bound."""
        barred_by_bound = {}
        for bound, cut in self.cuts.items():
            is_urgent = self.urgency(bound, costs, log_probability) >= cut
            barred_by_bound[bound] = np.outer(is_urgent, self.errors[bound])
        return barred_by_bound

    def act(
        self, costs: Costs, log_probability: FloatArray, typicality: FloatArray | None
    ) -> tuple[IntArray, IntArray]:
        """Give each row's action, and the place of its reason in `REASONS`."""
        ordinary_costs = replace(costs, expected=costs.expected[:, : self.n_actions])
        actions = ordinary_costs.choose(np.exp(log_probability))
        reasons = np.zeros(len(actions), int)

        regret = self._expected_regret(costs, log_probability)
        rows = np.arange(len(actions))
        is_closed = np.zeros(regret.shape, bool)
        for bound, is_barred in self.barred(costs, log_probability).items():
            # A bound gives way in a row where it would close the last open action.
            would_close_all = (is_closed | is_barred).all(axis=1, keepdims=True)
            is_closed |= is_barred & ~would_close_all
            must_move = is_closed[rows, actions]
            best_open_action = np.where(is_closed, np.inf, regret).argmin(axis=1)
            actions[must_move] = best_open_action[must_move]
            reasons[must_move] = _REASON_OF_BOUND[bound]

        if self.if_atypical is not None and typicality is not None:
            is_atypical = typicality < self.typical_from
            actions[is_atypical] = self.if_atypical
            reasons[is_atypical] = _REASON_OF_ATYPICAL
        return actions, reasons

    def _expected_regret(self, costs: Costs, log_probability: FloatArray) -> FloatArray:
        """Compute the expected regret of the actions that the risk chooses among: (obs, action)."""
        regrets = replace(costs, expected=costs.regret)
        return regrets.risk(np.exp(log_probability))[:, : self.n_actions]


def errors_of(bound: str, costs: Costs, labels: Array, positive: Side) -> BoolArray:
    """Mark the actions that can be a bound's error, as (action,).

    A miss is another label's own action, and a false alarm is a positive label's.
    """
    roles = costs.roles(labels)
    if roles is None:
        raise ValueError(
            f"{bound}= needs one action for each label, beside any that refer a case at one cost. "
            f"The actions are {quote(costs.actions)}."
        )
    action_of_label, _ = roles
    if bound == MISSES:
        erring_actions = np.delete(action_of_label, positive)
    else:
        erring_actions = action_of_label.take(positive)
    return np.isin(np.arange(len(costs.actions)), erring_actions)

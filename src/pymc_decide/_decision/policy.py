"""From probabilities to actions under a loss, bounds on two kinds of error, and a cut on
typicality.

A bound is met at the least cost by raising the price of its error until enough rows avoid it. A row
avoids it from the price at which the error's probability outweighs what avoiding it costs. So rows
are ranked by that ratio, which for two labels and two actions is their order by probability.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import logsumexp

from pymc_decide._data.names import quote
from pymc_decide._decision.costs import Costs
from pymc_decide._types import Array, BoolArray, FloatArray, IntArray, Side

MISSES, ALARMS = "min_sensitivity", "max_fpr"
ATYPICAL = "atypical"
REASONS = np.array(["least risk", "bound on sensitivity", "bound on false alarms", ATYPICAL])


@dataclass(frozen=True)
class Policy:
    n_actions: int  #: that the risk chooses among. One more is for atypical rows alone
    positive: Side | None = None
    errors: dict[str, BoolArray] = field(
        default_factory=dict
    )  #: by bound: the actions that are one
    cuts: dict[str, float] = field(default_factory=dict)  #: by bound: the urgency that avoids it
    if_atypical: int | None = None
    typical_from: float = 0.0

    def urgency(self, bound: str, costs: Costs, log_probability: FloatArray) -> FloatArray:
        """(obs,): the log of the error's probability over the cost of avoiding it."""
        own = np.isin(np.arange(log_probability.shape[1]), self.positive or 0)
        chance = logsumexp(log_probability[:, own if bound == MISSES else ~own], axis=1)
        risk, errs = self._risk(costs, log_probability), self.errors[bound]
        extra = risk[:, ~errs].min(axis=1) - risk[:, errs].min(axis=1)
        return np.where(extra < 0, np.inf, chance - np.log(np.maximum(extra, 1e-300)))

    def barred(self, costs: Costs, log_probability: FloatArray) -> dict[str, BoolArray]:
        """By bound: (obs, action)."""
        return {
            bound: np.outer(self.urgency(bound, costs, log_probability) >= cut, self.errors[bound])
            for bound, cut in self.cuts.items()
        }

    def act(
        self, costs: Costs, log_probability: FloatArray, typicality: FloatArray | None
    ) -> tuple[IntArray, IntArray]:
        """Each row's action, and its place among the reasons."""
        free = replace(costs, expected=costs.expected[:, : self.n_actions])
        actions, risk = free.choose(np.exp(log_probability)), self._risk(costs, log_probability)
        reasons, rows = np.zeros(len(actions), int), np.arange(len(actions))
        closed = np.zeros(risk.shape, bool)
        for bound, barred in self.barred(costs, log_probability).items():
            closed |= barred & ~(closed | barred).all(axis=1, keepdims=True)
            moved = closed[rows, actions]
            actions[moved] = np.where(closed, np.inf, risk).argmin(axis=1)[moved]
            reasons[moved] = 1 + (bound == ALARMS)
        if self.if_atypical is not None and typicality is not None:
            odd = typicality < self.typical_from
            actions[odd], reasons[odd] = self.if_atypical, len(REASONS) - 1
        return actions, reasons

    def _risk(self, costs: Costs, log_probability: FloatArray) -> FloatArray:
        return replace(costs, expected=costs.regret).risk(np.exp(log_probability))[
            :, : self.n_actions
        ]


def errors_of(bound: str, costs: Costs, labels: Array, positive: Side) -> BoolArray:
    """(action,): a miss is another label's own action, and a false alarm is a positive one's."""
    if (roles := costs.roles(labels)) is None:
        raise ValueError(
            f"{bound}= needs one action for each label, beside any that refer a case at one cost. "
            f"The actions are {quote(costs.actions)}."
        )
    own = roles[0]
    wrong = np.delete(own, positive) if bound == MISSES else own.take(positive)
    return np.isin(np.arange(len(costs.actions)), wrong)

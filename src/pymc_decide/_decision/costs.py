"""A loss laid out against one model's labels and rows, and the choice of the action of least risk.

Actions and labels are given here by their places, not by their names. A rule, or another library's
model, may bring actions that take the place of those of least risk: see `preset_actions`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_decide._data.names import locate
from pymc_decide._prediction.prediction import Cases
from pymc_decide._results import spread_out
from pymc_decide._types import Array, FloatArray, IntArray

#: Risks this close, relatively, differ by rounding alone and count as equal.
TIE = 1e-13


@dataclass(frozen=True)
class Costs:
    """The cost of each action under each label, with the labels in a model's order."""

    actions: Array
    expected: FloatArray  #: (obs or 1, action, label)
    draws: FloatArray | None = None  #: (draw, action, label), where costs are uncertain
    stated: bool = True  #: false for the zero-one loss that stands in where none was given

    @property
    def per_case(self) -> bool:
        """Whether there is a table of costs for each case."""
        return len(self.expected) != 1

    def at(self, rows: IntArray) -> "Costs":
        """Give the costs of the cases at these positions."""
        if not self.per_case:
            return self
        return Costs(self.actions, self.expected[rows])

    @cached_property
    def regret(self) -> FloatArray:
        """What each action costs beyond the best one for the true class.

        Actions are compared on this, so that a cost which none avoids cannot round a gap away.
        """
        return self.expected - self.expected.min(axis=1, keepdims=True)

    def risk(self, probability: FloatArray) -> FloatArray:
        """Compute each action's expected cost: (obs, label) -> (obs, action)."""
        return _average_over_labels(self.expected, probability)

    def choose(self, probability: FloatArray) -> IntArray:
        """Choose each row's first action of least risk: (obs, label) -> (obs,)."""
        regret = _average_over_labels(self.regret, probability)
        is_best = regret <= regret.min(axis=1, keepdims=True) * (1 + TIE)
        return np.argmax(is_best, axis=1)

    def choose_by_repeat(self, probabilities: FloatArray) -> IntArray:
        """Choose the actions in each repeat: (repeat, obs, label) -> (repeat, obs)."""
        return np.array([self.choose(probability) for probability in probabilities])

    def incurred(self, actions: IntArray, codes: IntArray) -> FloatArray:
        """Give the expected cost of each row's action, given its true class, as (obs,)."""
        table_of_row = np.arange(len(codes)) if self.per_case else 0
        return self.expected[table_of_row, actions, codes]

    def tables(self, size: int) -> FloatArray:
        """Give draws of the costs, or their one table repeated, as (size, action, label)."""
        if self.draws is None:
            return np.broadcast_to(self.expected, (size, *self.expected.shape[1:]))
        return self.draws[spread_out(size, len(self.draws))]

    def action_of_label(self, labels: Array) -> IntArray | None:
        """Give each label's place among the actions, or None unless the actions are the labels."""
        return _places_by_name(self.actions, labels)

    def roles(self, labels: Array) -> tuple[IntArray, IntArray] | None:
        """Give each label's own action, and the actions that refer a case at one cost.

        An action is a label's own by its name, or by being the cheapest for it and for no other.
        The result is None if the actions are not of just these two kinds.
        """
        action_of_label = self.action_of_label(labels)
        if action_of_label is not None:
            return action_of_label, np.empty(0, int)

        is_referral = (np.ptp(self.expected, axis=2) == 0).all(axis=0)
        deciding = np.flatnonzero(~is_referral)
        if len(deciding) != len(labels):
            return None
        place_in_deciding = _places_by_name(self.actions[deciding], labels)
        if place_in_deciding is None:
            place_in_deciding = self.expected.mean(axis=0)[deciding].argmin(axis=0)
        if len(set(place_in_deciding.tolist())) != len(labels):
            return None
        return deciding[place_in_deciding], np.flatnonzero(is_referral)


def _places_by_name(actions: Array, labels: Array) -> IntArray | None:
    """Give each label's place among the actions, or None unless both have the same names."""
    place_of_action = {action: place for place, action in enumerate(actions.tolist())}
    if set(place_of_action) != set(labels.tolist()):
        return None
    return np.array([place_of_action[label] for label in labels.tolist()])


def _average_over_labels(table: FloatArray, probability: FloatArray) -> FloatArray:
    """Weigh a table (obs or 1, action, label) by (obs, label), which gives (obs, action)."""
    if len(table) == 1:
        return probability @ table[0].T
    return np.einsum("nak,nk->na", table, probability)


def most_probable(probability: FloatArray) -> IntArray:
    """Choose as `Costs.choose` does under the zero-one loss, without making its table."""
    highest = probability.max(axis=1, keepdims=True)
    is_best = highest - probability <= (1 - highest) * TIE
    return np.argmax(is_best, axis=1)


def preset_actions(cases: Cases, costs: Costs) -> IntArray | None:
    """Give the actions that came with the cases, as (repeat, obs).

    The result is None unless they take the place of the actions of least risk under these costs.
    """
    preset = cases.preset
    if preset is None:
        return None
    if preset.rule is not None:
        places = locate(
            preset.rule.actions, costs.actions, "For this rule, the loss", "action", extra=True
        )
        return places[preset.codes]
    if preset.given or not costs.stated:
        return preset.codes
    return None


def case_actions(cases: Cases, costs: Costs) -> IntArray:
    """Give one action for each case, as (obs,).

    It is that of least risk, unless the case has its own actions. Of those it gets the one that
    most repeats took.
    """
    actions_by_repeat = preset_actions(cases, costs)
    if actions_by_repeat is None:
        return costs.choose(np.exp(cases.log_probability))
    votes = np.eye(len(costs.actions))[actions_by_repeat].sum(axis=0)  # (obs, action)
    return votes.argmax(axis=1)

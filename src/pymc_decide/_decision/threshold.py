"""The threshold that a loss puts on the probability, the odds and the likelihood ratio."""

import numpy as np
import xarray as xr

from pymc_decide._data.arguments import Label, PrevalenceLike
from pymc_decide._data.labels import require_positive, sort_labels
from pymc_decide._data.names import quote
from pymc_decide._data.prevalence import read_prevalence
from pymc_decide._decision.costs import TIE, Costs
from pymc_decide._decision.loss import Loss, costs_for, table_of
from pymc_decide._results import ratio, storable
from pymc_decide._types import Array, FloatArray, IntArray


def threshold(
    loss: Loss, *, positive: Label | None = None, prevalence: PrevalenceLike | None = None
) -> xr.Dataset:
    """Find where the decision turns, for two labels and any number of actions.

    Parameters
    ----------
    loss : Loss
        The costs, which must not vary by case. Uncertain costs enter by their mean, as they do in
        every decision.
    positive : str, int, float or bool, optional
        The label whose probability is meant. It may be left out if the labels are 0 and 1, or
        False and True.
    prevalence : dict, optional
        The class probabilities, by label. With them, the result has the likelihood ratio too.

    Returns
    -------
    xarray.Dataset
        The ``probability``, the ``odds`` and the ``likelihood_ratio`` of the positive label above
        which ``action_above`` wins over ``action_below``. With more than two actions they run
        along ``point``, in ascending order. Each action wins from ``probability_from(action)``
        to ``probability_to``, which are NaN for one that never does.

    See Also
    --------
    decide : Pick each case's action, for any number of labels.
    cut_points : Find the values of a feature at which the decision turns.

    Examples
    --------
    >>> from pymc_decide import Loss, threshold
    >>> loss = Loss.binary(false_positive=1, false_negative=4)
    >>> result = threshold(loss, prevalence={0: 0.9, 1: 0.1})
    >>> result["probability"].item(), result["odds"].item(), result["likelihood_ratio"].item()
    (0.2, 0.25, 2.25)
    >>> threshold(loss.with_reject(0.4))["probability"].values.round(6).tolist()
    [0.1, 0.6]
    """
    loss_labels = table_of(loss).labels
    labels, _ = sort_labels([] if loss_labels is None else loss_labels, "The loss")
    costs = costs_for(loss, labels)
    if len(labels) != 2:
        raise ValueError(
            f"threshold needs a loss with two labels, but the labels are [{quote(labels)}]. Use "
            "decide or cut_points."
        )
    positive_place = require_positive(positive, labels)
    winners, alarm_cost, miss_cost = turns(costs, positive_place)
    if not alarm_cost.size:
        raise ValueError(
            f"There is no threshold: {quote(costs.actions[winners])} never costs more than any "
            "other action, whichever label is true."
        )

    probability = alarm_cost / (alarm_cost + miss_cost)
    points = {
        "probability": probability,
        "odds": alarm_cost / miss_cost,
        "action_above": costs.actions[winners[1:]],
        "action_below": costs.actions[winners[:-1]],
    }
    if prevalence is not None:
        prior = read_prevalence(prevalence, labels).mean
        points["likelihood_ratio"] = ratio(
            alarm_cost * prior[1 - positive_place], miss_cost * prior[positive_place]
        )

    wins_from = np.full(len(costs.actions), np.nan)
    wins_from[winners] = np.r_[0, probability]
    wins_to = np.full(len(costs.actions), np.nan)
    wins_to[winners] = np.r_[probability, 1]

    result = xr.Dataset({name: ("point", values) for name, values in points.items()})
    result = result.assign(probability_from=("action", wins_from))
    result = result.assign(probability_to=("action", wins_to))
    result = result.assign_coords(action=costs.actions)
    result = result.assign_attrs(positive=str(labels[positive_place]))
    if len(costs.actions) == 2:
        result = result.isel(point=0)
    return storable(result)


def turns(costs: Costs, positive: int) -> tuple[IntArray, FloatArray, FloatArray]:
    """Follow the best action as the positive label's probability rises from 0 to 1.

    The result has the actions that win, in that order. For each turn from one to the next, it also
    has what the turn adds to the cost under the negative label, as a false alarm does, and what it
    takes from the cost under the positive label, as a miss that is avoided does.
    """
    if_negative = costs.regret[0, :, 1 - positive]
    if_positive = costs.regret[0, :, positive]
    winner = int(np.lexsort([if_positive, if_negative])[0])  # the best if surely negative
    winners = [winner]
    while (rivals := np.flatnonzero(if_positive < if_positive[winner])).size:
        added_cost = if_negative[rivals] - if_negative[winner]
        saved_cost = if_positive[winner] - if_positive[rivals]
        overtaking_odds = added_cost / saved_cost
        earliest = rivals[overtaking_odds <= overtaking_odds.min() * (1 + TIE)]
        winner = int(earliest[np.argmin(if_positive[earliest])])
        winners.append(winner)
    return np.array(winners), np.diff(if_negative[winners]), -np.diff(if_positive[winners])


def require_two_by_two(costs: Costs, labels: Array, what: str) -> None:
    """Raise unless there are two labels and two actions, which `what` needs."""
    if len(labels) != 2 or len(costs.actions) != 2:
        raise ValueError(
            f"{what} needs a loss with two labels and two actions, but the labels are "
            f"[{quote(labels)}] and the actions [{quote(costs.actions)}]. Use decide or cut_points."
        )


def error_costs(costs: Costs, positive: int) -> tuple[int, float, float]:
    """Give the positive label's action, and what a miss and a false alarm cost beyond the best."""
    regret = costs.regret[0]
    positive_action = int(np.argmin(regret[:, positive]))
    miss_cost = regret[1 - positive_action, positive]
    alarm_cost = regret[positive_action, 1 - positive]
    if miss_cost == 0 or alarm_cost == 0:
        raise ValueError(
            f"There is no threshold: one of {quote(costs.actions)} never costs more than the "
            "other, whichever label is true."
        )
    return positive_action, float(miss_cost), float(alarm_cost)

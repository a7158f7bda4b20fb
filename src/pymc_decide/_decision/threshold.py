"""The threshold that a loss puts on the probability, the odds and the likelihood ratio."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_decide._data.labels import require_positive, sort_labels
from pymc_decide._data.names import quote
from pymc_decide._data.prevalence import read_prevalence
from pymc_decide._decision.costs import Costs
from pymc_decide._decision.loss import Loss, costs_for, table_of
from pymc_decide._results import ratio
from pymc_decide._types import Array


def threshold(loss: Loss, *, positive: Any = None, prevalence: Any = None) -> xr.Dataset:
    """Where the decision turns, for two labels and two actions.

    Parameters
    ----------
    loss
        Uncertain costs enter by their mean, as they do in every decision.
    positive
        The label whose probability is meant.
    prevalence
        By label. With it, the result has the likelihood ratio too.

    Returns
    -------
    xarray.Dataset
        The ``probability``, the ``odds`` and the ``likelihood_ratio`` of the positive label above
        which ``action_above`` wins over ``action_below``.

    Examples
    --------
    >>> from pymc_decide import Loss, threshold
    >>> loss = Loss.binary(false_positive=1, false_negative=4)
    >>> result = threshold(loss, prevalence={0: 0.9, 1: 0.1})
    >>> result["probability"].item(), result["odds"].item(), result["likelihood_ratio"].item()
    (0.2, 0.25, 2.25)
    """
    given = table_of(loss).labels
    labels = sort_labels([] if given is None else given, "The loss")[0]
    costs = costs_for(loss, labels)
    require_two_by_two(costs, labels, "threshold")
    place = require_positive(positive, labels)
    above, miss, alarm = error_costs(costs, place)
    variables = {
        "probability": alarm / (alarm + miss),
        "odds": alarm / miss,
        "action_above": costs.actions[above],
        "action_below": costs.actions[1 - above],
    }
    if prevalence is not None:
        prior = read_prevalence(prevalence, labels).mean
        variables["likelihood_ratio"] = ratio(alarm * prior[1 - place], miss * prior[place])
    return xr.Dataset(variables, attrs={"positive": str(labels[place])})


def require_two_by_two(costs: Costs, labels: Array, what: str) -> None:
    if len(labels) != 2 or len(costs.actions) != 2:
        raise ValueError(
            f"{what} needs a loss with two labels and two actions, but the labels are "
            f"[{quote(labels)}] and the actions [{quote(costs.actions)}]. Use decide or cut_points."
        )


def error_costs(costs: Costs, positive: int) -> tuple[int, float, float]:
    """The action for the positive label, and what a miss and a false alarm cost beyond the best."""
    regret = costs.regret[0]
    above = int(np.argmin(regret[:, positive]))
    miss, alarm = regret[1 - above, positive], regret[above, 1 - positive]
    if miss == 0 or alarm == 0:
        raise ValueError(
            f"There is no threshold: one of {quote(costs.actions)} never costs more than the "
            "other, whichever label is true."
        )
    return above, float(miss), float(alarm)

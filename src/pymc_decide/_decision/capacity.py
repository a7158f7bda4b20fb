"""Read limits on how many rows may get each action, and allot the actions within those limits.

The allotment of least total risk is a transportation problem, which a compiled kernel solves.
"""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pymc_decide import _kernels
from pymc_decide._data.names import as_mapping, counted, locate, plain
from pymc_decide._data.options import number
from pymc_decide._types import Array, FloatArray, IntArray

#: By action: a number of rows, or a share of them.
CapacityLike: TypeAlias = Mapping[Any, int | float] | pd.Series

_ROUNDING = 1e-12  #: a relative difference that is put down to rounding


def read_capacity(capacity: CapacityLike, actions: Array, n_rows: int) -> IntArray:
    """Give the most rows that may get each action, as (action,)."""
    limits = as_mapping(capacity)
    if limits is None:
        raise TypeError(
            f"capacity must be a mapping from action to its most rows, not {capacity!r}."
        )
    room = np.full(len(actions), n_rows)
    places = locate(limits, actions, "The loss", "action", extra=True)
    for place, (action, limit) in zip(places, limits.items(), strict=True):
        most_rows = _limit_in_rows(limit, f"The capacity of {plain(action)!r}", n_rows)
        room[place] = min(most_rows, n_rows)

    if room.sum() < n_rows:
        room_by_action = zip(actions.tolist(), room, strict=True)
        stated = ", ".join(f"{action!r}: {most_rows:,}" for action, most_rows in room_by_action)
        raise ValueError(
            f"The capacity limits ({stated}) cannot all be met: they make room for {room.sum():,} "
            f"of {counted(n_rows, 'row')}. Raise one, or leave an action without a limit."
        )
    return room


def _limit_in_rows(limit: Any, name: str, n_rows: int) -> int:
    """Read one limit. A float up to 1.0 is a share of the rows, and is rounded down."""
    if isinstance(limit, bool | np.bool_):
        raise TypeError(f"{name} must be a number of rows or a share, not {limit!r}.")
    value = number(limit, name)
    if value < 0 or (value > 1 and not value.is_integer()):
        raise ValueError(f"{name} must be a whole number of rows, or a share up to 1, not {limit}.")
    if isinstance(limit, Integral) or value > 1:
        return int(value)
    return int(value * n_rows * (1 + _ROUNDING))


def allocate(risk: FloatArray, chosen: IntArray, room: IntArray) -> tuple[IntArray, FloatArray]:
    """Give each row's action (obs,) within the limits, and each action's shadow price (action,).

    `risk` is (obs, action), `chosen` has each row's action if there were no limits, and `room` has
    the most rows for each action.
    """
    n_rows, n_actions = risk.shape
    shadow_prices = np.zeros(n_actions)
    if (np.bincount(chosen, minlength=n_actions) <= room).all():
        return chosen, shadow_prices

    # Each limited action is a destination. The actions without a limit are one more, which comes
    # first, and in which a row takes the best of them.
    limited = np.flatnonzero(room < n_rows)
    unlimited = np.flatnonzero(room >= n_rows)
    actions = np.tile(limited, (n_rows, 1))  # (obs, destination)
    destination_room = room[limited]
    if unlimited.size:
        best_unlimited = unlimited[risk[:, unlimited].argmin(axis=1)]
        fallback = np.where(np.isin(chosen, unlimited), chosen, best_unlimited)
        actions = np.c_[fallback, actions]
        destination_room = np.r_[n_rows, destination_room]

    cost = np.take_along_axis(risk, actions, axis=1)
    cost -= cost.min(axis=1, keepdims=True)
    destinations = _kernels.transport.assign(cost, destination_room.astype(np.int64))
    shadow_prices[limited] = _savings(cost, destinations)[-len(limited) :]
    return actions[np.arange(n_rows), destinations], shadow_prices


def _savings(cost: FloatArray, destinations: IntArray) -> FloatArray:
    """Compute what room for one more row would save at each destination, as (destination,).

    The row that moves there leaves a vacancy, which allows a chain of further moves. The linear
    program's duals will not do: they are not unique, and may be what one place less would cost.
    """
    n_rows, n_destinations = cost.shape
    gains = cost[np.arange(n_rows), destinations, None] - cost  # (obs, destination)
    best_moves = np.empty((n_destinations, n_destinations))  # (from, to)
    for origin in range(n_destinations):
        best_moves[origin] = gains[destinations == origin].max(axis=0, initial=-np.inf)

    saved = np.zeros(n_destinations)
    for _ in range(n_destinations):  # each pass lets the chains grow by one move
        saved = np.maximum((best_moves + saved[:, None]).max(axis=0), 0)
    return np.where(saved > _ROUNDING * cost.max(), saved, 0.0)

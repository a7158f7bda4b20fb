"""The actions of least total risk, where some can be taken only so often."""

from numbers import Integral
from typing import Any

import numpy as np

from pymc_decide import _kernels
from pymc_decide._data.arguments import number
from pymc_decide._data.names import as_mapping, counted, locate, plain
from pymc_decide._types import Array, FloatArray, IntArray


def read_capacity(capacity: Any, actions: Array, n_rows: int) -> IntArray:
    """(action,): the most rows for each."""
    if (limits := as_mapping(capacity)) is None:
        raise TypeError(
            f"capacity must be a mapping from action to its most rows, not {capacity!r}."
        )
    room = np.full(len(actions), n_rows)
    places = locate(limits, actions, "The loss", "action", extra=True)
    for a, (action, limit) in zip(places, limits.items(), strict=True):
        room[a] = min(_rows(limit, f"The capacity of {plain(action)!r}", n_rows), n_rows)
    if room.sum() < n_rows:
        listed = ", ".join(f"{a!r}: {n:,}" for a, n in zip(actions.tolist(), room, strict=True))
        raise ValueError(
            f"The capacity limits ({listed}) cannot all be met: they make room for {room.sum():,} "
            f"of {counted(n_rows, 'row')}. Raise one, or leave an action without a limit."
        )
    return room


def _rows(limit: Any, name: str, n_rows: int) -> int:
    if isinstance(limit, bool | np.bool_):
        raise TypeError(f"{name} must be a number of rows or a share, not {limit!r}.")
    value = number(limit, name)
    if value < 0 or (value > 1 and not value.is_integer()):
        raise ValueError(f"{name} must be a whole number of rows, or a share up to 1, not {limit}.")
    if isinstance(limit, Integral) or value > 1:
        return int(value)
    return int(value * n_rows * (1 + 1e-12))


def allocate(risk: FloatArray, chosen: IntArray, room: IntArray) -> tuple[IntArray, FloatArray]:
    """From each row's risks and its free choice: its action, and each action's shadow price."""
    n_rows, n_actions = risk.shape
    if (np.bincount(chosen, minlength=n_actions) <= room).all():
        return chosen, np.zeros(n_actions)
    limited, free = np.flatnonzero(room < n_rows), np.flatnonzero(room >= n_rows)
    # The actions without a limit are one place, in which a row takes the best of them.
    options, room = np.tile(limited, (n_rows, 1)), room[limited]
    if free.size:
        best = np.where(np.isin(chosen, free), chosen, free[risk[:, free].argmin(axis=1)])
        options, room = np.c_[best, options], np.r_[n_rows, room]
    cost = np.take_along_axis(risk, options, axis=1)
    cost -= cost.min(axis=1, keepdims=True)
    where, prices = _kernels.transport.assign(cost, room.astype(np.int64)), np.zeros(n_actions)
    prices[limited] = _savings(cost, where)[-len(limited) :]
    return options[np.arange(n_rows), where], prices


def _savings(cost: FloatArray, where: IntArray) -> FloatArray:
    """(place,): what one more row there saves, with the chain of moves that its vacancy allows.

    The linear program's duals are not unique, and may be what one place less would cost.
    """
    n_places, gains = cost.shape[1], cost[np.arange(len(cost)), where, None] - cost
    move = np.array([gains[where == a].max(axis=0, initial=-np.inf) for a in range(n_places)])
    saved = np.zeros(n_places)
    for _ in range(n_places):
        saved = np.maximum((move + saved[:, None]).max(axis=0), 0)
    return np.where(saved > 1e-12 * cost.max(), saved, 0.0)

"""Numbers as text, with the digits that their uncertainty supports."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def with_interval(value: float, low: float, high: float) -> str:
    """The last digit shown is about a tenth of the interval's width, or finer."""
    if np.isnan(value):
        return "undefined"
    if not 1e-12 * abs(value) < high - low < np.inf:
        return plain_number(value)
    decimals = min(int(np.ceil(-np.log10((high - low) / 8))), 12)
    shown = [f"{round(x, decimals) + 0.0:,.{max(decimals, 0)}f}" for x in (value, low, high)]
    return f"{shown[0]} ({shown[1]} to {shown[2]})"


def quantity(result: Mapping[Any, Any], name: str) -> str:
    """A scalar of a result, and its interval."""
    return with_interval(float(result[name]), *result[f"{name}_ci"].values)


def plain_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"

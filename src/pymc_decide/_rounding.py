"""Numbers as text, with the digits that their uncertainty supports."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def with_interval(value: float, low: float, high: float, unit: str = "") -> str:
    """The last digit shown is about a tenth of the interval's width, or finer."""
    if np.isnan(value):
        return "undefined"
    if np.isinf(high) and np.isfinite(low):
        return f"{plain_number(value)} (at least {plain_number(low)})"
    if not 1e-12 * abs(value) < high - low < np.inf:
        return plain_number(value) + unit
    shown = [text + unit for text in rounded_for(high - low, value, low, high)]
    return f"{shown[0]} ({shown[1]} to {shown[2]})"


def rounded_for(width: float, *values: float) -> list[str]:
    decimals = min(int(np.ceil(-np.log10(width / 8))), 12)
    return [f"{round(x, decimals) + 0.0:,.{max(decimals, 0)}f}" for x in values]


def quantity(result: Mapping[Any, Any], name: str) -> str:
    """A scalar of a result, and its interval."""
    return with_interval(float(result[name]), *result[f"{name}_ci"].values)


def plain_number(value: float) -> str:
    if np.isposinf(value):
        return "infinite"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.3g}"


def percent(share: float) -> str:
    return f"{100 * share:.6g}%"


def share(probability: float) -> str:
    """As a percentage, with the digits that tell it from 0 and from 1."""
    decimals = max(int(-np.log10(max(min(probability, 1 - probability), 1e-12))), 1)
    return percent(round(probability, decimals + 2))

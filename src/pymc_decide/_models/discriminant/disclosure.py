"""Say what the saved form of a discriminant would tell of single training rows.

Each reason completes the sentence "A training row could be read from this file: ...".
"""

import numpy as np

from pymc_decide._checks.watchlist import Exposure
from pymc_decide._data.names import plain, quote
from pymc_decide._statistics.normal_scores import FEWEST_ROWS
from pymc_decide._types import Array, FloatArray

INCOMPLETE_ROW = (
    "a row lacks at least half of its numbers, which hardly any other row of its class lacks, and "
    "the rest of it follows from the sums. Fit without it, or use BayesianLogistic"
)


def small_class(labels: Array, class_rows: FloatArray) -> str | None:
    """Name any class so small that its rows can be read from its moments.

    One row is its class's mean, and two follow from their mean and scatter.
    """
    is_small = (class_rows > 0) & (class_rows < FEWEST_ROWS)
    if not is_small.any():
        return None
    return (
        f"the class {quote(labels[is_small])} has under {FEWEST_ROWS} rows, which follow from its "
        "mean and scatter whatever their weights. Merge it with another class, or use "
        "BayesianLogistic"
    )


def exposed_numbers(exposure: Exposure, labels: Array, features: Array) -> str | None:
    """Name the first way in which the sums of the numeric features give a row away."""
    if reason := small_class(labels, exposure.support.max(axis=1)):
        return reason
    is_rare = (exposure.support > 0) & (exposure.support < FEWEST_ROWS)  # (label, feature)
    if is_rare.any():
        label = np.flatnonzero(is_rare.any(axis=1))[0]
        return (
            f"the class {plain(labels[label])!r} has under {FEWEST_ROWS} values of "
            f"{quote(features[is_rare[label]])}, which follow from their mean and variance. Fit "
            "without that column"
        )
    if exposure.has_lone_row:
        return (
            "a combination of the numeric columns singles it out, as a flag does that only one row "
            "of a class has, or it lies far out in most of them. So the covariance holds it. Name "
            "the columns of few values in categorical=, fit without an outlying row, or use "
            "covariance='diagonal'"
        )
    return None

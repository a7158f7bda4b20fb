"""What a subgroup's labels say of its calibration's slope and intercept, as log likelihoods.

A small subgroup may have no estimate of either, as when it has no event. Its likelihood exists all
the same, and `heterogeneity` pools those.
"""

import numpy as np
from scipy.special import expit, log_expit

from pymc_decide._data.repeats import totals
from pymc_decide._scores.bootstrap import Bootstrap
from pymc_decide._types import BoolArray, FloatArray

#: The slopes and intercepts at which a likelihood is kept. It is smooth enough between them.
KNOTS = np.sinh(np.linspace(-3.2, 3.2, 49))
_CELLS = 512  #: along the range of the log odds. Each stands for its rows, at their mean
_HALVINGS = 40  #: of the range in which an intercept is sought
_FAR = 40.0  #: log odds, at which a probability is as good as 0 or 1


def log_likelihoods(
    boot: Bootstrap, logits: FloatArray, has_log_odds: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Give the log likelihoods (knot,) of the slope and of the intercept.

    The sample has two classes, and `logits` (repeat, obs) are for the second. The rows count for as
    many independent ones as they are worth.
    """
    sample = boot.sample
    n_effective = 1 / (sample.mix**2 @ sample.unit_share) / boot.variance
    weights = (n_effective * sample.shares * has_log_odds / len(logits)).ravel()
    if not weights.any():
        return np.full(len(KNOTS), np.nan), np.full(len(KNOTS), np.nan)
    is_event = np.tile(sample.codes, len(logits))

    logits = logits.ravel()
    cell = np.searchsorted(np.linspace(logits.min(), logits.max(), _CELLS), logits)
    rows = totals(cell, weights)
    has_rows = rows > 0
    events = totals(cell, weights * is_event)[has_rows]
    cell_logits = totals(cell, weights * logits)[has_rows] / rows[has_rows]
    rows = rows[has_rows]

    of_intercept = _binomial(cell_logits + KNOTS[:, None], events, rows)
    if len(sample.members) < 2:  # any slope explains rows of one class equally well
        return np.zeros(len(KNOTS)), of_intercept
    return _of_slope(cell_logits, events, rows), of_intercept


def _of_slope(logits: FloatArray, events: FloatArray, rows: FloatArray) -> FloatArray:
    """Give the slope's log likelihood given the number of events, which frees it of the intercept.

    That is the profile likelihood, with the saddlepoint's correction for the intercept's estimate.
    """
    tilted = np.outer(KNOTS, logits)  # (knot, cell)
    low = -tilted.max(axis=1) - _FAR
    high = -tilted.min(axis=1) + _FAR
    for _ in range(_HALVINGS):
        intercepts = (low + high) / 2
        expects_too_many = expit(tilted + intercepts[:, None]) @ rows > events.sum()
        low = np.where(expects_too_many, low, intercepts)
        high = np.where(expects_too_many, intercepts, high)

    fitted = tilted + intercepts[:, None]
    # The correction cannot be trusted where the count of events is all but certain. Its chance is
    # then 1, which is what the density of a normal count of this variance comes to.
    count_variance = (expit(fitted) * expit(-fitted)) @ rows + 1 / (2 * np.pi)
    return _binomial(fitted, events, rows) + np.log(count_variance) / 2


def _binomial(logits: FloatArray, events: FloatArray, rows: FloatArray) -> FloatArray:
    """Give the log likelihood (knot,) of each cell's events, under log odds (knot, cell)."""
    return log_expit(logits) @ events + log_expit(-logits) @ (rows - events)

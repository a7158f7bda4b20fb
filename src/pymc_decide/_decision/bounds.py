"""Cuts that keep an error rate within a bound on new rows, from the scores of held-out ones."""

import math

import numpy as np
import scipy

from pymc_decide._data.options import number
from pymc_decide._results import percent
from pymc_decide._types import FloatArray

_MOST_EXTRAPOLATION = 5  #: times rarer than the rarest held-out row
#: Typicalities are kept between these two, so that minus their logarithm is finite and above 0.
_LEAST_TYPICALITY = 1e-300
_MOST_TYPICALITY = 1 - 1e-9
_COUNT_ROUNDING = 1e-9  #: by which a sum of weights may fall short of a whole number of rows
_SHARE_ROUNDING = 1e-12  #: by which a cumulative share of the weight may exceed its limit


def open_share(value: float, name: str) -> float:
    """Read the argument `name` as a share that is neither 0 nor 1."""
    share = number(value, name)
    if not 0 < share < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value}.")
    return share


def allowed_share(rate: float, n_rows: float, confidence: float, bound: str, rows: str) -> float:
    """Give the share of these rows that may be errors, so that on new rows at most `rate` are.

    With the cut at the k-th worst of n scores, the true rate exceeds `rate` with the probability
    P(Binomial(n, rate) < k), whatever their distribution (Tong, Feng and Li 2018).

    `bound` and `rows` are the words for the bound and the rows, in case those are too few.
    """
    n_rows = int(n_rows + _COUNT_ROUNDING)
    chance_of_exceeding = scipy.special.bdtr(np.arange(n_rows), n_rows, rate)
    safe_error_counts = np.flatnonzero(chance_of_exceeding <= 1 - confidence)
    if not safe_error_counts.size:
        n_needed = math.ceil(math.log(1 - confidence) / math.log(1 - rate))
        raise ValueError(
            f"{bound} with {percent(confidence)} confidence needs {n_needed:,} {rows}, and there "
            f"are {n_rows:,}. Loosen the bound or lower confidence=."
        )
    return safe_error_counts[-1] / n_rows


def score_above(scores: FloatArray, weights: FloatArray, share: float) -> float:
    """Give the highest of the scores that has at most this `share` of the weight below it."""
    order = np.argsort(scores)
    weight_below = np.cumsum(weights[order]) - weights[order]
    is_allowed = weight_below <= (share + _SHARE_ROUNDING) * weights.sum()
    return float(scores[order][is_allowed][-1])


def atypical_below(typicality: FloatArray, weights: FloatArray, rate: float) -> float:
    """Give the typicality under which a share `rate` of new rows lie, as in a conformal test.

    Where the rows are too few to reach that share, the lowest value is extrapolated.
    """
    n_rows = weights.sum()
    rank = rate * (n_rows + 1)
    if rank >= 1:
        return score_above(typicality, weights, (math.floor(rank) - 1) / n_rows)
    if rank * _MOST_EXTRAPOLATION < 1:
        n_needed = math.ceil(1 / (rate * _MOST_EXTRAPOLATION)) - 1
        raise ValueError(
            f"atypical_rate={rate:g} needs {n_needed:,} rows, and there are {n_rows:,.0f}. "
            "Raise it."
        )
    return _extrapolated_typicality(typicality, rank)


def _extrapolated_typicality(typicality: FloatArray, rank: float) -> float:
    """Estimate the typicality at a `rank` under 1, which is beyond the least typical row.

    Minus its logarithm is given a Pareto tail, whose index is Hill's estimate from the lowest
    sqrt(n) values.
    """
    surprise = -np.log(np.sort(typicality).clip(_LEAST_TYPICALITY, _MOST_TYPICALITY))
    n_in_tail = int(math.sqrt(len(surprise)))
    tail = surprise[: n_in_tail + 1]
    hill_index = np.log(tail[:-1] / tail[-1]).mean()
    surprise_at_rank = tail[0] * rank**-hill_index
    lowest_cut = min(_LEAST_TYPICALITY, typicality.min())
    return max(float(np.exp(-surprise_at_rank)), lowest_cut)

"""Weighted intervals over draws, for many rows."""

import numpy as np

from pymc_decide._kernels.jit import kernel, reduction
from pymc_decide._types import FloatArray

_SLACK = 1e-9
_SAMPLE = 32


@reduction
def _weigh(
    values: FloatArray, weight: FloatArray, count: int, sign: float, pivot: float
) -> tuple[float, float]:
    below, up_to = 0.0, 0.0
    for s in range(count):
        value, share = sign * values[s], weight[s]
        below += share if value < pivot else 0.0
        up_to += share if value <= pivot else 0.0
    return below, up_to


@kernel
def _first_pivot(values: FloatArray, sign: float, tail: float, sample: FloatArray) -> float:
    """A value a little beyond the quantile, so that one pass discards most draws."""
    for j in range(_SAMPLE):
        sample[j] = sign * values[j * values.size // _SAMPLE]
    pivot = np.inf
    for _ in range(int(tail * _SAMPLE) + 3):
        at = 0
        for j in range(_SAMPLE):
            at = j if sample[j] < sample[at] else at
        pivot, sample[at] = sample[at], np.inf
    return pivot


@kernel
def _quantile(
    values: FloatArray, weight: FloatArray, sign: float, tail: float, scratch: FloatArray
) -> float:
    """The least sign * value with `tail` of the weight at or below it: a quickselect."""
    kept, kept_weight = scratch[0], scratch[1]
    pivot = _first_pivot(values, sign, tail, kept)
    count, needed = values.size, tail * (1 - _SLACK)
    while True:
        below, up_to = _weigh(values, weight, count, sign, pivot)
        if below < needed <= up_to:
            return pivot
        side = 1.0 if needed <= below else -1.0
        needed -= 0.0 if side > 0 else up_to
        left, factor, bar = np.uint64(0), side * sign, side * pivot
        for s in range(count):
            value = values[s]
            kept[left], kept_weight[left] = value, weight[s]
            left += np.uint64(factor * value < bar)
        if left == 0:
            return pivot
        values, weight, count = kept, kept_weight, int(left)
        pivot = sign * kept[count // 2]


@kernel
def equal_tailed(values: FloatArray, weights: FloatArray, prob: float) -> FloatArray:
    """(obs, m, draw), (obs or 1, draw) -> (obs, m, 2): the weighted quantile from each end."""
    n, m, n_draws = values.shape
    result, scratch = np.empty((n, m, 2)), np.empty((2, n_draws + _SAMPLE))
    tail = (1 - prob) / 2
    for i in range(n):
        weight = weights[i % weights.shape[0]]
        for j in range(m):
            result[i, j, 0] = _quantile(values[i, j], weight, 1.0, tail, scratch)
            result[i, j, 1] = -_quantile(values[i, j], weight, -1.0, tail, scratch)
    return result


@kernel
def shortest(ordered: FloatArray, weights: FloatArray, prob: float) -> FloatArray:
    """(m, draw) ascending, and their weights -> (m, 2): the shortest span that holds `prob`."""
    m, n_draws = ordered.shape
    result = np.empty((m, 2))
    for j in range(m):
        values, weight = ordered[j], weights[j]
        low, high = values[0], values[n_draws - 1]
        start, held = 0, 0.0
        for end in range(n_draws):
            held += weight[end]
            while start <= end and held >= prob * (1 - _SLACK):
                if values[end] - values[start] < high - low:
                    low, high = values[start], values[end]
                held -= weight[start]
                start += 1
        result[j, 0], result[j, 1] = low, high
    return result

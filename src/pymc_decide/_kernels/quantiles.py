"""Weighted intervals over draws, for many rows."""

import numpy as np

from pymc_decide._kernels.jit import kernel, lowest_bit, reduction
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
def _take_least(sample: FloatArray, times: int) -> float:
    """Strike out the least value so many times, and give the last: infinity once none is left."""
    least = np.inf
    for _ in range(times):
        at = 0
        for j in range(_SAMPLE):
            at = j if sample[j] < sample[at] else at
        least, sample[at] = sample[at], np.inf
    return least


@kernel
def _keep_below(
    values: FloatArray, weight: FloatArray, sign: float, bar: float, kept: FloatArray
) -> int:
    """Write each sign * value below the bar, and its weight, to the two rows of `kept`.

    Few pass, so 64 are compared at once, and only those whose bit is set are visited.
    """
    count = 0
    for start in range(0, values.size, 64):
        mask, first = np.uint64(0), np.uint64(start)
        for j in range(np.uint64(min(64, values.size - start))):
            mask |= np.uint64(sign * values[first + j] < bar) << j
        while mask:
            s = first + lowest_bit(mask)
            kept[0, count], kept[1, count] = sign * values[s], weight[s]
            mask &= mask - np.uint64(1)
            count += 1
    return count


@kernel
def _search(
    values: FloatArray, weight: FloatArray, count: int, needed: float, high: float
) -> float:
    """Close in on the quantile, which is at most `high`, by trying each value that may still be it.

    The strides halve, so that sorted draws take no more tries than shuffled ones.
    """
    low, stride = -np.inf, 1
    while 2 * stride <= count:
        stride *= 2
    while stride:
        for s in range(stride - 1, count, 2 * stride):
            value = values[s]
            if (low <= value) & (value < high):
                if _weigh(values, weight, count, 1.0, value)[1] >= needed:
                    high = value
                else:
                    low = np.nextafter(value, np.inf)
        stride //= 2
    return high


@kernel
def _quantile(
    values: FloatArray, weight: FloatArray, sign: float, tail: float, scratch: FloatArray
) -> float:
    """The least sign * value with `tail` of the weight at or below it.

    A sample gives a bar a little beyond it, so that one pass discards most draws.
    """
    sample, needed = scratch[0], tail * (1 - _SLACK)
    for j in range(_SAMPLE):
        sample[j] = sign * values[j * values.size // _SAMPLE]
    bar = _take_least(sample, int(tail * _SAMPLE) + 2)
    below, up_to = _weigh(values, weight, values.size, sign, bar)
    while up_to < needed and bar < np.inf:
        bar = _take_least(sample, 2)
        below, up_to = _weigh(values, weight, values.size, sign, bar)
    if below < needed:
        return bar
    count = _keep_below(values, weight, sign, bar, scratch)
    return _search(scratch[0], scratch[1], count, needed, bar)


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

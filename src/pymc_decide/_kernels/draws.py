"""From draws to probabilities, weights, intervals and ROC curves."""

import numpy as np

from pymc_decide._kernels.jit import exponentiate, kernel, largest, lowest_bit, reduction, total
from pymc_decide._types import FloatArray, IntArray

_SLACK = 1e-9
_SAMPLE = 32


@kernel
def _softmax(log_joint: FloatArray, top: FloatArray, norm: FloatArray) -> None:
    """Normalise (label, draw) over labels in place; the normaliser is norm * exp(top)."""
    n_labels, n_draws = log_joint.shape
    for s in range(n_draws):
        top[s], norm[s] = -1e308, 0.0
    for k in range(n_labels):
        line = log_joint[k]
        for s in range(n_draws):
            top[s] = line[s] if line[s] > top[s] else top[s]
    for k in range(n_labels):
        line = log_joint[k]
        for s in range(n_draws):
            line[s] -= top[s]
        exponentiate(line)
        for s in range(n_draws):
            norm[s] += line[s]
    for k in range(n_labels):
        line = log_joint[k]
        for s in range(n_draws):
            line[s] /= norm[s] if norm[s] > 0 else 1.0


@kernel
def normalise(log_joint: FloatArray) -> None:
    """Turn (obs, label, draw) into each draw's class probabilities, in place."""
    top, norm = np.empty(log_joint.shape[2]), np.empty(log_joint.shape[2])
    for i in range(log_joint.shape[0]):
        _softmax(log_joint[i], top, norm)


@kernel
def normalise_and_weigh(log_joint: FloatArray, common: FloatArray) -> FloatArray:
    """As `normalise`, and return (obs, draw) weights that follow p(x | draw) and sum to 1.

    `common` (obs, draw) is the part of the log density that all labels share.
    """
    n, _, n_draws = log_joint.shape
    weights, norm = np.empty((n, n_draws)), np.empty(n_draws)
    for i in range(n):
        weight = weights[i]
        _softmax(log_joint[i], weight, norm)
        for s in range(n_draws):
            weight[s] += common[i, s]
        top = largest(weight)
        for s in range(n_draws):
            weight[s] -= top
        exponentiate(weight)
        for s in range(n_draws):
            weight[s] *= norm[s]
        share = 1 / total(weight)
        for s in range(n_draws):
            weight[s] *= share
    return weights


@kernel
def integrate(
    log_density: FloatArray, common: FloatArray, log_prior: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """log Σ_draws exp(log_density + common) (obs, label), and the weights' effective number (obs).

    Densities are summed before normalising, because x is itself evidence about the draw.
    `log_prior` (label) only mixes the labels into each draw's weight.
    """
    n, n_labels, n_draws = log_density.shape
    result, ess, top = np.empty((n, n_labels)), np.empty(n), np.empty(n_labels)
    terms, weight = np.empty((n_labels, n_draws)), np.empty(n_draws)
    for i in range(n):
        shift, best = largest(common[i]), -np.inf
        for k in range(n_labels):
            line = terms[k]
            for s in range(n_draws):
                line[s] = log_density[i, k, s] + (common[i, s] - shift)
            top[k] = max(largest(line), -1e308)
            for s in range(n_draws):
                line[s] -= top[k]
            exponentiate(line)
            result[i, k] = top[k] + np.log(total(line))
            best = max(best, top[k] + log_prior[k])
        for s in range(n_draws):
            weight[s] = 0.0
        for k in range(n_labels):
            factor = np.exp(top[k] + log_prior[k] - best)
            for s in range(n_draws):
                weight[s] += factor * terms[k, s]
        ess[i] = total(weight) ** 2
        for s in range(n_draws):
            weight[s] *= weight[s]
        ess[i] /= total(weight)
    return result, ess


@reduction
def contest(
    regret: FloatArray, weights: FloatArray, chosen: IntArray, tolerance: float
) -> tuple[FloatArray, FloatArray]:
    """How often each action wins (obs, action), and the chosen one's mean shortfall (obs).

    `regret` (obs, action, draw) is not negative; `weights` is (obs or 1, draw). Actions within
    the relative `tolerance` of the least share that draw.
    """
    n, n_actions, n_draws = regret.shape
    wins, shortfall = np.empty((n, n_actions)), np.empty(n)
    bar, share = np.empty(n_draws), np.empty(n_draws)
    for i in range(n):
        weight, mine = weights[i % weights.shape[0]], regret[i, chosen[i]]
        for s in range(n_draws):
            bar[s], share[s] = mine[s], 0.0
        for a in range(n_actions):
            line = regret[i, a]
            for s in range(n_draws):
                bar[s] = line[s] if line[s] < bar[s] else bar[s]
        lost = 0.0
        for s in range(n_draws):
            lost += weight[s] * (mine[s] - bar[s])
            bar[s] *= 1 + tolerance
        shortfall[i] = max(lost, 0.0)
        for a in range(n_actions):
            line = regret[i, a]
            for s in range(n_draws):
                share[s] += 1.0 if line[s] <= bar[s] else 0.0
        for s in range(n_draws):
            share[s] = weight[s] / share[s]
        for a in range(n_actions):
            line, won = regret[i, a], 0.0
            for s in range(n_draws):
                won += share[s] * (1.0 if line[s] <= bar[s] else 0.0)
            wins[i, a] = min(won, 1.0)
    return wins, shortfall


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


@kernel
def trace(
    positive: FloatArray, negative: FloatArray, grid: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The true-positive rate at each false-positive rate of `grid`, and the area up to there.

    The weights are (draw, cell), best score first; both results are (draw, rate). A cell with both
    classes is a straight line, and where the curve is vertical its top counts. `grid` ascends.
    """
    n_draws, n_cells = positive.shape
    height, area = np.empty((n_draws, grid.size)), np.empty((n_draws, grid.size))
    for s in range(n_draws):
        up, right = positive[s], negative[s]
        tall, wide = total(up), total(right)
        x, y, under, cell = 0.0, 0.0, 0.0, 0
        for g in range(grid.size):
            stop = grid[g] * wide
            while cell < n_cells and x + right[cell] <= stop * (1 + 1e-13):
                under += right[cell] * (y + 0.5 * up[cell])
                x, y, cell = x + right[cell], y + up[cell], cell + 1
            run = max(stop - x, 0.0)
            rise = up[cell] * run / right[cell] if cell < n_cells else 0.0
            height[s, g] = 1.0 if grid[g] == 1 else min((y + rise) / tall, 1.0)
            area[s, g] = min((under + run * (y + 0.5 * rise)) / (tall * wide), grid[g])
    return height, area


@kernel
def concordance(
    weights: FloatArray, order: IntArray, closes: IntArray, codes: IntArray, label: int, size: int
) -> FloatArray:
    """(draw, obs) -> (2, draw, size): the weight of the pairs in which `label` outranks each class,
    and of all such pairs. Ties count half.

    `order` lists the rows of one fit after another, each from the best score down. `closes` is 1
    at the last row of a tie, and 2 at the last of a fit, beyond which no pair reaches.
    """
    result, seen = np.zeros((2, weights.shape[0], size)), np.zeros(size)
    for s in range(weights.shape[0]):
        above, tied, start = 0.0, 0.0, 0
        for end in range(order.size):
            if codes[order[end]] == label:
                tied += weights[s, order[end]]
            if closes[end]:
                for place in range(start, end + 1):
                    row = order[place]
                    result[0, s, codes[row]] += weights[s, row] * (above + 0.5 * tied)
                    seen[codes[row]] += weights[s, row]
                above, tied, start = above + tied, 0.0, end + 1
            if closes[end] == 2:
                for k in range(size):
                    result[1, s, k] += above * seen[k]
                    seen[k] = 0.0
                above = 0.0
    return result

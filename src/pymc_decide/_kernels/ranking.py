"""ROC curves and areas from weights on ranked scores."""

import numpy as np

from pymc_decide._kernels.jit import kernel, total
from pymc_decide._types import FloatArray, IntArray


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

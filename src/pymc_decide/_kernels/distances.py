"""Distances and projections of rows.

BLAS may round a row differently by its place in the matrix, which would break ties between equal
rows. These loops treat every row alike.
"""

import numpy as np

from pymc_decide._kernels.jit import kernel
from pymc_decide._types import FloatArray

_TILE = 64
#: Rows further out than this many standard deviations are drawn in, so that squares stay finite.
FURTHEST = 1e151
Four = tuple[float, float, float, float]


@kernel
def standardise(rows: FloatArray, center: FloatArray, scale: FloatArray) -> FloatArray:
    """(obs, d) -> (obs, d): (x - center) / scale, cut off at FURTHEST. NaN stays NaN."""
    result = np.empty(rows.shape)
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            z = (rows[i, j] - center[j]) / scale[j]
            z = FURTHEST if z > FURTHEST else z
            result[i, j] = -FURTHEST if z < -FURTHEST else z
    return result


@kernel
def _load(rows: FloatArray, start: int, tile: FloatArray) -> int:
    count = min(_TILE, rows.shape[0] - start)
    for i in range(count):
        for j in range(rows.shape[1]):
            tile[j, i] = rows[start + i, j]
    return count


@kernel
def _combine(weights: FloatArray, tile: FloatArray, out: FloatArray) -> None:
    """out = weights @ tile, four terms at a time."""
    for i in range(out.size):
        out[i] = 0.0
    whole = weights.size - weights.size % 4
    for j in range(0, whole, 4):
        a, b, c, d = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
        p, q, r, s = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
        for i in range(out.size):
            out[i] = out[i] + a * p[i] + b * q[i] + c * r[i] + d * s[i]
    for j in range(whole, weights.size):
        a, p = weights[j], tile[j]
        for i in range(out.size):
            out[i] += a * p[i]


@kernel
def project(rows: FloatArray, matrix: FloatArray) -> FloatArray:
    """(obs, d), (m, d) -> (obs, m): rows @ matrix.T."""
    n, d = rows.shape
    result = np.empty((n, matrix.shape[0]))
    tile, line = np.zeros((d, _TILE)), np.empty(_TILE)
    for start in range(0, n, _TILE):
        count = _load(rows, start, tile)
        for m in range(matrix.shape[0]):
            _combine(matrix[m], tile, line)
            for i in range(count):
                result[start + i, m] = line[i]
    return result


@kernel
def _four(matrix: FloatArray, row: int, first: int) -> Four:
    return (
        matrix[row, first],
        matrix[row, first + 1],
        matrix[row, first + 2],
        matrix[row, first + 3],
    )


@kernel
def _add_products(total: float, a: Four, b: Four) -> float:
    return total + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@kernel
def mahalanobis(rows: FloatArray, mean: FloatArray, whiten: FloatArray) -> FloatArray:
    """(obs, d), (K, d), (K, d, d) lower triangular -> (K, obs): |whiten (x - mean)|^2.

    Each matrix is padded with zeros and taken in squares of four by four, which fit the registers.
    """
    n, d = rows.shape
    padded = -(-d // 4) * 4
    result, matrix = np.empty((len(mean), n)), np.zeros((padded, padded))
    tile, centred = np.zeros((d, _TILE)), np.zeros((padded, _TILE))
    lines, squares = np.empty((4, _TILE)), np.empty(_TILE)
    by_row, whitened = centred.T, lines.T
    for start in range(0, n, _TILE):
        count = _load(rows, start, tile)
        for k in range(len(mean)):
            for j in range(d):
                shift = mean[k, j]
                for i in range(_TILE):
                    centred[j, i] = tile[j, i] - shift
                for i in range(j + 1):
                    matrix[j, i] = whiten[k, j, i]
            squares[:] = 0.0
            for j in range(0, padded, 4):
                lines[:] = 0.0
                for first in range(0, j + 1, 4):
                    a, b = _four(matrix, j, first), _four(matrix, j + 1, first)
                    c, e = _four(matrix, j + 2, first), _four(matrix, j + 3, first)
                    for i in range(_TILE):
                        x = _four(by_row, i, first)
                        lines[0, i] = _add_products(lines[0, i], a, x)
                        lines[1, i] = _add_products(lines[1, i], b, x)
                        lines[2, i] = _add_products(lines[2, i], c, x)
                        lines[3, i] = _add_products(lines[3, i], e, x)
                for i in range(_TILE):
                    y = _four(whitened, i, 0)
                    squares[i] = _add_products(squares[i], y, y)
            for i in range(count):
                result[k, start + i] = min(squares[i], 1e307)
    return result

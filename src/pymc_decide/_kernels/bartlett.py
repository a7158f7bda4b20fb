"""Exact draws of one row's log joint densities under a conjugate posterior, given that row.

Draws ``edges[i, c]`` up to ``edges[i, c + 1]`` suppose that row i is of class c, and use the
posterior in which it has joined that class. A leading axis of 2 holds a quantity without and with
that update. docs/mathematics.md derives both forms.
"""

import numpy as np

from pymc_decide._kernels.jit import kernel
from pymc_decide._types import FloatArray, IntArray


@kernel
def _start(out: FloatArray, base: FloatArray, offset: float) -> None:
    for s in range(out.size):
        out[s] = base[s] + offset


@kernel
def _subtract_half_square(out: FloatArray, length: float, a: FloatArray, z: FloatArray) -> None:
    for s in range(out.size):
        gap = length * a[s] - z[s]
        out[s] -= 0.5 * gap * gap


@kernel
def separate(
    distance: FloatArray,
    kappa: FloatArray,
    edges: IntArray,
    base: FloatArray,
    root: FloatArray,
    noise: FloatArray,
) -> FloatArray:
    """Classes with their own covariance -> (obs, label, draw).

    distance (obs, label, block) is q, and kappa is (label, block). base (2, label, draw) holds all
    that does not depend on the row; root and noise (2, label, block, draw) are √a and z / √κ.
    """
    n, n_labels, n_blocks = distance.shape
    n_draws = base.shape[2]
    result = np.empty((n, n_labels, n_draws))
    for i in range(n):
        for k in range(n_labels):
            cuts = (0, edges[i, k], edges[i, k + 1], n_draws)
            for part in range(3):
                low, high, joined = cuts[part], cuts[part + 1], part % 2
                out, widening = result[i, k, low:high], 0.0
                _start(out, base[joined, k, low:high], 0.0)
                for b in range(n_blocks if high > low else 0):
                    q = distance[i, k, b]
                    if joined:
                        rho = kappa[k, b] / (kappa[k, b] + 1)
                        widening += np.log1p(rho * q)
                        q = rho * rho * q / (1 + rho * q)
                    a, z = root[joined, k, b, low:high], noise[joined, k, b, low:high]
                    _subtract_half_square(out, np.sqrt(min(q, 1e290)), a, z)
                if joined:
                    _start(out, out, -0.5 * widening)
    return result


@kernel
def _offsets_after_joining(
    row: FloatArray, means: FloatArray, joined: int, kappa: float, out: FloatArray
) -> None:
    """x - m_k for every class, whitened by the Ψ in which x has joined one of them.

    Written from the differences between means, since x - m_k loses them when x is far out.
    """
    n_labels, rank = means.shape
    rho, q = kappa / (kappa + 1), 0.0
    for j in range(rank):
        q += (row[j] - means[joined, j]) ** 2
    stretch = np.sqrt(1 + rho * q)
    shrink = rho / (stretch * (stretch + 1))
    for k in range(n_labels):
        along = 0.0
        for j in range(rank):
            along += shrink * (row[j] - means[joined, j]) * (means[joined, j] - means[k, j])
        factor = (rho if k == joined else 1.0) / stretch - along
        for j in range(rank):
            out[k, j] = factor * (row[j] - means[joined, j]) + (means[joined, j] - means[k, j])


@kernel
def pooled(
    rows: FloatArray,
    means: FloatArray,
    kappa: FloatArray,
    edges: IntArray,
    base: FloatArray,
    factor: FloatArray,
    noise: FloatArray,
) -> FloatArray:
    """Classes with one covariance -> (obs, label, draw), up to a term that labels share.

    rows (obs, r) and means (label, r) are whitened coordinates in the space that they span.
    factor (r, r, draw) is lower triangular, base is (2, label, draw), noise (2, label, r, draw).
    """
    n, (n_labels, rank) = rows.shape[0], means.shape
    result = np.empty((n, n_labels, base.shape[2]))
    offsets, rest = np.empty((n_labels, rank)), np.empty(base.shape[2])
    for i in range(n):
        for c in range(n_labels):
            low, high = edges[i, c], edges[i, c + 1]
            if high == low:
                continue
            _offsets_after_joining(rows[i], means, c, kappa[c], offsets)
            line = rest[low:high]
            for k in range(n_labels):
                joined, out = int(k == c), result[i, k, low:high]
                _start(out, base[joined, k, low:high], 0.0)
                for j in range(rank):
                    _start(line, noise[joined, k, j, low:high], 0.0)
                    for m in range(j + 1, rank):
                        column, offset = factor[m, j, low:high], offsets[k, m]
                        for s in range(line.size):
                            line[s] -= offset * column[s]
                    _subtract_half_square(out, offsets[k, j], factor[j, j, low:high], line)
    return result

"""Exact draws of one row's log densities under conjugate posteriors, given that row.

Each kernel adds to `out` (obs, label, draw), whose row is ``places[i]``. The draws from
``spans[i, m, c, 0]`` up to ``spans[i, m, c, 1]`` suppose that member m of the mixture holds and
that row i is of class c, and use the posterior in which it has joined that class. Members with the
same degrees of freedom share the variates at `variant[m]`. An axis of 2 holds a quantity without
and with the row. docs/mathematics.md derives both forms.

The loops over draws count in unsigned integers, or they would not use vector instructions.
"""

from typing import Any

import numpy as np

from pymc_decide._kernels.jit import kernel
from pymc_decide._types import BoolArray, FloatArray, IntArray


@kernel
def separate(
    distance: FloatArray,
    kappa: FloatArray,
    log_det: FloatArray,
    tied: BoolArray,
    variates: tuple[Any, ...],
    spans: IntArray,
    places: IntArray,
    out: FloatArray,
) -> None:
    """Classes with their own covariance, or with `tied` variances of independent features.

    distance (obs, M, K, B) is q, kappa is (M, K, B), and log_det (M, K) is summed over blocks.
    The variates are variant (M,); log_chi (V, 2, K, draw), half the log determinant of a standard
    Wishart; root (V, 2, K, B, draw), √a; noise (K, B, draw), z; and rest (K, draw), χ²(p - 1) / 2.
    """
    variant, log_chi, root, noise, rest = variates
    n, n_members, n_labels, n_blocks = distance.shape
    shares = kappa / (kappa + 1)
    spreads = 1 / np.sqrt(np.stack((kappa, kappa + 1)))
    for k in range(n_labels):  # outermost, so that one label's variates stay in the cache
        for i, m, c in np.ndindex(n, n_members, n_labels):
            low, high = np.uint64(spans[i, m, c, 0]), np.uint64(spans[i, m, c, 1])
            if high == low:
                continue
            own, source, v, at = int(k == c), 0 if tied[m] else k, variant[m], places[i]
            joined, offset = max(own, int(tied[m])), -0.5 * log_det[m, k]
            for b in range(n_blocks):
                q, rho = distance[i, m, k, b], shares[m, c, b]
                if joined:
                    widening = 1 + rho * distance[i, m, c, b]
                    offset -= 0.5 * np.log(widening)
                    q = (rho * rho if own else 1.0) * q / widening
                length, spread = np.sqrt(min(q, 1e290)), spreads[own, m, k, b]
                for s in range(low, high):
                    gap = length * root[v, joined, source, b, s] - spread * noise[k, b, s]
                    out[at, k, s] -= 0.5 * gap * gap
            weight = 1 / (kappa[m, k, 0] + own)
            for s in range(low, high):
                out[at, k, s] += offset + log_chi[v, joined, source, s] - weight * rest[k, s]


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
    variates: tuple[Any, ...],
    spans: IntArray,
    places: IntArray,
    out: FloatArray,
) -> None:
    """Classes with one covariance, up to a term that labels share.

    rows (M, obs, r) and means (M, K, r) are whitened coordinates in the space that they span, and
    kappa is (M, K). The variates are variant (M,); factor (V, r, r, draw), lower triangular;
    noise (K, r, draw); and rest (K, draw), χ²(p - r) / 2.
    """
    variant, factor, noise, rest = variates
    (n_members, n, rank), n_labels = rows.shape, means.shape[1]
    offsets, line = np.empty((n_labels, rank)), np.empty(out.shape[2])
    for i, m, c in np.ndindex(n, n_members, n_labels):
        low, high = np.uint64(spans[i, m, c, 0]), np.uint64(spans[i, m, c, 1])
        if high == low:
            continue
        v, at = variant[m], places[i]
        _offsets_after_joining(rows[m, i], means[m], c, kappa[m, c], offsets)
        for k in range(n_labels):
            weight = 1 / (kappa[m, k] + int(k == c))
            spread = np.sqrt(weight)
            for s in range(low, high):
                out[at, k, s] -= weight * rest[k, s]
            for j in range(rank):
                for s in range(low, high):
                    line[s] = spread * noise[k, j, s]
                for below in range(j, rank):
                    offset = offsets[k, below]
                    for s in range(low, high):
                        line[s] -= offset * factor[v, below, j, s]
                for s in range(low, high):
                    out[at, k, s] -= 0.5 * line[s] * line[s]


@kernel
def start(table: FloatArray, edges: IntArray) -> FloatArray:
    """(2, label, draw) -> (obs, label, draw): the second layer where a label is supposed true.

    Label c is supposed true in the draws from ``edges[i, c]`` up to ``edges[i, c + 1]``.
    """
    n_labels, n_draws = table.shape[1:]
    result = np.empty((len(edges), n_labels, n_draws))
    for i in range(len(edges)):
        for k in range(n_labels):
            cuts = (0, edges[i, k], edges[i, k + 1], n_draws)
            for part in range(3):
                line = result[i, k, cuts[part] : cuts[part + 1]]
                source = table[part % 2, k, cuts[part] : cuts[part + 1]]
                for s in range(line.size):
                    line[s] = source[s]
    return result


@kernel
def add_where_supposed(
    table: FloatArray, label: int, edges: IntArray, places: IntArray, out: FloatArray
) -> None:
    """Add (label, draw) to some rows of `out`, in the draws that suppose `label` true."""
    for i in places:
        low, high = edges[i, label], edges[i, label + 1]
        for k in range(len(table)):
            line, source = out[i, k, low:high], table[k, low:high]
            for s in range(line.size):
                line[s] += source[s]

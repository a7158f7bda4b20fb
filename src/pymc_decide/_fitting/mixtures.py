"""Share a number of draws out among the members of a mixture."""

from itertools import pairwise

import numpy as np
from scipy.special import softmax

from pymc_decide._types import FloatArray, IntArray


def boundaries(shares: FloatArray, size: int | IntArray) -> IntArray:
    """Find where each member's run of the `size` draws starts, and where the last one ends.

    `shares` is (..., member), and the result is (..., member + 1).
    """
    edges = np.zeros((*shares.shape[:-1], shares.shape[-1] + 1), dtype=np.int64)
    edges[..., 1:] = np.rint(np.cumsum(shares, axis=-1) * np.expand_dims(size, -1))
    return edges


def apportion(weights: FloatArray, size: int) -> IntArray:
    """Count how many of the `size` draws each member makes: (member,)."""
    return np.diff(boundaries(weights, size))


def interleaving(counts: IntArray, rng: np.random.Generator) -> IntArray:
    """Give an order for draws that were made member by member, which keeps each member's order.

    It is random, so that any evenly spaced subset has every member in its share.
    """
    members = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    return np.argsort(np.argsort(members, kind="stable"))


def add_resampled(logs: FloatArray, edges: IntArray, rows: IntArray, out: FloatArray) -> None:
    """Add whole draws of a factor's log densities (row, label, draw) to `out`, given each row.

    Among the draws that suppose a label, they are resampled by the density that they give the row
    under it. That suits a factor of few parameters, whose weights are nearly even.

    `rows` are the rows' places in `out`, and in `edges`, which bounds the draws of each label.
    """
    cumulative = np.cumsum(softmax(logs, axis=2), axis=2)[..., :-1]
    for row_logs, row_cumulative, row in zip(logs, cumulative, rows.tolist(), strict=True):
        for label, (start, stop) in enumerate(pairwise(edges[row].tolist())):
            n_draws = stop - start
            quantiles = (np.arange(n_draws) + 0.5) / max(n_draws, 1)
            chosen = np.searchsorted(row_cumulative[label], quantiles)
            out[row, :, start:stop] += row_logs[:, chosen]

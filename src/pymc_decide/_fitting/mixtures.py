"""Share a number of draws out among the members of a mixture."""

from itertools import pairwise

import numpy as np
from scipy.special import softmax

from pymc_decide._types import FloatArray, IntArray


def boundaries(shares: FloatArray, size: int | IntArray) -> IntArray:
    """(..., member) -> (..., member + 1): where each member's run of the `size` draws starts."""
    edges = np.zeros((*shares.shape[:-1], shares.shape[-1] + 1), dtype=np.int64)
    edges[..., 1:] = np.rint(np.cumsum(shares, axis=-1) * np.expand_dims(size, -1))
    return edges


def apportion(weights: FloatArray, size: int) -> IntArray:
    """(member,): how many of the draws each one makes."""
    return np.diff(boundaries(weights, size))


def interleaving(counts: IntArray, rng: np.random.Generator) -> IntArray:
    """An order for draws that were made member by member, which keeps each member's own order.

    It is random, so that any evenly spaced subset has every member in its share.
    """
    members = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    return np.argsort(np.argsort(members, kind="stable"))


def add_resampled(logs: FloatArray, edges: IntArray, rows: IntArray, out: FloatArray) -> None:
    """Add whole draws of a factor's log densities (row, label, draw) to `out`, given each row.

    Among the draws that suppose a label, they are resampled by the density that they give the row
    under it. That suits a factor of few parameters, whose weights are nearly even.
    """
    cumulative = np.cumsum(softmax(logs, axis=2), axis=2)[..., :-1]
    for own, ends, i in zip(logs, cumulative, rows.tolist(), strict=True):
        for label, (start, stop) in enumerate(pairwise(edges[i].tolist())):
            chosen = np.searchsorted(
                ends[label], (np.arange(stop - start) + 0.5) / max(stop - start, 1)
            )
            out[i, :, start:stop] += own[:, chosen]

"""Share a number of draws among the weighted members of a mixture."""

import numpy as np

from pymc_decide._types import FloatArray, IntArray


def boundaries(shares: FloatArray, size: int | IntArray) -> IntArray:
    """(..., member) -> (..., member + 1): where each member's run of the `size` draws starts."""
    edges = np.zeros((*shares.shape[:-1], shares.shape[-1] + 1), dtype=np.int64)
    edges[..., 1:] = np.rint(np.cumsum(shares, axis=-1) * np.expand_dims(size, -1))
    return edges


def allot(weights: FloatArray, size: int) -> IntArray:
    """(member,): how many of the draws each one makes."""
    return np.diff(boundaries(weights, size))


def interleaving(counts: IntArray, rng: np.random.Generator) -> IntArray:
    """An order for draws that were made member by member, which keeps each member's own order.

    It is random, so that any evenly spaced subset has every member in its share.
    """
    members = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    return np.argsort(np.argsort(members, kind="stable"))

"""Shapley values of the features of many rows: exact, or from sampled orders of the features."""

from collections.abc import Callable

import numpy as np
import scipy

from pymc_decide._results import MonteCarlo
from pymc_decide._runtime import for_each
from pymc_decide._types import BoolArray, FloatArray, IntArray

#: Gives each row's value (obs,) when only the marked features are known. With none it must be 0.
ValueFunction = Callable[[BoolArray], FloatArray]

_MOST_CELLS_UNTHREADED = 2**13  #: a larger table is worked on in threads


def exact_shapley(value_of: ValueFunction, shape: tuple[int, int]) -> FloatArray:
    """Give the Shapley values, of `shape` (obs, feature), by a sum over all subsets of features."""
    n_features = shape[1]
    # The chance that just a certain s of the others come before a feature, for each size s. There
    # is none for s = n_features.
    n_subsets = scipy.special.comb(n_features - 1, np.arange(n_features))
    chance = np.append(1 / (n_features * n_subsets), 0)

    def contribution(subset: int) -> FloatArray:
        """Credit a subset's value to its members, and debit it to the other features."""
        known = (subset >> np.arange(n_features)) % 2 == 1  # its bits mark its members
        n_known = known.sum()
        weights = np.where(known, chance[n_known - 1], -chance[n_known])
        return np.outer(value_of(known), weights)

    shapley = np.zeros(shape)
    for_each(
        contribution,
        range(1, 2**n_features),
        description="Explaining",
        collect=shapley.__iadd__,
        threads=shapley.size > _MOST_CELLS_UNTHREADED,
    )
    return shapley


def sampled_shapley(
    value_of: ValueFunction, shape: tuple[int, int], sampling: MonteCarlo
) -> tuple[FloatArray, FloatArray]:
    """Estimate the Shapley values, of `shape` (obs, feature), and give their standard errors.

    Each random order goes with its reverse, which makes the part owed to pairs of features exact.
    """
    n_features = shape[1]
    n_pairs = count_pairs(sampling)

    def gains(order: IntArray) -> FloatArray:
        """Give what each feature adds (obs, feature) when they become known in this order."""
        turn = np.argsort(order)
        values = [value_of(turn < n_known) for n_known in range(n_features + 1)]
        return np.diff(values, axis=0)[turn].T

    def gains_and_squares(pair: int) -> FloatArray:
        order = sampling.rng(pair).permutation(n_features)
        mean_gains = (gains(order) + gains(order[::-1])) / 2
        return np.array([mean_gains, mean_gains**2])

    sums = np.zeros((2, *shape))
    for_each(
        gains_and_squares,
        range(n_pairs),
        description="Explaining",
        collect=sums.__iadd__,
        threads=sums[0].size > _MOST_CELLS_UNTHREADED,
    )
    mean, mean_square = sums / n_pairs
    variance = np.maximum(mean_square - mean**2, 0)
    return mean, np.sqrt(variance / (n_pairs - 1))


def count_pairs(sampling: MonteCarlo) -> int:
    """Give the number of pairs of orders to sample. A standard error needs two."""
    return max(sampling.size // 2, 2)

"""The training sizes of a learning curve, and the stratified splits of the rows at each size."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_decide._data.names import quote
from pymc_decide._data.options import whole_number
from pymc_decide._data.repeats import are_whole
from pymc_decide._data.rows import Rows
from pymc_decide._data.training import Training
from pymc_decide._fitting.cross_fit import Split
from pymc_decide._runtime import require_memory
from pymc_decide._scores.sample import ScoredRows
from pymc_decide._types import BoolArray, FloatArray, IntArray

_N_SIZES = 6  #: by default, in a geometric series: enough to show the curve's bend
_RAREST_ROWS = 3  #: of the rarest class at the smallest of them, so that it has a spread
_TRAINING_SHARE = 0.7  #: at the largest of them, which leaves enough rows to test on
_TRIES = 200  #: at random, for groups that leave every class on both sides
_FEWEST_IN_STRATUM = 2  #: a stratified split needs a row for each side
_FLOATS_PER_CASE = 4  #: the memory that is reckoned for each expanded row


def expand_rows(
    training: Training, table: Rows | None
) -> tuple[Training, IntArray, IntArray | None]:
    """Write out one row for each case that a whole weight stands for, and none for a weight of 0.

    Give those expanded rows, the position in the table of each, and the units that no split may
    part, if there are any.
    """
    if training.groups is not None and not np.ptp(training.groups):
        raise ValueError("groups has only one group, so none can be held out.")
    n_floats = _FLOATS_PER_CASE * training.counts.sum()
    require_memory(n_floats, "The rows behind these weights", "Scale them down.")

    kept = np.flatnonzero(training.counts)
    kept_table = None if table is None else table.take(kept)
    expanded_rows, position_in_kept, units = training.take(kept).for_folds(np.inf, kept_table)
    source_row = kept[position_in_kept]
    if units is None or expanded_rows.weights is None or not are_whole(expanded_rows.weights):
        return expanded_rows, source_row, units

    # A row within a unit still has its weight, since folds need not part its cases.
    row_of_case = np.repeat(np.arange(len(units)), expanded_rows.weights.astype(int))
    expanded_rows = expanded_rows.take(row_of_case).weighed(None)
    return expanded_rows, source_row[row_of_case], units[row_of_case]


def strata_for_splits(sample: ScoredRows, is_censored: BoolArray) -> ScoredRows:
    """Give the rows with their strata as labels.

    Censored rows are a class of their own in a split, unless they would be the rarest.
    """
    n_in_rarest_class = np.bincount(sample.codes[~is_censored]).min()
    if is_censored.sum() < max(n_in_rarest_class, _FEWEST_IN_STRATUM):
        return sample
    labels = np.array([*sample.labels, "censored"], object)
    codes = np.where(is_censored, len(sample.labels), sample.codes)
    return replace(sample, labels=labels, codes=codes)


def read_sizes(sizes: ArrayLike | None, strata: ScoredRows) -> list[int]:
    """Give the distinct training sizes in rising order. Each must leave rows on both sides."""
    if sizes is None:
        sizes = _default_sizes(strata)
    grid = sorted({whole_number(size, "Each of sizes") for size in np.atleast_1d(sizes).tolist()})
    smallest = len(strata.labels) + 1
    largest = len(strata) - len(strata.labels)
    if not grid or grid[0] < smallest or grid[-1] > largest:
        raise ValueError(f"sizes must lie between {smallest} and {largest}: {grid}.")
    return grid


def _default_sizes(strata: ScoredRows) -> IntArray:
    n_rows = len(strata)
    n_in_rarest_class = max(np.bincount(strata.codes).min(), 1)
    smallest = _RAREST_ROWS * n_rows / n_in_rarest_class
    largest = _TRAINING_SHARE * n_rows
    if strata.groups is not None:
        n_in_largest_group = np.bincount(strata.groups).max()
        largest = min(largest, n_rows - n_in_largest_group)
    return np.geomspace(min(smallest, largest), largest, _N_SIZES).astype(int)


def draw_splits(strata: ScoredRows, sizes: list[int], *, n_repeats: int, seed: int) -> list[Split]:
    """Draw `n_repeats` splits of each size in turn.

    A split depends on its size and its number, and not on which other splits are drawn.
    """
    splits = []
    for size in sizes:
        for repeat in range(n_repeats):
            split_seed = int(np.random.default_rng([seed, size, repeat]).integers(2**31))
            splits.append(_draw_split(strata, size, split_seed))
    return splits


def _draw_split(strata: ScoredRows, size: int, seed: int) -> Split:
    """Draw a stratified split with `size` training rows, or raise if those lack a class."""
    from sklearn.model_selection import train_test_split

    codes = strata.codes
    if strata.groups is None:
        train, test = train_test_split(
            np.arange(len(codes)), train_size=size, stratify=codes, random_state=seed
        )
    else:
        train, test = _split_groups(codes, strata.groups, size=size, seed=seed)
    lacking = sorted(set(codes.tolist()) - set(codes[train].tolist()))
    if lacking:
        raise ValueError(
            f"A stratified sample of {size} rows has none of the class "
            f"{quote(strata.labels[lacking])}. Pass larger sizes=."
        )
    return Split(train, test)


def _split_groups(
    codes: IntArray, groups: IntArray, *, size: int, seed: int
) -> tuple[IntArray, IntArray]:
    """Give training and test rows that share no group, with every class on both sides.

    Whole groups train, and as many rows of one more as make up the size. Its others sit out. The
    first attempt stratifies the groups by their rarest class, and the later ones do not.
    """
    rng = np.random.default_rng(seed)
    n_groups = groups.max() + 1
    n_labels = len(np.unique(codes))
    rarest_class_size = np.full(n_groups, len(codes))  # (group,)
    np.minimum.at(rarest_class_size, groups, np.bincount(codes)[codes])
    single_stratum = np.zeros(n_groups, int)
    group_and_class = groups * (codes.max() + 1) + codes

    for attempt in range(_TRIES):
        group_strata = rarest_class_size if attempt == 0 else single_stratum
        turn_of_group = _interleaved(group_strata, rng)[groups]  # (obs,)
        turn_within_group = _interleaved(group_and_class, rng)
        train = np.lexsort([turn_within_group, turn_of_group])[:size]
        test = np.flatnonzero(turn_of_group > turn_of_group[train].max())
        if len(np.unique(codes[train])) == len(np.unique(codes[test])) == n_labels:
            return train, test
    raise ValueError(
        f"No groups give {size} training rows of every class, and leave every class to test on. "
        "Pass other sizes=."
    )


def _interleaved(strata: IntArray, rng: np.random.Generator) -> FloatArray:
    """Give each member a random turn from 0 to 1, evenly spaced within its stratum."""
    order = rng.permutation(len(strata))
    by_stratum = pd.Series(strata[order]).groupby(strata[order])
    jittered_rank = by_stratum.cumcount() + rng.random(len(strata))
    turn = np.empty(len(strata))
    turn[order] = jittered_rank / by_stratum.transform("size")
    return turn

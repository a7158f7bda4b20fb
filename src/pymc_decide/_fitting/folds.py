"""Choose which rows are held out together: stratified folds of rows, or of whole units.

A *unit* is a set of rows that no fold may part: a group, or the copies of one row. A row of a
frequency table stands for several cases, and is first *expanded* into rows that may go to
different folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pymc_decide._data.names import counted, quote
from pymc_decide._data.repeats import has_many_copies
from pymc_decide._data.rows import Rows
from pymc_decide._data.training import Training
from pymc_decide._types import Array, BoolArray, IntArray
from pymc_decide._warnings import DataWarning, warn

_ENOUGH_FOLDS = 5  #: a small class that forces fewer is warned of
_TRIES = 200  #: at random, for folds of which none has all groups of a class
_MOST_EXPANDED_ROWS = 100_000  #: into which the rows of a frequency table are cut


@dataclass(frozen=True)
class Partition:
    """The fold that holds out each expanded row, in each repeat.

    Folds are numbered across all repeats, and then across the rounds of `paired`.
    """

    fit: IntArray  #: (repeat, expanded row)
    groups: IntArray | None = None
    #: (round, expanded row): further folds of two groups each, where some of `fit` have only one.
    paired: IntArray | None = None
    row: IntArray | None = None  #: from which each expanded row came, where weighted rows were cut


def partition(
    training: Training, table: Rows | None, shape: tuple[int, int], seed: int
) -> tuple[Training, Partition]:
    """Give the expanded rows and their stratified folds.

    `shape` is (repeats, folds). `table` has the features, where the training rows do not.
    """
    expanded, source_row, units = training.for_folds(_MOST_EXPANDED_ROWS, table)
    weightless_labels = training.labels[training.class_rows == 0].tolist()
    if weightless_labels:
        raise ValueError(f"The class {quote(weightless_labels)} has no weight. Leave its rows out.")

    rng = np.random.default_rng(seed)
    if units is None:
        folds = _partition_rows(expanded, shape, rng)
    else:
        are_groups = training.units is not None
        folds = _partition_units(expanded, units, shape, rng, are_groups=are_groups)
    if len(source_row) != len(training.rows):
        folds = replace(folds, row=source_row)

    index = training.rows.index
    if index is not None:
        index = index[source_row]
    return replace(expanded, rows=replace(expanded.rows, index=index)), folds


def in_turn(strata: IntArray, order: Array, n_folds: int) -> IntArray:
    """Deal each stratum's members, in this `order`, to the folds in turn."""
    fold = np.empty(len(strata), int)
    fold[np.lexsort([order, strata])] = np.arange(len(strata)) % n_folds
    return fold


def grouped_folds(
    codes: IntArray, groups: IntArray, n_folds: int, rng: np.random.Generator
) -> IntArray:
    """Give each row's fold (obs,), with the rows of a group together.

    There are more than `n_folds` only where that keeps every class in every fit.
    """
    units = np.unique(groups, return_inverse=True)[1]
    has_class = _classes_of(units, codes, (units.max() + 1, codes.max() + 1))
    is_in_several_units = has_class.sum(axis=0) > 1
    n_folds = min(n_folds, len(has_class))
    fold_of_unit = _deal_units(has_class[:, is_in_several_units], n_folds, n_repeats=1, rng=rng)
    return fold_of_unit[0, units]


def inner_folds(
    codes: IntArray, units: IntArray | None, n_folds: int, rng: np.random.Generator
) -> IntArray:
    """Give each row's fold (obs,), for a choice that is made within a fit.

    A class of one row, or of one group, is never held out, and has -1.
    """
    if units is None:
        class_sizes = np.bincount(codes)
        fold = in_turn(codes, rng.random(len(codes)), n_folds)
    else:
        class_sizes = _classes_of(units, codes, (units.max() + 1, codes.max() + 1)).sum(axis=0)
        fold = grouped_folds(codes, units, n_folds, rng)
    return np.where(class_sizes[codes] > 1, fold, -1)


def _partition_rows(
    expanded: Training, shape: tuple[int, int], rng: np.random.Generator
) -> Partition:
    """Partition independent rows. Censored ones are a stratum of their own, after the labels."""
    n_repeats, n_asked = shape
    labels = expanded.labels
    has_weight = expanded.counts > 0
    strata = np.where(expanded.unknown, len(labels), expanded.codes)[has_weight]
    class_sizes = np.bincount(strata)[: len(labels)]
    n_folds = _number_of_folds(labels, class_sizes, n_mixed=0, n_asked=n_asked, noun="row")
    repeats = [in_turn(strata, rng.random(len(strata)), n_folds) for _ in range(n_repeats)]
    return Partition(_with_weightless(_numbered(repeats), has_weight))


def _partition_units(
    expanded: Training,
    units: IntArray,
    shape: tuple[int, int],
    rng: np.random.Generator,
    *,
    are_groups: bool,
) -> Partition:
    """Partition whole units, which are the user's groups or else copies of rows."""
    n_repeats, n_asked = shape
    labels = expanded.labels
    has_weight = expanded.counts > 0
    is_labelled = has_weight & ~expanded.unknown
    unit_has_weight = np.bincount(units, has_weight) > 0
    has_class = _classes_of(
        units[is_labelled], expanded.codes[is_labelled], (units.max() + 1, len(labels))
    )
    has_class = has_class[unit_has_weight]

    n_folds = _number_of_folds(
        labels,
        class_sizes=has_class.sum(axis=0),
        n_mixed=int((has_class.sum(axis=1) > 1).sum()),
        n_asked=n_asked,
        noun="group" if are_groups else "distinct row",
    )
    repeats = _deal_units(has_class, n_folds, n_repeats, rng)
    fold_of_unit = _numbered(_distinct(repeats))
    fold_of_row = _with_weightless(fold_of_unit, unit_has_weight)[:, units]
    if not are_groups and not has_many_copies(units, expanded.weights):
        return Partition(fold_of_row)

    paired = None
    units_in_fold = np.bincount(fold_of_unit.ravel())
    if units_in_fold.min() < 2:
        pair_of_unit = _pairs(has_class, n_repeats * n_asked, rng) + fold_of_unit.max() + 1
        paired = _with_weightless(pair_of_unit, unit_has_weight)[:, units]
    return Partition(fold_of_row, groups=units, paired=paired)


def _classes_of(units: IntArray, codes: IntArray, shape: tuple[int, int]) -> BoolArray:
    """Say whether each unit has a row of each class: (unit, label)."""
    has_class = np.zeros(shape, bool)
    has_class[units, codes] = True
    return has_class


def _number_of_folds(
    labels: Array, class_sizes: IntArray, n_mixed: int, n_asked: int, noun: str
) -> int:
    """Give as many of the folds asked for as the rarest class allows, and warn if they are few.

    Every fold has each class. But the `n_mixed` units of several classes, such as sites, may each
    be a fold. `noun` names what `class_sizes` counts.
    """
    if (class_sizes == 1).any():
        raise ValueError(
            f"The class {quote(labels[class_sizes == 1])} has only one {noun}, so no fit can both "
            "learn it and be tested on it. Merge it with another class, or leave it out."
        )
    least = int(class_sizes.min())
    n_folds = min(n_asked, max(least, n_mixed))
    if n_folds < min(n_asked, _ENOUGH_FOLDS):
        warn(
            f"The class {quote(labels[class_sizes == least])} has only {counted(least, noun)}, so "
            f"there are {n_folds} folds. Each fit lacks much of the data, so scores are "
            "pessimistic.",
            DataWarning,
        )
    return n_folds


def _deal_units(
    has_class: BoolArray, n_folds: int, n_repeats: int, rng: np.random.Generator
) -> IntArray:
    """Give the folds (repeat, unit), stratified by which classes a unit has.

    How many rows it has of each does not count. Evening out the rows, as scikit-learn's
    StratifiedGroupKFold does, would put sites of high and of low prevalence together, and the pairs
    between those flatter the AUC.

    If no deal is found that leaves every class to every fit, all repeats get one more fold.
    """
    by_rarity = has_class[:, np.argsort(has_class.sum(axis=0), kind="stable")]
    # The column of zeros keeps the table from being empty where there is no class to balance.
    patterns = np.c_[np.zeros(len(has_class), bool), ~by_rarity]
    strata = np.unique(patterns, axis=0, return_inverse=True)[1].ravel()

    repeats: list[IntArray] = []
    while len(repeats) < n_repeats:
        fold = _deal_keeping_classes(has_class, strata, n_folds, rng)
        if fold is None:
            repeats = []
            n_folds += 1
        else:
            repeats.append(fold)
    return np.array(repeats)


def _deal_keeping_classes(
    has_class: BoolArray, strata: IntArray, n_folds: int, rng: np.random.Generator
) -> IntArray | None:
    """Find folds (unit,) of which none takes a whole class with it, or give None.

    Only the first try is stratified.
    """
    for _ in range(_TRIES):
        fold = in_turn(strata, rng.random(len(has_class)), n_folds)
        if all(has_class[fold != number].any(axis=0).all() for number in range(n_folds)):
            return fold
        strata = np.zeros_like(strata)
    return None


def _distinct(repeats: IntArray) -> list[IntArray]:
    """Keep each partition once, since one that comes again would only feign agreement."""
    by_pattern = {pd.factorize(fold)[0].tobytes(): fold for fold in repeats}
    return list(by_pattern.values())


def _pairs(has_class: BoolArray, n_fits: int, rng: np.random.Generator) -> IntArray:
    """Give folds of two units each (round, unit), from the rounds of a round robin.

    There are as many rounds as about `n_fits` allow, and at least two. Two units that would take a
    class with them stay apart, as does the odd one out.
    """
    n_units = len(has_class)
    n_seats = n_units + n_units % 2
    n_rounds = min(max(2 * n_fits // n_seats, 2), n_seats - 1)
    seats = rng.permutation(n_seats)

    rounds = []
    for turn in range(n_rounds):
        circle = np.r_[seats[0], np.roll(seats[1:], turn)]
        facing = np.c_[circle, circle[::-1]][: n_seats // 2]
        fold = np.arange(n_units)
        for pair in facing:
            if pair.max() >= n_units:  # the empty seat
                continue
            classes_left = np.delete(has_class, pair, axis=0).any(axis=0)
            if classes_left.all():
                fold[pair] = pair[0]
        rounds.append(fold)
    return _numbered(rounds)


def _numbered(repeats: Sequence[IntArray]) -> IntArray:
    """Stack the repeats, with their folds numbered consecutively across all of them."""
    numbered = np.empty((len(repeats), len(repeats[0])), int)
    first_number = 0
    for repeat, fold in enumerate(repeats):
        numbered[repeat] = first_number + np.unique(fold, return_inverse=True)[1]
        first_number = numbered[repeat].max() + 1
    return numbered


def _with_weightless(folds: IntArray, has_weight: BoolArray) -> IntArray:
    """Widen the folds (repeat, row or unit) to those that have no weight.

    What has no weight trains no fit, so any fit may score it.
    """
    widened = np.repeat(folds[:, :1], len(has_weight), axis=1)
    widened[:, has_weight] = folds
    return widened

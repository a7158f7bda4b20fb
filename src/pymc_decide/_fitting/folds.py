"""Which rows are held out together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pymc_decide._data.names import counted, quote
from pymc_decide._data.repeats import are_notable
from pymc_decide._data.rows import Rows
from pymc_decide._data.training import Training
from pymc_decide._types import Array, BoolArray, IntArray
from pymc_decide._warnings import DataWarning, warn

_ENOUGH_FOLDS = 5
_TRIES = 200  #: at random, for folds of which none has all groups of a class
_MOST_PIECES = 100_000  #: into which the rows of a frequency table are cut


@dataclass(frozen=True)
class Partition:
    """Folds are numbered across all repeats, and then across the rounds of `paired`."""

    fit: IntArray  #: (repeat, piece)
    groups: IntArray | None = None
    #: (round, piece): further folds of two groups each, where some of `fit` have only one.
    paired: IntArray | None = None
    row: IntArray | None = None  #: of each piece, where weighted rows were cut


def partition(
    training: Training, table: Rows | None, shape: tuple[int, int], seed: int
) -> tuple[Training, Partition]:
    """The pieces of the rows, and their stratified folds. `shape` is (repeats, folds)."""
    pieces, row, units = training.for_folds(_MOST_PIECES, table)
    if lacking := training.labels[training.class_rows == 0].tolist():
        raise ValueError(f"The class {quote(lacking)} has no weight. Leave its rows out.")
    kept, rng = pieces.counts > 0, np.random.default_rng(seed)
    if units is None:
        strata = np.where(pieces.unknown, len(pieces.labels), pieces.codes)[kept]
        found = Partition(_filled(_row_folds(pieces.labels, strata, shape, rng), kept))
    else:
        noun = "distinct row" if training.units is None else "group"
        known, size = kept & ~pieces.unknown, (units.max() + 1, len(pieces.labels))
        has = _classes_of(units[known], pieces.codes[known], size)
        present = np.bincount(units, kept) > 0
        fit = _unit_folds(pieces.labels, has[present], shape, rng, noun)
        found = Partition(_filled(fit, present)[:, units])
        if training.units is not None or are_notable(units, pieces.weights):
            found = replace(found, groups=units)
            if np.bincount(fit.ravel()).min() < 2:
                pairs = _pairs(has[present], shape[0] * shape[1], rng) + fit.max() + 1
                found = replace(found, paired=_filled(pairs, present)[:, units])
    index = training.rows.index
    pieces = replace(pieces, rows=replace(pieces.rows, index=None if index is None else index[row]))
    return pieces, replace(found, row=None if len(row) == len(training.rows) else row)


def in_turn(strata: IntArray, order: Array, n_folds: int) -> IntArray:
    """Each stratum's members, in this `order`, go to the folds in turn."""
    fold = np.empty(len(strata), int)
    fold[np.lexsort([order, strata])] = np.arange(len(strata)) % n_folds
    return fold


def grouped_folds(
    codes: IntArray, groups: IntArray, n_folds: int, rng: np.random.Generator
) -> IntArray:
    """(obs,), with more folds than these only where that keeps every class in every fit."""
    units = np.unique(groups, return_inverse=True)[1]
    has = _classes_of(units, codes, (units.max() + 1, codes.max() + 1))
    return _spread(has[:, has.sum(axis=0) > 1], min(n_folds, len(has)), 1, rng)[0, units]


def inner_folds(
    codes: IntArray, units: IntArray | None, n_folds: int, rng: np.random.Generator
) -> IntArray:
    """A class of one row, or of one group, is never held out, and has -1."""
    if units is None:
        return np.where(
            np.bincount(codes)[codes] > 1, in_turn(codes, rng.random(len(codes)), n_folds), -1
        )
    n_units = _classes_of(units, codes, (units.max() + 1, codes.max() + 1)).sum(axis=0)
    return np.where(n_units[codes] > 1, grouped_folds(codes, units, n_folds, rng), -1)


def _classes_of(units: IntArray, codes: IntArray, shape: tuple[int, int]) -> BoolArray:
    """(unit, label): whether it has a row of that class."""
    has = np.zeros(shape, bool)
    has[units, codes] = True
    return has


def _row_folds(
    labels: Array, codes: IntArray, shape: tuple[int, int], rng: np.random.Generator
) -> IntArray:
    """Censored rows have a code of their own, after those of the labels."""
    n_folds = _number_of_folds(labels, np.bincount(codes)[: len(labels)], 0, shape[1], "row")
    return _numbered([in_turn(codes, rng.random(len(codes)), n_folds) for _ in range(shape[0])])


def _unit_folds(
    labels: Array, has: BoolArray, shape: tuple[int, int], rng: np.random.Generator, noun: str
) -> IntArray:
    """(repeat, unit). A partition that comes again would only feign agreement, and is dropped."""
    n_mixed = int((has.sum(axis=1) > 1).sum())
    n_folds = _number_of_folds(labels, has.sum(axis=0), n_mixed, shape[1], noun)
    repeats = _spread(has, n_folds, shape[0], rng)
    return _numbered(list({pd.factorize(one)[0].tobytes(): one for one in repeats}.values()))


def _number_of_folds(labels: Array, sizes: IntArray, n_mixed: int, asked: int, noun: str) -> int:
    """Every fold has each class; but units of several classes, such as sites, may each be one."""
    if (sizes == 1).any():
        raise ValueError(
            f"The class {quote(labels[sizes == 1])} has only one {noun}, so no fit can both learn "
            "it and be tested on it. Merge it with another class, or leave it out."
        )
    least = int(sizes.min())
    if (n_folds := min(asked, max(least, n_mixed))) < min(asked, _ENOUGH_FOLDS):
        warn(
            f"The class {quote(labels[sizes == least])} has only {counted(least, noun)}, so there "
            f"are {n_folds} folds. Each fit lacks much of the data, so scores are pessimistic.",
            DataWarning,
        )
    return n_folds


def _spread(has: BoolArray, n_folds: int, n_repeats: int, rng: np.random.Generator) -> IntArray:
    """(repeat, unit), stratified by which classes a unit has, and not by how many rows of each.

    Evening out the rows, as scikit-learn's StratifiedGroupKFold does, would put sites of high and
    of low prevalence together, and the pairs between those flatter the AUC.
    """
    by_rarity = has[:, np.argsort(has.sum(axis=0), kind="stable")]
    strata = np.unique(np.c_[np.zeros(len(has), bool), ~by_rarity], axis=0, return_inverse=True)[1]
    repeats: list[IntArray] = []
    while len(repeats) < n_repeats:
        for attempt in range(_TRIES):
            fold = in_turn(strata.ravel() * (attempt == 0), rng.random(len(has)), n_folds)
            if all(has[fold != f].any(axis=0).all() for f in range(n_folds)):
                repeats.append(fold)
                break
        else:
            repeats, n_folds = [], n_folds + 1
    return np.array(repeats)


def _pairs(has: BoolArray, n_fits: int, rng: np.random.Generator) -> IntArray:
    """(round, unit): rounds of a round robin, as many as about `n_fits` allow, and at least two.

    Two units that would take a class with them stay apart, as does the odd one out.
    """
    n_units = len(has)
    n_seats, rounds = n_units + n_units % 2, []
    seats = rng.permutation(n_seats)
    for turn in range(min(max(2 * n_fits // n_seats, 2), n_seats - 1)):
        circle, fold = np.r_[seats[0], np.roll(seats[1:], turn)], np.arange(n_units)
        for pair in np.c_[circle, circle[::-1]][: n_seats // 2]:
            if pair.max() < n_units and np.delete(has, pair, axis=0).any(axis=0).all():
                fold[pair] = pair[0]
        rounds.append(fold)
    return _numbered(rounds)


def _numbered(repeats: Sequence[IntArray]) -> IntArray:
    found, start = np.empty((len(repeats), len(repeats[0])), int), 0
    for own, folds in zip(found, repeats, strict=True):
        own[:] = start + np.unique(folds, return_inverse=True)[1]
        start = own.max() + 1
    return found


def _filled(fit: IntArray, kept: BoolArray) -> IntArray:
    """What has no weight trains no fit, so any fit may score it."""
    found = np.repeat(fit[:, :1], len(kept), axis=1)
    found[:, kept] = fit
    return found

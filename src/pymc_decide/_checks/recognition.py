"""How a model recognises its training rows, without keeping any.

In memory it keeps a hash of each row. A hash confirms a guess, and the rows of a small table can be
guessed, so a file holds only one digest of all rows together.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymc_decide._data.labels import MISSING
from pymc_decide._data.names import counted
from pymc_decide._data.repeats import are_whole, find_copies
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._data.training import Training, row_hashes
from pymc_decide._results import spread_out
from pymc_decide._types import Array, FloatArray, IntArray

_MOST_HASHES = 20_000
_FORMAT_2_HASHES = 128
_CHANCE = 1e-6  #: of taking new rows for training rows
_DISTINCT = 0.95  #: the share of distinct rows above which a table has no repeats to speak of
_FEWEST_MATCHES = 3
_SAME_LABEL = 0.97  #: of the rows with a training row's features, if they are those rows
#: A column with so many levels, and so few rows for each, is likely to name patients.
_MANY_LEVELS, _ROWS_A_PERSON = 20, 5


@dataclass(frozen=True)
class Fingerprints:
    """Of the training rows with their labels."""

    digest: str  #: of the rows, each as often as its weight says
    listed: str | None = None  #: of each row once, where they had weights
    hashes: Array | None = None  #: of evenly spaced rows; None for a model that was loaded
    #: Later batches have added rows that these fingerprints lack.
    is_partial: bool = False

    @classmethod
    def of(cls, training: Training, schema: Schema) -> "Fingerprints":
        rows, weights = training.rows.used_by(schema), training.weights
        hashes = every = _hashes(rows.values, training.codes)
        if weights is not None and are_whole(weights):  # new rows may equal a cell of a table
            natural = find_copies(rows.values[:, schema.numeric], weights) < 0
            every = np.repeat(hashes, 1 + (natural & (weights > 1)))
        some = every[spread_out(min(_MOST_HASHES, len(every)), len(every))]
        return cls(
            _in_any_order(hashes, weights), None if weights is None else _in_any_order(hashes), some
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is a file too."""
        return Fingerprints, (self.digest, self.listed, None, self.is_partial)

    def __deepcopy__(self, memo: Any) -> "Fingerprints":
        return self

    def same_table(self, hashes: Array, counts: FloatArray | None) -> bool:
        """In any order. The cells of a frequency table with other counts are new rows.

        A file of format 2 knew only some evenly spaced rows, in their order.
        """
        spaced = hashes[spread_out(min(_FORMAT_2_HASHES, len(hashes)), len(hashes))]
        listed = {_in_any_order(hashes), digest_of(spaced)}
        if counts is None:
            return self.digest in listed or self.listed in listed
        listed.add(_in_any_order(hashes[counts > 0]))
        if self.digest == _in_any_order(hashes, counts):
            return True
        return (
            self.digest in listed
            if self.listed is None
            else self.listed in listed and counts.max() == 1
        )

    def overlap(self, hashes: Array, codes: IntArray, n_labels: int) -> bool:
        """Whether more of these rows equal a training row than chance explains.

        Where the columns have few values, new rows often equal old ones. The share of training
        rows that have a twin among the others estimates how often. Where a design is run again,
        the features are the old ones but some labels are not.
        """
        if self.hashes is None:
            return False
        own, distinct = pd.Series(self.hashes), pd.Series(hashes).drop_duplicates()
        matches, twins = distinct.isin(own).sum(), own.duplicated(keep=False).sum()
        if matches < _FEWEST_MATCHES or twins == len(own):
            return False
        features = hashes - codes.astype(np.uint64)
        known = [pd.Series(features + np.uint64(k)).isin(own) for k in range(n_labels)]
        if pd.Series(hashes[np.any(known, axis=0)]).nunique() * _SAME_LABEL > matches:
            return False
        no_repeats = min(1 - twins / len(own), len(distinct) / len(hashes)) >= _DISTINCT
        if no_repeats and matches >= min(len(own), len(distinct)) / 2:
            return True
        # Twins come in pairs, so each pair is one event for the upper bound on their share.
        rate = scipy.special.betaincinv(twins / 2 + 1, (len(own) - twins) / 2, 0.99)
        return bool(scipy.special.bdtrc(matches - 1, len(distinct), rate) < _CHANCE)


@dataclass(frozen=True)
class Recogniser:
    """By fingerprints; or, after batches or Dask arrays, by a discriminant's counts and moments."""

    fingerprints: Fingerprints | None
    fit: Any

    def __call__(self, rows: Rows, codes: IntArray, counts: FloatArray | None) -> bool:
        """Whether these are, or include, training rows."""
        if self.same_table(rows, codes, counts) or self.fit.was_built_on(rows, codes, counts):
            return True
        if self.fingerprints is None:
            return False
        if self.fingerprints.is_partial and self.fingerprints.same_table(
            _hashes(rows.values, codes), counts
        ):
            return True
        kept = slice(None) if counts is None else counts > 0
        hashes = _hashes(rows.values[kept], codes[kept])
        return self.fingerprints.overlap(hashes, codes[kept], len(self.fit.class_rows))

    @property
    def knows_rows(self) -> bool:
        """Whether it would know a part of the training table too."""
        whole = self._of_whole_table
        return whole is not None and whole.hashes is not None

    @property
    def _of_whole_table(self) -> Fingerprints | None:
        """The fingerprints, unless they are of only the first of several batches."""
        if self.fingerprints is None or self.fingerprints.is_partial:
            return None
        return self.fingerprints

    def same_weights(self, rows: Rows, codes: IntArray, weights: FloatArray | None) -> bool:
        """Whether these are the training rows, and weigh what they did."""
        digest = _in_any_order(_hashes(rows.values, codes), weights)
        return self._of_whole_table is not None and self._of_whole_table.digest == digest

    def same_table(self, rows: Rows, codes: IntArray, counts: FloatArray | None = None) -> bool:
        prints, fit = self._of_whole_table, self.fit
        if prints and prints.same_table(_hashes(rows.values, codes), counts):
            return True
        sizes = np.bincount(codes[codes != MISSING], minlength=len(fit.class_rows))
        return np.array_equal(fit.class_rows, sizes) and fit.was_fitted_to(rows.values, codes)


def _hashes(values: FloatArray, codes: IntArray) -> Array:
    return row_hashes(values) + codes.astype(np.uint64)


def _in_any_order(hashes: Array, weights: FloatArray | None = None) -> str:
    """The sum of the hashes, each scrambled so that cells cannot move between rows unnoticed."""
    scrambled = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    scrambled ^= scrambled >> np.uint64(27)
    if weights is not None:
        scrambled *= weights.astype(np.uint64) if are_whole(weights) else weights.view(np.uint64)
    return digest_of(scrambled.sum(keepdims=True))


def may_name_people(n_levels: int, n_rows: int) -> bool:
    return n_levels >= max(_MANY_LEVELS, n_rows / _ROWS_A_PERSON)


def named_individuals(schema: Schema, n_rows: int) -> str | None:
    """A file lists the levels of every column. One of format 2 may list those of an identifier."""
    for name, levels in zip(schema.names.tolist(), schema.levels, strict=True):
        if levels is not None and may_name_people(len(levels), n_rows):
            return (
                f"the column {name!r} has {len(levels):,} levels in {counted(n_rows, 'row')}, so "
                "it may be an identifier, and the file lists them all. Fit without it"
            )
    return None


def digest_of(hashes: Array) -> str:
    """All that a file holds of the rows' hashes."""
    return hashlib.sha256(np.ascontiguousarray(hashes, "<u8").data).hexdigest()

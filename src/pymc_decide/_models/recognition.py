"""How a model recognises its training rows, without keeping any.

In memory it keeps a hash of each row. A hash confirms a guess, and the rows of a small table can be
guessed, so a file holds only one digest of all rows together.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymc_decide import _kernels
from pymc_decide._data.labels import MISSING
from pymc_decide._data.names import counted
from pymc_decide._data.rows import Rows, Schema
from pymc_decide._data.training import Training
from pymc_decide._models.saving import digest_of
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

    digest: str
    hashes: Array | None = None  #: of evenly spaced rows; None for a model that was loaded

    @classmethod
    def of(cls, training: Training, schema: Schema) -> "Fingerprints":
        hashes = _hashes(training.rows.used_by(schema).values, training.codes)
        some = hashes[spread_out(min(_MOST_HASHES, len(hashes)), len(hashes))]
        return cls(_in_any_order(hashes), some)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is a file too."""
        return Fingerprints, (self.digest,)

    def __deepcopy__(self, memo: Any) -> "Fingerprints":
        return self

    def same_table(self, hashes: Array) -> bool:
        """In any order. A file of format 2 knew only some evenly spaced rows, in their order."""
        spaced = hashes[spread_out(min(_FORMAT_2_HASHES, len(hashes)), len(hashes))]
        return self.digest in (_in_any_order(hashes), digest_of(spaced))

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

    def __call__(self, rows: Rows, codes: IntArray) -> bool:
        """Whether these are, or include, training rows."""
        if self.same_table(rows, codes):
            return True
        prints, n_labels = self.fingerprints, len(self.fit.class_rows)
        return prints is not None and prints.overlap(_hashes(rows.values, codes), codes, n_labels)

    @property
    def knows_rows(self) -> bool:
        """Whether it would know a part of the training table too."""
        return self.fingerprints is not None and self.fingerprints.hashes is not None

    def same_table(self, rows: Rows, codes: IntArray) -> bool:
        fit = self.fit
        counts = np.bincount(codes[codes != MISSING], minlength=len(fit.class_rows))
        if not np.array_equal(fit.class_rows, counts):
            return False
        if self.fingerprints and self.fingerprints.same_table(_hashes(rows.values, codes)):
            return True
        return fit.was_fitted_to(rows.values, codes)


def _hashes(values: FloatArray, codes: IntArray) -> Array:
    places = np.arange(1, values.shape[1] + 1, dtype=np.uint64)
    odd = (2 * places**3 + 1) * np.uint64(0x9E3779B97F4A7C15)
    return _kernels.tables.hashes(values, odd) + codes.astype(np.uint64)


def _in_any_order(hashes: Array) -> str:
    """The sum of the hashes, each scrambled so that cells cannot move between rows unnoticed."""
    scrambled = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return digest_of((scrambled ^ (scrambled >> np.uint64(27))).sum(keepdims=True))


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

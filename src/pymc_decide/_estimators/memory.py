"""How a model recognises its training rows, without keeping any."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_decide._data.rows import Rows, Schema
from pymc_decide._data.training import Training
from pymc_decide._families.discriminant import Discriminant
from pymc_decide._families.record import Record
from pymc_decide._results import spread_out
from pymc_decide._runtime.blocks import slices
from pymc_decide._types import Array, FloatArray, IntArray

_KEPT = 128
_DISTINCT = 0.95  #: of the rows, for a match to be no coincidence
_FEWEST_MATCHES = 3


@dataclass(frozen=True)
class Fingerprints:
    """Hashes of some evenly spaced training rows with their labels."""

    hashes: Array
    n_rows: int

    @classmethod
    def of(cls, training: Training, schema: Schema) -> "Fingerprints":
        some = training.take(spread_out(min(_KEPT, n_rows := len(training.rows)), n_rows))
        return cls(_hashes(some.rows.used_by(schema).values, some.codes), n_rows)

    def match(self, rows: Rows, codes: IntArray) -> bool:
        """Whether these are mostly training rows, or hold most of them. Where rows repeat, as with
        a few categorical columns, a new one may equal an old one, so the order must match too."""
        hashes, own = _hashes(rows.values, codes), self.hashes
        if len(rows) == self.n_rows and np.array_equal(
            hashes[spread_out(len(own), len(rows))], own
        ):
            return True
        known = hashes[pd.Series(hashes).isin(own)]  # NumPy's isin would sort all the hashes
        found = np.isin(own, known).sum()
        if found < max(len(own) * min(len(rows) / self.n_rows, 1) / 2, _FEWEST_MATCHES):
            return False
        return all(len(np.unique(one)) >= _DISTINCT * len(one) for one in (own, hashes))

    def all_among(self, rows: Rows, codes: IntArray) -> bool:
        return bool(np.isin(self.hashes, _hashes(rows.values, codes)).all())

    def add_to(self, record: Record) -> None:
        record.values["fingerprints"] = self.n_rows, self.hashes

    @classmethod
    def read(cls, record: Record) -> "Fingerprints | None":
        found = record.values.get("fingerprints")
        return None if found is None else cls(found[1], found[0])


@dataclass(frozen=True)
class Recogniser:
    """By fingerprints; and by a discriminant's own counts and moments, which batches have too."""

    fingerprints: Fingerprints | None
    fit: Any

    def __call__(self, rows: Rows, codes: IntArray) -> bool:
        if self.fingerprints is not None and self.fingerprints.match(rows, codes):
            return True
        fit = self.fit
        if not isinstance(fit, Discriminant) or fit.gaussian is None:
            return False
        counts = np.bincount(codes, minlength=len(fit.class_rows))
        return np.array_equal(fit.class_rows, counts) and fit.was_fitted_to(rows.values, codes)


def _hashes(values: FloatArray, codes: IntArray) -> Array:
    places = np.arange(1, values.shape[1] + 1, dtype=np.uint64)
    odd = (2 * places**3 + 1) * np.uint64(0x9E3779B97F4A7C15)
    hashes = codes.astype(np.uint64)
    for block in slices(len(values), 8 * len(odd)):
        cells = values[block] + 0.0  # a copy, in which -0.0 is 0.0
        cells[np.isnan(cells)] = np.inf
        bits = cells.view(np.uint64)
        hashes[block] += (bits ^ (bits >> np.uint64(29))) @ odd
    return hashes

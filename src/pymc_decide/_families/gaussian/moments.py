"""Counts, means and scatter matrices of each class."""

from dataclasses import dataclass

import numpy as np

from pymc_decide._families.gaussian.structure import (
    Structure,
    flat,
    pool,
    pooled_outer,
    select,
    variances,
)
from pymc_decide._families.gaussian.units import Units
from pymc_decide._prediction.jobs import group_positions
from pymc_decide._runtime.blocks import for_each, slices
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import BoolArray, FloatArray, IntArray

_BLOCK_FLOATS = 2**16
_FEWEST_ROWS = 1024
_COPIES = 8  #: of the scatter matrices that a fit holds at its peak


@dataclass(frozen=True)
class Moments:
    """In block layout. A mean is 0 where its count is. A constant has a scatter of exactly 0."""

    count: FloatArray  #: (K, B)
    mean: FloatArray  #: (K, B, p)
    scatter: FloatArray  #: (G, B, p, p), around each class's own mean

    @classmethod
    def zeros(cls, structure: Structure, n_labels: int, n_features: int) -> "Moments":
        n_covariances, n_blocks, size = structure.shape(n_labels, n_features)
        require_memory(
            _COPIES * n_covariances * n_blocks * size**2,
            f"Fitting {n_covariances:,} covariance matrices of {n_features:,} features",
            "Use fewer features, or covariance='shared' or 'diagonal'.",
        )
        count, mean = np.zeros((n_labels, n_blocks)), np.zeros((n_labels, n_blocks, size))
        return cls(count, mean, np.zeros((n_covariances, n_blocks, size, size)))

    @classmethod
    def of(
        cls, structure: Structure, n_labels: int, values: FloatArray, codes: IntArray
    ) -> "Moments":
        """From the rows whose code is not negative. Only independent features may be NaN."""
        width = values.shape[1]
        total = cls.zeros(structure, n_labels, width)
        floats = max(_BLOCK_FLOATS, _FEWEST_ROWS * width)
        classes = [rows for rows in group_positions(codes) if codes[rows[0]] >= 0]
        blocks = [rows[part] for rows in classes for part in slices(len(rows), width, floats)]
        summarise = _of_features if structure.independent else _of_rows

        def work(rows: IntArray) -> tuple[int, FloatArray, FloatArray, FloatArray]:
            with np.errstate(over="ignore", invalid="ignore"):
                return codes[rows[0]], *summarise(values[rows])

        threads = values.size > 8 * _BLOCK_FLOATS
        for_each(work, blocks, "Reading rows", lambda part: total.add(*part), threads=threads)
        return total

    @property
    def dof(self) -> FloatArray:
        """(G, B): the rows behind each scatter matrix, less one for each mean."""
        return pool(np.maximum(self.count - 1, 0), len(self.scatter))

    def add(self, label: int, count: FloatArray, mean: FloatArray, scatter: FloatArray) -> None:
        """Take in more rows of one class, in place, by the stable update of Chan et al."""
        share = count / np.maximum(self.count[label] + count, 1)
        with np.errstate(over="ignore", invalid="ignore"):
            gap = mean - self.mean[label]
            self.scatter[label % len(self.scatter)] += scatter
            if self.count[label].any():
                spread = np.sqrt(self.count[label] * share)[:, None] * gap
                self.scatter[label % len(self.scatter)] += pooled_outer(spread[None], 1)[0]
            self.mean[label] += share[:, None] * gap
        self.count[label] += count

    def absorb(self, other: "Moments", places: IntArray) -> None:
        """Take in all of `other`, whose labels stand at `places`, in place."""
        for k, place in enumerate(places):
            scatter = other.scatter[k] if k < len(other.scatter) else np.zeros(())
            self.add(place, other.count[k], other.mean[k], scatter)

    def select(self, kept: BoolArray) -> "Moments":
        """A copy with some of the features."""
        arrays = (self.count, self.mean, self.scatter)
        return Moments(*(select(array, kept, rank).copy() for rank, array in enumerate(arrays)))

    def by_feature(self) -> "Moments":
        """A copy in which each feature is a block."""
        count = flat(np.broadcast_to(self.count[..., None], self.mean.shape)).copy()
        squares = variances(self.scatter)[..., None, None].copy()
        return Moments(count, flat(self.mean)[..., None].copy(), squares)

    def standardised(self, units: Units) -> "Moments":
        mean = np.where(self.count[..., None] > 0, units.mean(self.mean), 0.0)
        return Moments(self.count, mean, units.cov(self.scatter))


def _of_rows(rows: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Overwrites `rows`. Measuring from the first one keeps a large offset from cancelling."""
    first = rows[0].copy()
    rows -= first
    shift = np.ones(len(rows)) @ rows / len(rows)
    scatter = rows.T @ rows - len(rows) * np.outer(shift, shift)
    return np.array([len(rows)], dtype=float), (first + shift)[None], scatter[None]


def _of_features(rows: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    seen = ~np.isnan(rows)
    count = seen.sum(axis=0, dtype=float)
    first = np.nan_to_num(rows[seen.argmax(axis=0), np.arange(rows.shape[1])])
    offsets = np.where(seen, rows - first, 0.0)
    shift = offsets.sum(axis=0) / np.maximum(count, 1)
    squares = np.einsum("nd,nd->d", offsets, offsets) - count * shift**2
    return count, (first + shift)[:, None], squares[:, None, None]

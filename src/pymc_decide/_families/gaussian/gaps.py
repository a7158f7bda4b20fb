"""Incomplete rows, grouped by their class and their pattern of missing features."""

from dataclasses import dataclass, fields, replace

import numpy as np

from pymc_decide._families.gaussian.units import Units
from pymc_decide._prediction.jobs import group_positions, same_rows
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Gaps:
    """Each group's moments, with zeros for the features that it lacks."""

    label: IntArray  #: (group,)
    observed: BoolArray  #: (group, d)
    count: FloatArray
    mean: FloatArray
    scatter: FloatArray

    @classmethod
    def of(cls, rows: FloatArray, codes: IntArray) -> "Gaps":
        return _regroup(codes, ~np.isnan(rows), np.ones(len(rows)), np.nan_to_num(rows), None)

    def __len__(self) -> int:
        return len(self.label)

    def expose_a_row(self, fewest: int) -> bool:
        """Whether a row follows from the observed moments and those that EM expects.

        Where under `fewest` rows of a class lack a feature, the two differ by their imputed values,
        each one linear equation in the observed cells of its row. A lone cell is no row.
        """
        lacking = np.zeros((self.label.max() + 1, self.observed.shape[1]))
        np.add.at(lacking, self.label, self.count[:, None] * ~self.observed)
        equations = (~self.observed & (lacking[self.label] < fewest)).sum(axis=1)
        cells = self.observed.sum(axis=1)
        return bool(((equations >= cells) & (cells > 1)).any())

    def join(self, other: "Gaps") -> "Gaps":
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return _regroup(*(np.concatenate(pair) for pair in pairs))

    def take(self, groups: IntArray) -> "Gaps":
        return Gaps(*(getattr(self, field.name)[groups] for field in fields(self)))

    def select(self, kept: BoolArray) -> "Gaps":
        observed, scatter = self.observed[:, kept], self.scatter[:, kept][:, :, kept]
        return _regroup(self.label, observed, self.count, self.mean[:, kept], scatter)

    def standardised(self, units: Units) -> "Gaps":
        mean = units.mean(self.mean[:, None])[:, 0] * self.observed
        return replace(self, mean=mean, scatter=units.cov(self.scatter[:, None])[:, 0])


def _regroup(
    label: IntArray,
    observed: BoolArray,
    count: FloatArray,
    mean: FloatArray,
    scatter: FloatArray | None,
) -> Gaps:
    codes, width = same_rows(np.c_[label, np.packbits(observed, axis=1)]), observed.shape[1]
    first = np.unique(codes, return_index=True)[1]
    require_memory(
        8 * len(first) * width**2,
        f"{len(first):,} patterns of missing values among {width:,} features",
        "Use fewer features, or covariance='diagonal'.",
    )
    total = np.bincount(codes, count, len(first)).astype(float)
    merged = Gaps(
        label[first], observed[first], total, mean[first], np.zeros((len(first), width, width))
    )
    with np.errstate(over="ignore", invalid="ignore"):
        if scatter is not None:
            np.add.at(merged.scatter, codes, scatter)
        shared = np.flatnonzero(np.bincount(codes)[codes] > 1)
        for members in (shared[places] for places in group_positions(codes[shared])):
            group = codes[members[0]]
            offsets = mean[members] - merged.mean[group]
            shift = count[members] @ offsets / total[group]
            spread = (offsets - shift) * np.sqrt(count[members])[:, None]
            merged.mean[group] += shift
            merged.scatter[group] += spread.T @ spread
    return merged

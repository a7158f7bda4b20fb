"""Incomplete rows, grouped by their class and their pattern of missing features."""

from dataclasses import dataclass, fields, replace

import numpy as np

from pymc_decide._models.data.moments import Moments
from pymc_decide._models.structure import pool, pooled_outer
from pymc_decide._models.units import Units
from pymc_decide._prediction.rows import group_positions, same_rows
from pymc_decide._runtime.memory import require_memory
from pymc_decide._types import BoolArray, FloatArray, IntArray

_MOST_STEPS = 5000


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


def expected_moments(
    complete: Moments, gaps: Gaps, start: FloatArray, ridge: float
) -> Moments | None:
    """The moments that whole rows are expected to have, by EM from the means `start` (K, d).

    With no `ridge` (in rows of unit variance) they give the maximum-likelihood estimate, and None
    says that there is none.
    """
    n_covariances, identity = len(complete.scatter), np.eye(start.shape[1])
    mean, cov = start, np.tile(identity, (n_covariances, 1, 1))
    for _ in range(_MOST_STEPS):
        try:
            moments = _expect(complete, gaps, mean, cov)
        except np.linalg.LinAlgError:
            return None
        rows = np.maximum(pool(moments.count, n_covariances)[..., None] + ridge, 1)
        new_mean, new_cov = moments.mean[:, 0], (moments.scatter[:, 0] + ridge * identity) / rows
        step = max(abs(new_mean - mean).max(), abs(new_cov - cov).max())
        mean, cov = new_mean, new_cov
        if step < (1e-7 if ridge else 1e-10):
            return moments
    return moments if ridge or step < 1e-6 else None


def _expect(complete: Moments, gaps: Gaps, mean: FloatArray, cov: FloatArray) -> Moments:
    n_covariances, seen = len(cov), gaps.observed
    own = cov[gaps.label % n_covariances]
    known = own * seen[:, :, None]
    padded = known * seen[:, None] + np.eye(seen.shape[1]) * ~seen[:, None]
    fill = np.linalg.solve(padded, known).mT  # regresses all features on the observed ones
    offsets = (fill @ (gaps.mean - mean[gaps.label])[..., None])[..., 0]
    unexplained = own - fill @ known + offsets[:, :, None] * offsets[:, None]
    second = fill @ gaps.scatter @ fill.mT + gaps.count[:, None, None] * unexplained

    lead = complete.mean - mean[:, None]
    count, first = complete.count.copy(), complete.count[..., None] * lead
    scatter = complete.scatter + pooled_outer(np.sqrt(count)[..., None] * lead, n_covariances)
    np.add.at(count[:, 0], gaps.label, gaps.count)
    np.add.at(first[:, 0], gaps.label, gaps.count[:, None] * offsets)
    np.add.at(scatter[:, 0], gaps.label % n_covariances, second)
    shift = first / np.maximum(count, 1)[..., None]
    scatter -= pooled_outer(np.sqrt(count)[..., None] * shift, n_covariances)
    return Moments(count, mean[:, None] + shift, (scatter + scatter.mT) / 2)

"""All that a normal model needs to know of its training rows. Batches merge exactly."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_decide._data.labels import MISSING
from pymc_decide._families.gaussian.gaps import Gaps
from pymc_decide._families.gaussian.moments import Moments
from pymc_decide._families.gaussian.structure import Structure, pool, variances
from pymc_decide._types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Statistics:
    structure: Structure
    moments: Moments  #: of the complete rows; of all values, where features are independent
    gaps: Gaps | None = None

    @classmethod
    def of(
        cls,
        structure: Structure,
        n_labels: int,
        values: FloatArray,
        codes: IntArray,
        complete: bool,
    ) -> "Statistics":
        gaps = None
        if not complete and not structure.independent:
            missing = np.isnan(values)
            holed = missing.any(axis=1)
            if (partial := holed & ~missing.all(axis=1)).any():
                gaps = Gaps.of(values[partial], codes[partial])
            codes = np.where(holed, MISSING, codes)
        return cls(structure, Moments.of(structure, max(n_labels, 1), values, codes), gaps)

    @classmethod
    def merged(cls, parts: list[tuple["Statistics", IntArray]], n_labels: int) -> "Statistics":
        """From each part, and the places of its labels among all."""
        first, gaps = parts[0][0], None
        moments = Moments.zeros(first.structure, n_labels, first.width)
        for part, places in parts:
            moments.absorb(part.moments, places)
            if part.gaps is not None:
                moved = replace(part.gaps, label=places[part.gaps.label])
                gaps = moved if gaps is None else gaps.join(moved)
        return cls(first.structure, moments, gaps)

    @property
    def width(self) -> int:
        return self.moments.mean[0].size

    def with_structure(self, structure: Structure) -> "Statistics":
        """From full covariances to any."""
        if structure.independent:
            return Statistics(structure, self.by_feature)
        scatter = pool(self.moments.scatter, 1) if structure.pooled else self.moments.scatter
        return Statistics(structure, replace(self.moments, scatter=scatter), self.gaps)

    def select(self, kept: BoolArray) -> "Statistics":
        """With some of the features. Rows that lacked only others become complete."""
        if kept.all():
            return self
        moments = self.moments.select(kept)
        if self.gaps is None:
            return replace(self, moments=moments)
        gaps = self.gaps.select(kept)
        whole = gaps.observed.all(axis=1)
        for g in np.flatnonzero(whole):
            moments.add(gaps.label[g], gaps.count[[g]], gaps.mean[[g]], gaps.scatter[[g]])
        gaps = gaps.take(np.flatnonzero(~whole & gaps.observed.any(axis=1)))
        return replace(self, moments=moments, gaps=gaps if len(gaps) else None)

    @cached_property
    def by_feature(self) -> Moments:
        """The moments of each feature on its own, from all its values."""
        result = self.moments.by_feature()
        if (gaps := self.gaps) is not None:
            counts, squares = gaps.count[:, None] * gaps.observed, variances(gaps.scatter[:, None])
            for label in np.unique(gaps.label):
                own = gaps.label == label
                parts = _pool_groups(counts[own], gaps.mean[own], squares[own])
                result.add(label, parts[0], parts[1][:, None], parts[2][:, None, None])
        return result


def _pool_groups(
    count: FloatArray, mean: FloatArray, squares: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """(group, d) -> (d,). Measuring from one of the means keeps a constant's scatter at 0."""
    total, origin = count.sum(axis=0), mean[(count > 0).argmax(axis=0), np.arange(mean.shape[1])]
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = (mean - origin) * (count > 0)
        shift = (count * offsets).sum(axis=0) / np.maximum(total, 1)
        return total, origin + shift, (squares + count * (offsets - shift) ** 2).sum(axis=0)
